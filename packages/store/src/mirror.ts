import { compareResourceVersions } from "@keelson/client";
import { decode, type Stored } from "./format.js";
import type { Server } from "./server.js";

/** The newest known state of one bucket. The watch, replies and reads all bring states, in any order. */
export class Mirror {
  stored: Stored | undefined;
  /** Deletions noticed. An answer to a request sent before the latest one may describe the deleted object. */
  deletions = 0;
  readonly name: string;
  readonly #database: string;
  readonly #server: Server;
  readonly #onChange: (previous: Stored | undefined) => void;
  /** Nothing older is taken. It outlives a deletion, so that late events stay out. */
  version: string | undefined;
  /** The uid of an object that a read found gone. The watch may yet bring its last states. */
  #gone: string | undefined;

  constructor(database: string, name: string, server: Server, onChange: (previous: Stored | undefined) => void) {
    this.#database = database;
    this.name = name;
    this.#server = server;
    this.#onChange = onChange;
  }

  offer(stored: Stored): void {
    if (stored.metadata.uid === this.#gone) return;
    const version = stored.metadata.resourceVersion!;
    const order = this.version === undefined ? 1 : (compareResourceVersions(version, this.version) ?? 1);
    if (order > 0 || (order === 0 && !this.stored)) this.#take(stored);
  }

  /** Takes the reply to a write that replaced `base`. It follows `base` whatever its version, as after a restore. */
  written(stored: Stored, base: Stored | undefined): void {
    if (base === this.stored) this.#take(stored);
    else this.offer(stored);
  }

  /**
   * `known` is what `version` was before the server said that it is at `current`. If that is earlier, etcd has been
   * restored, and the mirror may have turned newer states away: it then says that it needs a refresh.
   */
  rewind(known: string | undefined, current: string): boolean {
    if (known === undefined || (compareResourceVersions(known, current) ?? 0) <= 0) return false;
    if (this.version === known) this.version = current;
    return true;
  }

  deleted(uid: string | undefined): void {
    if (this.stored && this.stored.metadata.uid !== uid) return;
    this.deletions++;
    if (this.stored) this.#take(undefined);
  }

  /** Afterwards the state is at least as new as the server's was at the call. */
  async refresh(): Promise<void> {
    for (;;) {
      const { stored, deletions } = this;
      const object = await this.#server.get(this.name);
      if (deletions !== this.deletions) continue;
      if (stored === this.stored) {
        // Nothing raced with the read, so it holds even with a lower version, as after a restore of etcd.
        if (!object) {
          this.#gone = stored?.metadata.uid ?? this.#gone;
          this.deleted(stored?.metadata.uid);
        } else if (object.metadata?.resourceVersion !== stored?.metadata.resourceVersion) {
          this.#take(decode(this.#database, object));
        }
        return;
      }
      if (object) return this.offer(decode(this.#database, object));
    }
  }

  #take(stored: Stored | undefined): void {
    const previous = this.stored;
    this.stored = stored;
    // A restore of etcd can bring it back.
    if (stored?.metadata.uid === this.#gone) this.#gone = undefined;
    if (stored) this.version = stored.metadata.resourceVersion;
    this.#onChange(previous);
  }
}
