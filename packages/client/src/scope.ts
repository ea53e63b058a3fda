import { AsyncLocalStorage } from "node:async_hooks";
import { anySignal } from "./abort.js";
import type { KindRef } from "./kinds.js";
import type { Logger } from "./logger.js";
import type { ObjectRef } from "./options.js";

/** A write to an object or a collection, as it is sent. */
export interface Write {
  verb: "create" | "update" | "delete";
  kind: KindRef<unknown>;
  /** It has no name where the server picks one, or where a selector picks the objects. */
  at: Partial<ObjectRef>;
  subresource: string | undefined;
  fieldManager: string;
  /** The operations of a JSON Patch, or a merge patch. It is the caller's, so read it at once. */
  patch?: object;
  /** It is a server-side apply. */
  applies?: boolean;
  scope: WriteScope | undefined;
  /** What the server answers. The caller gets this very object: copy what you keep. */
  reply: Promise<unknown>;
}

/** What the writes of one piece of work, such as a handler's run, have in common. Its members are read at each write. */
export interface WriteScope {
  /** Once it aborts, `K8s()` refuses to write. */
  readonly signal?: AbortSignal;
  /** Makes every write through `K8s()` a dry run. */
  readonly dryRun?: boolean;
  /** The scope that this one narrows. `withWriteScope` sets it. */
  readonly outer?: WriteScope;
  /** Whose work it is, and where to report what it leaves unhandled. Whoever calls the handler sets it. */
  origin?: { binding: string | undefined; log: Logger };
  /** Told of the writes of any client, dry runs aside. It must not throw. */
  onWrite?(write: Write): void;
  /** Told of each Secret that a client or a cache hands to the work, so that it can keep the values out of reports. */
  onSecret?(secret: { data?: Record<string, string> }): void;
}

const scopes = new AsyncLocalStorage<WriteScope | undefined>();

/**
 * On Node 20, `scopes` makes every promise of the process slower from its first `run` until it is disabled. A dry run is
 * a rare guest of a process that answers reviews, so it is disabled again once nothing can reach any scope.
 */
let reachable = 0;
const dryRuns = new FinalizationRegistry(() => --reachable === 0 && scopes.disable());

/**
 * Calls `work`. The scope follows it into all that it awaits or starts. Undefined leaves the present scope. One with
 * only `signal` and `dryRun` narrows the present scope, and any other replaces it, as that of another piece of work.
 */
export function withWriteScope<T>(scope: WriteScope | undefined, work: () => T): T {
  const outer = scopes.getStore();
  if (scope === outer) return work();
  if (outer && scope && !(scope.origin ?? scope.onWrite ?? scope.onSecret)) scope = narrowed(outer, scope);
  if (scope?.dryRun) {
    reachable++;
    dryRuns.register(scope, undefined);
  } else if (scope) reachable = Infinity;
  return scopes.run(scope, work);
}

function narrowed(outer: WriteScope, inner: WriteScope): WriteScope {
  return {
    outer,
    origin: outer.origin,
    onSecret: secret => outer.onSecret?.(secret),
    get signal() {
      return anySignal(outer.signal, inner.signal);
    },
    get dryRun() {
      return outer.dryRun || inner.dryRun;
    },
  };
}

export function currentWriteScope(): WriteScope | undefined {
  return scopes.getStore();
}
