import type { EventEmitter } from "node:events";
import type { Logger } from "./logger.js";
import { shielded } from "./thrown.js";

/** Throws if a function that must be synchronous gave a promise. Nobody else holds that, so its rejection would end the process. */
export function atOnce<T>(what: string, result: T): T {
  if (!(result instanceof Promise)) return result;
  result.catch(() => {});
  throw new TypeError(`${what} must give its answer at once; received a promise`);
}

/**
 * From now on, what a listener throws or rejects with goes to `onThrown`, and neither to whoever emits nor to the process.
 * The listeners after it still hear the event, which may be their only cue to stop work or to serve a new certificate.
 */
export function shieldListeners(emitter: EventEmitter, onThrown: (thrown: unknown, event: string) => void): void {
  emitter.emit = (event: string, ...payload: unknown[]): boolean => {
    const listeners = emitter.rawListeners(event);
    for (const listener of listeners) {
      try {
        const result: unknown = Reflect.apply(listener, emitter, payload);
        if (result instanceof Promise) result.catch(thrown => onThrown(thrown, event));
      } catch (thrown) {
        onThrown(thrown, event);
      }
    }
    return listeners.length > 0;
  };
}

/** The usual `onThrown` of `shieldListeners`. */
export function logThrownTo(logger: Logger): (thrown: unknown, event: string) => void {
  return (err, event) => shielded(logger).error({ err }, `A listener for ${event} threw`);
}
