// Which state of its object a run gets. A change is shown as it was, with what earlier runs have written since. Where that
// leaves nothing to show, the object's last delivery falls back on the latest state, and is only dropped on the stream's word.
import { isDeepStrictEqual } from "node:util";
import type { Entry, OwnWrite } from "@keelson/watch";
import { content, isLater, isNewer, type Stored } from "../objects.js";
import type { Candidate, DeclaredRoute } from "../route.js";
import type { Delivery } from "./mailbox.js";

type State = Entry<Stored>;
/** Makes a copy for the handler. */
type Read = () => Stored;

/**
 * Undefined if there is nothing left to handle. "later" while only a reply says so: should the object return, a list may
 * never tell that it was away. `isLast`: the object has no later delivery.
 */
export function stateFor(route: DeclaredRoute, delivery: Delivery<State>, isLast: boolean): Read | "later" | undefined {
  const { state, phase, readsLatest, uid } = delivery;
  if (phase === "DELETED") return () => state.copy();
  const { feed, options, serial } = route;
  const isRetry = delivery.runs > 1;
  const writes = feed.pooled.writesTo(state);
  // A retry has its work to do, whatever its filter says of its writes.
  const isWanted = (entry: Candidate): boolean =>
    isRetry ? feed.selects(entry.metadata) : route.matches(entry) !== false;
  const show = (base: State, added: typeof writes): Read | undefined => {
    const read = withWrites(base, added, isWanted);
    for (const { author, version, shown } of read ? added : []) {
      if (version && !route.wrote(author, uid) && !isLater(shown[serial], version)) shown[serial] = version;
    }
    return read;
  };

  if (!readsLatest) {
    // A change may be for an observer, which is told of other routes' writes one by one, unless that would take it back.
    const seesAll = isRetry || isLater(writes[0]?.shown[serial], state.metadata.resourceVersion);
    const read = show(state, seesAll ? writes : writes.filter(({ author }) => route.wrote(author, uid)));
    // A change that `when` turns down supersedes no retry, but may be what lets it succeed.
    const isOutdated = isRetry && (!route.current(state) || (isLast && options.when));
    if (read && !isOutdated) return read;
    if (!isLast) return undefined;
  }

  const streamed = feed.streamed(state.metadata.name, state.metadata.namespace);
  if (streamed?.metadata.uid !== uid) return undefined;
  const latest = route.current(state);
  // Without `coalesce`, changes that are still on their way get runs, and must not seem to go back in time.
  const shown = options.coalesce ? latest : streamed;
  const passes = latest && route.passes(latest) && (shown === latest || route.passes(streamed));
  return (passes && show(shown!, writes)) || (latest === streamed ? undefined : "later");
}

/**
 * A status is put on the state, so that the handler still sees every spec. Any other write cannot be told apart like that,
 * and replaces the state. Undefined if it has ended the object, or left it unwanted, as by removing the label that asked for the work.
 */
function withWrites(
  state: State,
  writes: readonly OwnWrite<Stored>[],
  isWanted: (entry: Candidate) => boolean,
): Read | undefined {
  const base = lastOf("object", writes, state);
  const status = lastOf("status", writes, base);
  const hasEnded = writes.some(({ result }) => !result!.entry);
  // The cache keeps no content of a state that no reader wants.
  if (hasEnded || base.detail !== "whole" || status.detail !== "whole") return undefined;
  if (status === base) return base === state || isWanted(base) ? () => base.copy() : undefined;
  const copy = (): Stored => {
    const written = status.copy();
    const merged = { ...base.copy(), status: written.status };
    // If nobody else came between, the handler may as well have the version that the server has.
    return isDeepStrictEqual(content(merged), content(written)) ? written : merged;
  };
  return isWanted({ metadata: base.metadata, detail: "whole", copy }) ? copy : undefined;
}

/** The newest state that these writes left, if it is newer than `known`. A deletion leaves one while finalizers remain. */
function lastOf(part: "object" | "status", writes: readonly OwnWrite<Stored>[], known: State): State {
  return writes.reduce((newest, { part: written, result }) => {
    const entry = (written === "status") === (part === "status") ? result!.entry : undefined;
    return entry && isNewer(entry, newest) ? entry : newest;
  }, known);
}
