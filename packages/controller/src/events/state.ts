import { isDeepStrictEqual } from "node:util";
import type { Entry, OwnWrite } from "@keelson/watch";
import { content, isNewer, type Stored } from "../objects.js";
import type { DeclaredRoute } from "../route.js";
import { notYet } from "../task.js";
import type { Delivery } from "./mailbox.js";

/**
 * What the handler gets, as a way to make copies of it. Undefined if there is nothing left to handle. It throws `notYet`
 * while only a reply shows that the object has left the scope: should it return, a list may never tell that it was away.
 *
 * `parting` are the writes that took the object out of the feed. `isLast`: the object has no later delivery.
 */
export function stateFor(
  route: DeclaredRoute,
  { state, phase, readsLatest, runs }: Delivery<Entry<Stored>>,
  parting: readonly OwnWrite<Stored>[] | undefined,
  isLast: boolean,
): (() => Stored) | undefined {
  if (phase === "DELETED") return () => state.copy();
  const { feed, options } = route;
  const { name, namespace, uid } = state.metadata;
  const writes = feed.pooled.writesTo(state).concat(parting ?? []);
  // Where a read has stood in for a lost reply, all that it may have found is that the object is no longer there.
  const isGoneAfter = ({ part, result }: OwnWrite<Stored>): boolean =>
    part === "object" && result?.uid === uid && !result.entry && !route.current(state);
  if (!readsLatest && runs === 1) {
    // A change's first run is told of it as it was, but for the route's own writes: another route may be an observer.
    const own = writes.filter(({ author }) => route.wrote(author, uid));
    if (own.some(isGoneAfter) || isWithdrawn(state, own, entry => route.matches(entry))) return undefined;
    return () => withWrites(state, own);
  }

  const latest = route.current(state);
  const streamed = feed.streamed(name, namespace);
  const hasLeft = (since: Entry<Stored>): boolean =>
    writes.some(isGoneAfter) || isWithdrawn(since, writes, entry => feed.selects(entry.metadata));
  // Changes that are still on their way must not seem to go back in time.
  const arrived = streamed?.metadata.uid === uid ? streamed : undefined;
  if (arrived && (!latest || hasLeft(arrived))) throw notYet;
  // What has become of it since it left is for the later deliveries to tell.
  if (!readsLatest && !isLast && hasLeft(state)) return undefined;
  // A retry has its work to do, whatever its filter says of its writes. A change that `when` turns down supersedes no
  // retry, and nor may a return to the scope, but either may be what lets it succeed.
  if (!readsLatest && !(isLast && (options.when || hasLeft(state)))) return () => withWrites(state, writes);

  if (!latest || !route.passes(latest)) return undefined;
  if (options.coalesce) return () => latest.copy();
  const base = arrived ?? latest;
  if (runs === 1 && isWithdrawn(base, writes, entry => route.matches(entry))) return undefined;
  return () => withWrites(base, writes);
}

/** The newest state that these writes left, if it is newer than `known`. A deletion leaves one while finalizers remain. */
function lastOf(
  part: "object" | "status",
  writes: readonly OwnWrite<Stored>[],
  known: Entry<Stored>,
  counts: (entry: Entry<Stored>) => boolean = entry => entry.detail === "whole",
): Entry<Stored> {
  return writes.reduce((newest, { part: written, result }) => {
    const entry =
      (written === "status") === (part === "status") && result?.uid === known.metadata.uid ? result.entry : undefined;
    return entry && counts(entry) && isNewer(entry, newest) ? entry : newest;
  }, known);
}

/** Whether a later write has taken the object out of its route, as by removing the label that asked for the work. */
function isWithdrawn(
  change: Entry<Stored>,
  writes: readonly OwnWrite<Stored>[],
  matches: (entry: Entry<Stored>) => boolean | undefined,
): boolean {
  const last = lastOf("object", writes, change, () => true);
  return last !== change && matches(last) === false;
}

/**
 * A change as a run gets it: with what earlier runs have written to the object since. A status is put on the change, so
 * that the handler still sees every spec. Any other write cannot be told apart like that, and replaces the change.
 */
function withWrites(change: Entry<Stored>, writes: readonly OwnWrite<Stored>[]): Stored {
  const base = lastOf("object", writes, change);
  const status = lastOf("status", writes, base);
  if (status === base) return base.copy();
  const written = status.copy();
  const merged = { ...base.copy(), status: written.status };
  // If nobody else came between, the handler may as well have the version that the server has.
  return isDeepStrictEqual(content(merged), content(written)) ? written : merged;
}
