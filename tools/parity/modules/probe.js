// How a module tells the comparison what it saw: a line of JSON on standard output for each observation.
import { setTimeout as sleep } from "node:timers/promises";

/** JSON would drop an `undefined`, which a callback can tell from `null`. */
const keepUndefined = (_key, value) => (value === undefined ? "<undefined>" : value);
const send = line => console.log(JSON.stringify(line, keepUndefined));

export const note = (observed, value) => send({ observed, value });

/** Adds to a list of observations, whose order counts. */
export const append = (appended, value) => send({ appended, value });

/** Notes the result, or the failure. Each framework words its own errors, so only an HTTP failure's content counts. */
export async function attempt(name, action) {
  try {
    note(name, await action());
  } catch (error) {
    const { ok, status, statusText, data } = error;
    note(name, status === undefined ? "<throws>" : { rejects: { ok, status, statusText, data } });
  }
}

/** Gives whether the condition came to hold in time. */
export async function until(condition, timeoutMs = 60_000) {
  const deadline = Date.now() + timeoutMs;
  while (!(await condition())) {
    if (Date.now() > deadline) return false;
    await sleep(25);
  }
  return true;
}

export const manifest = (uuid, settings = {}) => ({
  description: "Compared on two frameworks",
  pepr: { uuid, onError: "reject", alwaysIgnore: { namespaces: [] }, ...settings },
});
