import type { Logger } from "@keelson/client";
import type { Change, Pending } from "./changes.js";
import type { Snapshot } from "./imports.js";
import { Preview } from "./preview.js";

/** Where a store's data lives. */
export interface Backend {
  readonly ready: boolean;
  readonly logger: Logger;
  /** Told when the backend becomes ready, and whenever the acknowledged pairs change. */
  readonly listeners: Set<() => void>;
  get(key: string): string | null;
  keys(): string[];
  acknowledged(): Iterable<[string, string]>;
  /** Reads show the change when this returns. Never throws; resolves with the key's new value. Writes that merge share a promise. */
  write(change: Change): Promise<string | null>;
  import(snapshot: Snapshot): Promise<void>;
  fresh(): Promise<void>;
  /** Takes the failure of a write that has no promise. */
  report(error: unknown): void;
}

/** Writes made before there is anywhere to send them, in order. */
export class HeldWrites<P extends Pending = Pending> {
  readonly queue: P[] = [];
  readonly preview: Preview;

  constructor(store: string) {
    this.preview = new Preview(store, this.queue);
  }
}
