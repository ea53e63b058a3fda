// How a module tells the comparison what it saw: a line of JSON on standard output for each observation.
import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";

/** JSON would drop an `undefined`, which a callback can tell from `null`. */
const keepUndefined = (_key, value) => (value === undefined ? "<undefined>" : value);
const send = line => console.log(JSON.stringify(line, keepUndefined));

export const note = (observed, value) => send({ observed, value });

/** Adds to a list of observations, whose order counts. */
export const append = (appended, value) => send({ appended, value });

/** Fails the run, even if the other framework does the same. */
const undeclared = text => append("undeclared failures", text);

/**
 * Notes the result, or a failure that `fails` declares: by its HTTP status, or by a pattern of its message. One framework
 * at least must then fail. Each words its own errors, so only the content of an HTTP failure counts, and with
 * `statusOnly` only its status.
 */
export async function attempt(name, action, { fails, statusOnly = false } = {}) {
  try {
    note(name, await action());
    if (fails) append("declared failures that succeeded", name);
  } catch (error) {
    const { ok, status, statusText, data, message } = error;
    if (fails instanceof RegExp && fails.test(message)) note(name, "<throws>");
    else if (fails && fails === status) note(name, statusOnly ? status : { rejects: { ok, status, statusText, data } });
    else undeclared(`${name}: ${inspect(error)}`);
  }
}

/** Waits for the condition. If it does not come to hold in a minute, the module goes on and the run fails. */
export async function until(condition) {
  const deadline = Date.now() + 60_000;
  while (!(await condition())) {
    if (Date.now() > deadline) return undeclared(`gave up waiting for ${condition}`);
    await sleep(25);
  }
}

export const manifest = (uuid, settings = {}) => ({
  description: "Compared on two frameworks",
  pepr: { uuid, onError: "reject", alwaysIgnore: { namespaces: [] }, ...settings },
});
