import { currentWriteScope, type WriteScope } from "@keelson/client";
import type { Backend } from "./backend.js";
import { runUpdater, type Change } from "./changes.js";
import { checkChange } from "./limits.js";

type Reader = Pick<Backend, "get" | "keys">;

/** A store as one dry run sees it: with its own writes on top, so that it decides as the real run would. */
class DryRun implements Reader {
  readonly #store: string;
  readonly #written = new Map<string, string | null>();
  /** Undefined once the run has cleared the store. */
  #stored: (() => Reader) | undefined;

  constructor(store: string, stored: () => Reader) {
    this.#store = store;
    this.#stored = stored;
  }

  get(key: string): string | null {
    return (this.#written.has(key) ? this.#written.get(key) : this.#stored?.().get(key)) ?? null;
  }

  keys(): string[] {
    const all = new Set([...(this.#stored?.().keys() ?? []), ...this.#written.keys()]);
    return [...all].filter(key => this.#written.get(key) !== null);
  }

  async write(change: Change): Promise<string | null> {
    checkChange(this.#store, change);
    if (change.type === "clear") {
      this.#written.clear();
      this.#stored = undefined;
      return null;
    }
    const { key } = change;
    const value = change.type === "set" ? change.value : runUpdater(this.#store, key, change.updater, this.get(key));
    this.#written.set(key, value);
    return value;
  }
}

/** Gives a function that finds the dry run which its caller is part of, if any. */
export function dryRunsOf(store: string, stored: () => Reader): () => DryRun | undefined {
  const runs = new WeakMap<WriteScope, DryRun>();
  return () => {
    let scope = currentWriteScope();
    while (scope?.outer?.dryRun) scope = scope.outer;
    if (!scope?.dryRun) return undefined;
    if (!runs.has(scope)) runs.set(scope, new DryRun(store, stored));
    return runs.get(scope);
  };
}
