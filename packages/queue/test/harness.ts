import { setImmediate as nextTurn } from "node:timers/promises";
import { Queue, type Call, type QueueOptions } from "@keelson/queue";
import { ManualClock } from "../../../tools/test-support/src/manual-clock.js";

export interface Started {
  item: string;
  call: Call;
  succeed(): Promise<void>;
  fail(error?: unknown): Promise<void>;
}

/** Two turns: one for a call's end to be seen, and one for the next to start. */
export async function settle() {
  await nextTurn();
  await nextTurn();
}

/** A queue whose calls end only when the test says so. */
export function manualQueue(options: Partial<QueueOptions<string>> = {}) {
  const clock = new ManualClock();
  const started: Started[] = [];
  const outcomes: string[] = [];
  const queue = new Queue<string>({
    clock,
    onSettled: ({ item, outcome }) => outcomes.push(`${item} ${outcome}`),
    run: (item, call) =>
      new Promise<void>((resolve, reject) => {
        started.push({
          item,
          call,
          succeed: () => (resolve(), settle()),
          fail: (error = new Error("failed")) => (reject(error), settle()),
        });
      }),
    ...options,
  });
  return {
    queue,
    clock,
    started,
    outcomes,
    items: () => started.map(({ item }) => item),
    last: (item: string) => started.findLast(each => each.item === item)!,
    async advance(ms: number) {
      await clock.advance(ms);
      await settle();
    },
  };
}
