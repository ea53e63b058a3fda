import { isDeepStrictEqual } from "node:util";
import type { Change, Feed } from "@keelson/watch";
import { cached, content, isNewer, isTerminating, type Stored } from "../objects.js";

export type Written = "status" | "child" | "pruned";

/** Past this, held changes are judged on the replies so far. */
const heldLimit = 10_000;

interface Writer {
  /** Writes that have been sent and not answered. */
  unanswered: number;
  /** The field managers under which they were sent. */
  readonly managers: Set<string>;
  /** Answered writes whose change may still come, by `mark`. */
  readonly expected: Map<string, { what: Written; metadata: Stored["metadata"] }>;
  /** Changes that may be the work of an unanswered write, oldest first. */
  held: { change: Change<Stored>; verdict(own: boolean): void }[];
  /** One change can arrive through several feeds. */
  lastOwn?: Stored;
}

/** Tells the changes that a parent's own calls made from everyone else's, whether reply or event comes first. */
export class OwnWrites {
  /** By the parent's uid. */
  readonly #writers = new Map<string, Writer>();

  constructor(
    private readonly fieldManager: string,
    /** Every feed in which the writes show up. */
    private readonly feeds: () => readonly Feed<Stored>[],
  ) {}

  sending(parentUid: string, fieldManager = this.fieldManager): void {
    const writer = this.#writers.get(parentUid) ?? {
      unanswered: 0,
      managers: new Set(),
      expected: new Map(),
      held: [],
    };
    this.#writers.set(parentUid, writer);
    writer.managers.add(fieldManager);
    writer.unanswered++;
  }

  wrote(parentUid: string, { metadata: { uid, name, namespace, resourceVersion } }: Stored, what: Written): void {
    const metadata = { uid, name, namespace, resourceVersion };
    this.#writers.get(parentUid)?.expected.set(mark(metadata, what === "pruned"), { what, metadata });
  }

  answered(parentUid: string): void {
    const writer = this.#writers.get(parentUid);
    if (!writer || --writer.unanswered > 0) return;
    this.#release(parentUid, writer);
    // A write that changed nothing has no event to wait for.
    for (const [key, write] of writer.expected) {
      const current = this.feeds().reduce<Stored | undefined>((found, feed) => found ?? cached(feed, write), undefined);
      const shown = write.what === "pruned" ? !current || isTerminating(current) : current && !isNewer(write, current);
      if (shown) writer.expected.delete(key);
    }
    if (writer.expected.size === 0) this.#writers.delete(parentUid);
  }

  /** Calls `verdict` at once, or when the writes under way are answered. The parent's own changes keep their order. */
  judge(parentUid: string, change: Change<Stored>, verdict: (own: boolean) => void): void {
    const writer = this.#writers.get(parentUid);
    if (!writer) return verdict(false);
    const ofParent = change.object.metadata.uid === parentUid;
    if (!this.#couldBeOwn(change, ofParent, writer.managers)) {
      if (ofParent) this.#release(parentUid, writer, true);
      return verdict(false);
    }
    writer.held.push({ change, verdict });
    if (writer.unanswered === 0 || writer.held.length > heldLimit) this.#release(parentUid, writer);
    if (writer.unanswered > 0 || writer.expected.size > 0) return;
    queueMicrotask(() => {
      if (writer.unanswered === 0 && writer.expected.size === 0) this.#writers.delete(parentUid);
    });
  }

  forget(parentUid: string): void {
    this.#writers.delete(parentUid);
  }

  #release(parentUid: string, writer: Writer, onlyParents = false): void {
    const all = writer.held;
    writer.held = [];
    for (const held of all) {
      const { type, object, previous } = held.change;
      if (onlyParents && object.metadata.uid !== parentUid) {
        writer.held.push(held);
        continue;
      }
      const going = type === "DELETED" || (isTerminating(object) && previous !== undefined && !isTerminating(previous));
      const own = writer.lastOwn === object || writer.expected.delete(mark(object.metadata, going));
      if (own) writer.lastOwn = object;
      held.verdict(own);
    }
  }

  /**
   * A matching version is no proof: a write that changes nothing is answered with the version of whoever wrote last,
   * and a relist folds several writes into one change.
   */
  #couldBeOwn({ type, object, previous }: Change<Stored>, ofParent: boolean, managers: ReadonlySet<string>): boolean {
    if (type !== "MODIFIED" || !previous) return !ofParent;
    const byOthers = object.metadata.managedFields?.some(
      ({ manager, subresource, time }) =>
        !managers.has(manager ?? "") &&
        !previous.metadata.managedFields?.some(
          old => old.manager === manager && old.subresource === subresource && old.time === time,
        ),
    );
    if (byOthers) return false;
    if (!ofParent) return isDeepStrictEqual(object.status, previous.status);
    return isDeepStrictEqual({ ...content(object), status: undefined }, { ...content(previous), status: undefined });
  }
}

function mark({ uid, resourceVersion }: Stored["metadata"], deleted: boolean): string {
  return `${uid}/${deleted ? "deleted" : resourceVersion}`;
}
