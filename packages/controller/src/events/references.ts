import { inspect } from "node:util";
import { atOnce, kindOf, type ObjectRef } from "@keelson/client";
import { keyOf, type Entry } from "@keelson/watch";
import { covers } from "../context/relatives.js";
import type { Stored } from "../objects.js";
import type { DeclaredRoute } from "../route.js";
import type { Reference } from "../types.js";
import type { Relative } from "./relations.js";

/** Files each parent under the objects that it names, so that finding an object's parents never looks at the others. */
export function indexReferences(
  route: DeclaredRoute,
  source: Reference<Stored>,
  { feed, home }: Pick<Relative, "feed" | "home">,
): Relative["parentsOf"] {
  const { kind } = kindOf(source.kind);
  const complain = (parent: Entry<Stored>, err: unknown): void =>
    route.surroundings.logger.error(
      { err, ...route.describe(parent.metadata) },
      `A reference to a ${kind} is not followed, so its changes wake nobody`,
    );

  const find = route.feed.pooled.index(`references to ${kind}`, parent => {
    if (!route.passes(parent)) return [];
    try {
      return namesIn(source.names(parent.copy())).flatMap(({ name, namespace: given }) => {
        const namespace = given || (home ?? parent.metadata.namespace);
        // The parents of a cluster-scoped kind load before their relatives' feeds are widened.
        if (parent.metadata.namespace && !covers(feed, namespace)) {
          complain(parent, new RangeError(`${kind} ${name} is in ${namespace}, where the route does not watch it`));
        }
        // Discovery may not have said yet whether the kind has namespaces.
        return [keyOf({ name, namespace }), keyOf({ name })];
      });
    } catch (err) {
      complain(parent, err);
      return [];
    }
  });
  return ({ object }) => find(object.key);
}

/** A parent need not name anything, so what is absent or empty is skipped. */
function namesIn(result: unknown): ObjectRef[] {
  return [atOnce("A reference", result)].flat().flatMap((each: unknown) => {
    if (each == null || each === "") return [];
    if (typeof each === "string") return { name: each };
    const { name } = each as Partial<ObjectRef>;
    if (typeof name === "string" && name) return each as ObjectRef;
    const keys = typeof each === "object" ? Object.keys(each) : undefined;
    if (!name && keys && (keys.length === 0 || keys.includes("name") || keys.includes("namespace"))) return [];
    // Only the shape is shown, since the value may be part of a Secret.
    const received = keys ? inspect(keys) : typeof each;
    throw new TypeError(`A reference must give a name, { name, namespace } or a list of them; received ${received}`);
  });
}
