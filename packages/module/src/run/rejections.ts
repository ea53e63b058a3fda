import { currentWriteScope, readable } from "@keelson/client";
import type { Logger } from "pino";

let hasRejected = false;

/**
 * Whether reviews should run in a scope, so that a rejection can be traced to its binding. On Node 20 that slows every
 * promise of the process, so it begins once there is something to trace.
 */
export function tracesRejections(): boolean {
  return hasRejected;
}

/** Says whose the present scope's work is. `log` is the handler's own, which masks a Secret's values. */
export function signScope(binding: string, log: Logger): void {
  const scope = currentWriteScope();
  if (scope) scope.origin = { binding, log };
}

/** A listener for `unhandledRejection`, which Node calls in the scope of the promise. */
export function rejectionListener(log: Logger, count: (binding: string) => void): (reason: unknown) => void {
  return reason => {
    hasRejected = true;
    const { binding, log: own = log } = currentWriteScope()?.origin ?? {};
    count(binding ?? "");
    own.error({ err: readable(reason), binding }, "A promise was rejected, and nothing awaited it");
  };
}
