import { setTimeout as sleep } from "node:timers/promises";
import type { Store, StoreError } from "keelson";
import type { Recorder } from "../history.js";
import { canary, decodeCounts, encodeCounts } from "../names.js";

const pauseMs = 700;
const oversized = canary.repeat(10_000);

/** Every replica increments shared counters and sets a key of its own, beside writes that are bound to fail. */
export function keepWriting(store: Store, self: string, record: Recorder): void {
  const readBack = (key: string, n: number): void =>
    record("ownRead", { key, n, found: decodeCounts(store.getItem(key))[self] ?? 0 });

  /** A failure ends the series, since its write may or may not have been applied. */
  const series = async (
    key: string,
    write: (n: number) => Promise<Record<string, number> | undefined>,
  ): Promise<void> => {
    for (let n = 1; ; n++) {
      record("write", { key, n });
      try {
        record("acknowledged", { key, n, counts: await write(n) });
      } catch (error) {
        return record("writeFailed", { key, n, code: (error as StoreError).code });
      }
      readBack(key, n);
      await sleep(pauseMs);
    }
  };

  const increment = async (n: number): Promise<Record<string, number>> => {
    const written = store.update("counter", value => {
      const counts = decodeCounts(value);
      return encodeCounts({ ...counts, [self]: (counts[self] ?? 0) + 1 });
    });
    if (n % 4 === 0) {
      store
        .update("counter", () => {
          throw new Error("A planned failure");
        })
        .then(
          () => record("doomedWrite", { rejected: false }),
          () => record("doomedWrite", { rejected: true }),
        );
    }
    return decodeCounts(await written);
  };

  const set = async (n: number): Promise<undefined> => {
    const written = store.setItemAndWait(self, encodeCounts({ [self]: n }));
    readBack(self, n);
    if (n % 8 === 0) {
      record("bait", { kind: "store" });
      store.setItem("oversized", oversized);
    }
    await written;
  };

  /** Shows whether the store still works for a process whose series has ended. */
  const keepTrying = async (): Promise<void> => {
    for (let n = 1; ; n++) {
      const written = store.setItemAndWait(`${self}-again`, encodeCounts({ [self]: n }));
      await written.then(
        () => record("wroteAgain", {}),
        () => undefined,
      );
      await sleep(pauseMs);
    }
  };

  let changes = 0;
  store.subscribe(data => {
    if (++changes % 50 !== 0) return;
    record("bait", { kind: "store" });
    throw new Error(`A subscriber throws ${data["v2-counter"]}`);
  });
  store.onReady(() => {
    void series("counter", increment).then(keepTrying);
    void series(self, set);
  });
}
