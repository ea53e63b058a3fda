import { inspect } from "node:util";
import { atOnce, type KindRef, type ObjectRef } from "@keelson/client";
import type { Entry, EntryChange, FeedOptions, Metadata, PooledFeed, Scope } from "@keelson/watch";
import { parentOf } from "../context/objects.js";
import type { RunAuthor } from "../context/run.js";
import type { Stored } from "../objects.js";
import type { DeclaredRoute } from "../route.js";
import type { Related, Relation } from "../types.js";
import { indexReferences } from "./references.js";

/** Objects whose changes wake a route's objects, their parents. */
export interface Relative {
  readonly role: "child" | "reference" | "watched";
  readonly kind: KindRef<unknown>;
  readonly feed: PooledFeed<Stored>;
  /** Its namespaces are those of the parents. */
  readonly nearParent: boolean;
  /** Where a name without a namespace is, if not beside its parent. */
  readonly home: string | undefined;
  parentsOf(change: EntryChange<Stored>): Iterable<Entry<Stored>>;
}

/** Declares the feeds of a route's children, references and watched objects. */
export function relativesOf(route: DeclaredRoute): Relative[] {
  const { scope: { namespaces } = {}, owns = [], references = [], watches = [] } = route.options;
  const declare = (
    { kind, metadataOnly, optional }: Relation,
    scope: Scope | undefined,
    nearParent: boolean,
    wants?: FeedOptions["wants"],
  ): Omit<Relative, "role" | "parentsOf"> => {
    const where = nearParent ? { ...scope, namespaces } : scope;
    const feed = route.surroundings.pool.feed(kind as KindRef<Stored>, where, { metadataOnly, optional, wants });
    return { kind, feed, nearParent, home: scope?.namespaces?.length === 1 ? scope.namespaces[0] : undefined };
  };

  return [
    ...owns.map((owned): Relative => {
      const isRelation = typeof owned === "object" && typeof owned.kind !== "string";
      const relation = (isRelation ? owned : { kind: owned }) as Relation;
      const base = declare(relation, undefined, true, child => isKept(route, child));
      return { ...base, role: "child", parentsOf: change => controllersOf(route, change) };
    }),
    ...references.map((source): Relative => {
      const base = declare(source, source.scope, !source.scope?.namespaces);
      return { ...base, role: "reference", parentsOf: indexReferences(route, source, base) };
    }),
    ...watches.map((source): Relative => {
      const base = declare(source, source.scope, false);
      return { ...base, role: "watched", parentsOf: change => parentsOf(route, source, base.feed, change) };
    }),
  ];
}

function isKept(route: DeclaredRoute, metadata: Metadata): boolean {
  const parent = parentOf({ metadata });
  const namespace = route.feed.pooled.resource?.namespaced === false ? undefined : metadata.namespace;
  return parent?.kind === route.kind && route.keeps({ name: parent.name, namespace });
}

/** The parents that control the child now, or did until this change. A namesake of one that has lost it may want its name. */
function controllersOf(route: DeclaredRoute, { type, object, previous, writes }: EntryChange): Set<Entry<Stored>> {
  // An apply that drops the last finalizer is never stored, so the deletion lacks the owner that it gave.
  const last = type === "DELETED" ? writes?.filter(({ author }) => (author as RunAuthor).viaContext) : undefined;
  const parents = new Set(last?.flatMap(write => route.parentBehind(write) ?? []));
  const owners = [parentOf(object), parentOf(previous)];
  const holder = type === "DELETED" ? undefined : owners[0]?.uid;
  for (const owner of owners) {
    const parent = owner && route.parent(owner.name, object.metadata.namespace);
    const isFreed = owner?.kind === route.kind && owner.uid !== holder;
    if (parent && (parent.metadata.uid === owner.uid || isFreed)) parents.add(parent);
  }
  return parents;
}

/** The parents that `toParents` names for the related object's new or old state. */
function parentsOf(
  route: DeclaredRoute,
  source: Related<Stored>,
  feed: PooledFeed<Stored>,
  { object, previous }: EntryChange<Stored>,
): Set<Entry<Stored>> {
  const list = (): Stored[] =>
    [...route.feed.entries()].filter(each => route.keeps(each.metadata) && route.passes(each)).map(each => each.copy());
  const parents = new Set<Entry<Stored>>();
  for (const related of previous && previous !== object ? [object, previous] : [object]) {
    try {
      for (const { name, namespace } of references(source.toParents(feed.copy(related), { list }))) {
        const parent = route.parent(name, namespace ?? related.metadata.namespace);
        if (parent) parents.add(parent);
      }
    } catch (err) {
      const fields = { err, ...route.describe(related.metadata), kind: feed.resource?.kind };
      route.surroundings.logger.error(fields, "toParents failed, so the change wakes no parent");
    }
  }
  return parents;
}

function references(result: unknown): ObjectRef[] {
  const found = [atOnce("toParents", result) ?? []].flat() as (Partial<ObjectRef> | undefined)[];
  for (const reference of found) {
    if (typeof reference?.name === "string") continue;
    // Only the shape is shown, since the value may be a Secret or part of one.
    const received = reference && typeof reference === "object" ? inspect(Object.keys(reference)) : typeof reference;
    throw new TypeError(`toParents must return { name, namespace } or a list of them; received ${received}`);
  }
  return found as ObjectRef[];
}
