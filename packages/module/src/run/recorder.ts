import type { Handled } from "@keelson/controller";
import type { History } from "./history.js";
import type { Loops } from "./loops.js";

const mostWaiting = 64;
const longestWaitMs = 500;

/**
 * Passes each finished run to the history and to the search for loops. Finding the changed paths of many runs in one go
 * takes a fraction of the CPU that it takes between the runs, where its code and data have left the processor's caches.
 */
export class Recorder {
  #waiting: [handled: Handled, endedAt: number][] = [];
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly history: History,
    private readonly loops: Loops,
  ) {}

  readonly add = (handled: Handled): void => {
    // It has no paths to find, and no loop.
    if (handled.action === "watch") return this.history.ran(handled, 0);
    // A loop's next run has to be slowed before it starts.
    if (this.#waiting.push([handled, performance.now()]) >= mostWaiting || this.loops.follows(handled.uid))
      this.flush();
    else this.#timer ??= setTimeout(() => this.flush(), longestWaitMs).unref();
  };

  flush(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const now = performance.now();
    for (const [handled, endedAt] of this.#waiting.splice(0)) {
      this.history.ran(handled, now - endedAt);
      this.loops.ran(handled, endedAt);
    }
  }
}
