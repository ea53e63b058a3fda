import type { Fact, Recorder } from "./history.js";
import { canary } from "./names.js";

type Source = Fact<"scanned">["source"];

/** Inside a longer value, base64 spells the same text in three ways, depending on where it starts. */
const spellings = [canary.slice(0, 12), ...[0, 1, 2].map(offset => btoa(canary.slice(offset, offset + 12)))];

/** Looks for confidential values in everything that the replicas give out. */
export class LeakScanner {
  readonly #counts = new Map<Source, number>();

  constructor(private readonly record: Recorder) {}

  scan(source: Source, process: string, text: string): void {
    const count = (this.#counts.get(source) ?? 0) + 1;
    this.#counts.set(source, count);
    const index = spellings.map(spelling => text.indexOf(spelling)).find(found => found >= 0);
    if (index === undefined) return;
    this.record("leak", { source, process, text: text.slice(Math.max(0, index - 200), index + 40) });
  }

  /** Records how many texts were scanned since the last call. */
  report(): void {
    for (const [source, count] of this.#counts) this.record("scanned", { source, count });
    this.#counts.clear();
  }
}
