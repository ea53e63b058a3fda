import type { EntryChange } from "@keelson/watch";
import type { RunAuthor } from "../context/run.js";

/**
 * Holds back the changes that a run under way may have made, until it has ended. Only then is it known whether it made
 * them, and whether it failed.
 */
export class Echoes {
  readonly #held = new Map<string, (() => void)[]>();

  /** Calls `judge` now, or after that run. Changes of one `line` keep their order: any other releases those held. */
  after(line: string, change: EntryChange, waitsFor: (author: RunAuthor) => boolean, judge: () => void): void {
    const running = change.writes
      ?.map(({ author }) => author as RunAuthor)
      .find(each => each.run.onEnd && waitsFor(each));
    if (!running) {
      this.#release(line);
      return judge();
    }
    this.#held.set(line, [...(this.#held.get(line) ?? []), judge]);
    running.run.onEnd!.push(() => this.#release(line));
  }

  #release(line: string): void {
    const held = this.#held.get(line);
    if (!held) return;
    this.#held.delete(line);
    for (const judge of held) judge();
  }
}
