import { isDeepStrictEqual } from "node:util";
import type { KubernetesObject, WriteScope } from "@keelson/client";
import { isBefore } from "../objects.js";
import type { EntryChange } from "./cache.js";
import type { Entry } from "./entry.js";
import { areSameAt, type Path } from "./patched.js";

/** Who makes a write. The cache holds on to it, so it should be small. */
export interface Author {
  readonly id: string;
  /** The uid of the object that it works for. */
  readonly subject: string;
}

export interface AuthoredScope extends WriteScope {
  readonly author?: Author;
}

/** One write of this process. A change names those that may have made it, since an event can come before its reply. */
export class OwnWrite<T = unknown> {
  /** Undefined until the server has answered. `entry` is absent if the object is gone. */
  result: { uid: string; entry: Entry<T> | undefined } | undefined;
  /** For the deletion of a collection, which has no one result: the uids in the server's answer. */
  swept: ReadonlySet<string | undefined> | undefined;
  /** Then `result` is only what a read found afterwards, which may be anyone's work. */
  failed = false;
  /** The stream has brought its change, or gone past it. */
  hasCome = false;
  /**
   * For readers to note, each under its id, the newest of these writes' versions that it has shown. The answered writes to
   * one object share it, so it lasts for as long as any is kept.
   */
  shown: Record<string, string> = {};

  constructor(
    readonly author: Author,
    readonly part: "object" | "status" | "deletion",
    readonly fieldManager: string,
    /** Where it may remove others' fields without a change to its own: nowhere for an apply. Undefined: anywhere. */
    readonly patched?: readonly Path[],
  ) {}

  /** Of the state that it left. */
  get version(): string | undefined {
    return this.result?.entry?.metadata.resourceVersion;
  }

  /** Whether the server answered this write with the state that the change brings. */
  matches({ type, object: { metadata }, previous }: EntryChange<T>): boolean {
    if (this.result?.uid !== metadata.uid && !this.swept?.has(metadata.uid)) return false;
    const entry = this.result?.entry;
    // Taking off the last finalizer leaves no object either.
    if (this.part !== "deletion")
      return entry ? entry.metadata.resourceVersion === metadata.resourceVersion : type === "DELETED";
    return type === "DELETED" ? !entry : Boolean(metadata.deletionTimestamp) && !previous?.metadata.deletionTimestamp;
  }

  /**
   * Whether the change is this write and nothing else. A match is no proof: a write that changes nothing is answered
   * with the version of whoever wrote last, and a relist folds several writes into one change.
   */
  made(change: EntryChange<T>): boolean {
    if (!this.matches(change)) return false;
    if (change.type === "DELETED" || this.part === "deletion") return true;
    if (change.type === "ADDED") {
      const isOurs = ({ name }: Parts["writers"][number]): boolean => name === this.fieldManager;
      return !this.failed || partsOf(change.object.copy() as KubernetesObject).writers.every(isOurs);
    }
    const states = [change.previous!, change.object].map(entry => entry.copy() as KubernetesObject);
    const [before, after] = states.map(partsOf);
    if (after!.writers.some(writer => writer.name !== this.fieldManager && !before!.stamps.has(writer.stamp)))
      return false;
    // Removing a field leaves no stamp, but takes the field from its manager. `patched` shows whether this write did that.
    const isSame = (isOurs: boolean): boolean => {
      const picks = ({ name }: Parts["writers"][number]): boolean => (name === this.fieldManager) === isOurs;
      return isDeepStrictEqual(before!.writers.filter(picks), after!.writers.filter(picks));
    };
    if (this.patched && areSameAt(this.patched, states[0], states[1]) && isSame(true) && !isSame(false)) return false;
    // Stamps count seconds, so whoever has the latest one may have written again without a trace.
    const latest = Math.max(...after!.writers.map(({ time }) => time));
    const mayBeTheirs = after!.writers.some(({ name, time }) => name !== this.fieldManager && time === latest);
    if (this.failed && mayBeTheirs && isSame(true)) return false;
    // Without a status subresource, a write of the object sets its status too, and that raises its generation.
    if (this.part === "object")
      return isDeepStrictEqual(before!.status, after!.status) || before!.generation !== after!.generation;
    return isDeepStrictEqual(before!.rest, after!.rest);
  }
}

interface Parts {
  writers: { name: string | undefined; stamp: string; time: number; fields: unknown }[];
  stamps: Set<string>;
  generation: number | undefined;
  status: unknown;
  rest: object;
}

function partsOf({ metadata, status, ...content }: KubernetesObject & { status?: unknown }): Parts {
  const { managedFields = [], generation } = metadata!;
  const writers = managedFields.map(each => ({
    name: each.manager,
    stamp: `${each.manager} ${each.subresource} ${each.time}`,
    time: new Date(each.time ?? 0).getTime(),
    fields: each.fieldsV1,
  }));
  const rest = { ...content, metadata: { ...metadata, managedFields: undefined, resourceVersion: undefined } };
  return { writers, stamps: new Set(writers.map(({ stamp }) => stamp)), generation, status, rest };
}

const none: readonly never[] = [];

/** The authored writes to one kind, by key. Those whose objects the server picks are under the empty key until it has. */
export class OwnWrites<T> {
  readonly #byKey = new Map<string, readonly OwnWrite<T>[]>();
  /** By uid. */
  readonly #holds = new Map<string, number>();

  get keys(): Iterable<string> {
    return this.#byKey.keys();
  }

  to(key: string): readonly OwnWrite<T>[] {
    return this.#byKey.get(key) ?? none;
  }

  add(key: string, write: OwnWrite<T>): void {
    const earlier = write.result && this.to(key).find(({ result }) => result?.uid === write.result!.uid);
    if (earlier) write.shown = earlier.shown;
    this.#byKey.set(key, [...this.to(key), write]);
  }

  keep(key: string, wanted: (write: OwnWrite<T>) => boolean): void {
    const kept = this.to(key).filter(wanted);
    if (kept.length > 0) this.#byKey.set(key, kept);
    else this.#byKey.delete(key);
  }

  /** The writes that made the change, or may turn out to have. */
  behind(change: EntryChange<T>): readonly OwnWrite<T>[] {
    if (this.#byKey.size === 0) return none;
    const unnamed = this.to("").filter(({ part }) => (part === "deletion") !== (change.type === "ADDED"));
    const writes = [...this.to(change.object.key), ...unnamed];
    return writes.filter(write => !write.result || write.matches(change));
  }

  isHeld(uid: string): boolean {
    return this.#holds.has(uid);
  }

  /** Keeps each author's last writes to its subject, for work on an earlier state of that, whatever becomes of the object. */
  hold({ metadata: { uid } }: Entry<T>): void {
    this.#holds.set(uid, (this.#holds.get(uid) ?? 0) + 1);
  }

  release({ key, metadata: { uid } }: Entry<T>): void {
    const holds = this.#holds.get(uid)! - 1;
    if (holds > 0) return void this.#holds.set(uid, holds);
    this.#holds.delete(uid);
    this.tidy(key);
  }

  /** Drops the writes whose change has come, but for those that are held. */
  tidy(key: string): void {
    const all = this.to(key);
    if (all.length === 0) return;
    this.keep(key, write => {
      const { result, author, part, hasCome } = write;
      if (!hasCome) return true;
      if (result!.uid !== author.subject || !this.isHeld(author.subject)) return false;
      const isSameAuthor = ({ id, subject }: Author): boolean => id === author.id && subject === author.subject;
      const alike = all.filter(
        other => other.result?.uid === author.subject && other.part === part && isSameAuthor(other.author),
      );
      // Replies can overtake each other, and one that leaves no object has no version.
      return (
        !result!.entry || write === alike.reduce((last, next) => (isBefore(next.version, last.version) ? last : next))
      );
    });
  }
}
