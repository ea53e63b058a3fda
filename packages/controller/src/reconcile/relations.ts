import { inspect } from "node:util";
import { copy, type Logger, type ObjectRef } from "@keelson/client";
import type { Change } from "@keelson/watch";
import type { Declared } from "../declared.js";
import type { Stored } from "../objects.js";
import type { Related } from "../types.js";

/** The parents that control the child now, or did until this change. */
export function controllersOf({ feed }: Declared, { object, previous }: Change<Stored>): Set<Stored> {
  const parents = new Set<Stored>();
  for (const child of [object, previous]) {
    const owner = child?.metadata.ownerReferences?.find(reference => reference.controller);
    if (!owner) continue;
    const parent = feed.peek(owner.name, object.metadata.namespace);
    if (parent?.metadata.uid === owner.uid) parents.add(parent);
  }
  return parents;
}

/** The parents that `toParents` names for the related object's new or old state. */
export function parentsOf(
  declared: Declared,
  source: Related<Stored>,
  { object, previous }: Change<Stored>,
  logger: Logger,
): Set<Stored> {
  const { feed } = declared;
  const list = (): Stored[] => [...feed.peekAll()].filter(parent => declared.passes(parent)).map(copy);
  const parents = new Set<Stored>();
  for (const related of previous && previous !== object ? [object, previous] : [object]) {
    try {
      for (const { name, namespace } of references(source.toParents(copy(related), { list }))) {
        const parent = feed.peek(name, namespace ?? related.metadata.namespace);
        if (parent) parents.add(parent);
      }
    } catch (err) {
      const { namespace, name } = related.metadata;
      const fields = { err, route: declared.route.name, kind: related.kind, namespace, name };
      logger.error(fields, "toParents failed, so the change wakes no parent");
    }
  }
  return parents;
}

function references(result: unknown): ObjectRef[] {
  if (result instanceof Promise) {
    result.catch(() => {});
    throw new TypeError("toParents must return its answer at once; received a promise");
  }
  const found = [result ?? []].flat() as (Partial<ObjectRef> | undefined)[];
  for (const reference of found) {
    if (typeof reference?.name === "string") continue;
    // Only the shape is shown, since the value may be a Secret or part of one.
    const received = reference && typeof reference === "object" ? inspect(Object.keys(reference)) : typeof reference;
    throw new TypeError(`toParents must return { name, namespace } or a list of them; received ${received}`);
  }
  return found as ObjectRef[];
}
