import { isDeepStrictEqual } from "node:util";
import type { Entry, OwnWrite } from "@keelson/watch";
import { content, isNewer, type Stored } from "../objects.js";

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
export function isWithdrawn(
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
export function withWrites(change: Entry<Stored>, writes: readonly OwnWrite<Stored>[]): Stored {
  const base = lastOf("object", writes, change);
  const status = lastOf("status", writes, base);
  if (status === base) return base.copy();
  const written = status.copy();
  const merged = { ...base.copy(), status: written.status };
  // If nobody else came between, the handler may as well have the version that the server has.
  return isDeepStrictEqual(content(merged), content(written)) ? written : merged;
}
