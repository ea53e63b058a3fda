import fc from "fast-check";
import { expect } from "vitest";
import { contents, isWatch, isWrite, neighbours, range, test, type Replica } from "./support.js";

const keys = [...neighbours(2), "apart"];

interface Call {
  key: string;
  /** `read` follows a fresh(); `append` is an update. */
  type: "set" | "append" | "read";
  value: string | null;
  result?: string | null;
  start: number;
  end: number;
  /** A replica's writes take effect in the order in which it made them, awaited or not. */
  writer?: number;
}

/** Whether one register, taking each call at some instant between its start and end, could have given these results. */
function isLinearizable(calls: readonly Call[]) {
  const visited = new Set<string>();
  function search(left: readonly Call[], state: string | null): boolean {
    if (left.length === 0) return true;
    const position = JSON.stringify([left.map(call => call.start), state]);
    if (visited.has(position)) return false;
    visited.add(position);
    return left.some(call => {
      const precedes = (other: Call) =>
        other.end < call.start ||
        (call.writer !== undefined && other.writer === call.writer && other.start < call.start);
      if (left.some(precedes)) return false;
      const next = call.type === "set" ? call.value : call.type === "append" ? `${state}${call.value}` : state;
      const rest = left.filter(other => other !== call);
      return (call.type === "set" || call.result === next) && search(rest, next);
    });
  }
  return search(calls, null);
}

const step = fc.record({
  fault: fc.constantFrom("none", "none", "none", "drop", "drop", "503", "cut", "slow", "lag", "heal"),
  burst: fc.array(
    fc.record({
      key: fc.constantFrom(...keys),
      action: fc.constantFrom("set", "set", "append", "append", "append", "append", "remove", "remove", "clear"),
    }),
    { minLength: 1, maxLength: 3 },
  ),
  read: fc.boolean(),
});

function inject({ link }: Replica, fault: string) {
  if (fault === "drop") link.dropReply({ match: isWrite });
  if (fault === "503") link.respondWith(503, { match: isWrite, times: 2 });
  if (fault === "cut") link.cut();
  if (fault === "slow") link.delay(15, { match: request => !request.watch });
  if (fault === "lag") link.delay(300, { match: isWatch });
  if (fault === "heal") link.heal();
}

test("the model refuses a lost write, a repeated one and a stale read", () => {
  const history = (...calls: [Call["type"], string | null, string?][]) =>
    calls.map(([type, value, result], at) => ({ key: "k", type, value, result, start: 2 * at, end: 2 * at + 1 }));
  expect(isLinearizable(history(["set", "a"], ["append", "b", "ab"], ["read", null, "ab"]))).toBe(true);
  expect(isLinearizable(history(["set", "a"], ["append", "b", "nullb"]))).toBe(false);
  expect(isLinearizable(history(["set", "a"], ["append", "b", "abb"]))).toBe(false);
  expect(isLinearizable(history(["set", "a"], ["set", "b"], ["read", null, "a"]))).toBe(false);
});

test.concurrent.for([1, 2])("three faulty replicas behave as one map (seed %i)", async (seed, { replica, expect }) => {
  const scripts = fc.sample(fc.array(step, { minLength: 25, maxLength: 25 }), { seed, numRuns: 3 });
  const replicas = await Promise.all(range(3).map(() => replica()));
  const history: Call[] = [];
  let time = 0;

  async function write(writer: number, key: string, action: string) {
    const { store } = replicas[writer]!;
    const start = time++;
    const value = action === "set" || action === "append" ? `[${start}]` : null;
    let done: Promise<unknown>;
    if (action === "append") done = store.update(key, current => `${current}${value}`);
    else if (action === "clear") done = (store.clear(), store.flush());
    else done = value === null ? store.removeItemAndWait(key) : store.setItemAndWait(key, value);
    if (action === "append") expect(store.getItem(key)?.endsWith(value!)).toBe(true);
    else expect(store.getItem(key)).toBe(value);

    const result = (await done) as string;
    const call = { type: action === "append" ? action : "set", value, result, writer, start, end: time++ } as const;
    for (const written of action === "clear" ? keys : [key]) history.push({ ...call, key: written });
  }

  async function read({ store }: Replica) {
    const start = time++;
    await store.fresh();
    const end = time++;
    for (const key of keys) history.push({ key, type: "read", value: null, result: store.getItem(key), start, end });
  }

  await Promise.all(
    scripts.map(async (script, writer) => {
      for (const { fault, burst, read: reads } of script) {
        inject(replicas[writer]!, fault);
        await Promise.all(burst.map(({ key, action }) => write(writer, key, action)));
        if (reads) await read(replicas[writer]!);
      }
      replicas[writer]!.link.heal();
    }),
  );
  const newcomer = await replica();
  await read(newcomer);

  for (const key of keys) {
    const calls = history.filter(call => call.key === key).sort((a, b) => a.start - b.start);
    expect(isLinearizable(calls), JSON.stringify(calls)).toBe(true);
  }
  for (const { store, database } of replicas) {
    await expect.poll(() => contents(store)).toEqual(contents(newcomer.store));
    expect(database.stats.failedWrites).toBe(0);
  }
  expect(replicas.some(({ database }) => database.stats.retries > 0)).toBe(true);
});
