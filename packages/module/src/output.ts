import { writeSync } from "node:fs";

const retryMs = 5;
/** A reader that has stalled must not cost the module its life. */
const mostWaitingBytes = 32 * 1024 * 1024;

/**
 * Standard output, for the log. A line is written at once. If a pipe is full it waits in memory, and for the reader at exit.
 * Past a limit, lines are dropped until the reader has caught up, and `onDropped` then hears how many.
 *
 * The streams that pino offers do not serve a webhook. Its own writes 16 KiB in a round of the event loop, which is less
 * than a busy one logs, so lines pile up without end. Its synchronous one halts the process for 100 ms at a full pipe,
 * and `process.stdout` drops what waits at exit.
 */
export class Output {
  readonly #waiting: Buffer[] = [];
  #waitingBytes = 0;
  #dropped = 0;
  /** The newest line past the limit, which may say why the process ends. */
  #last: string | undefined;
  #retry: NodeJS.Timeout | undefined;
  /** Later listeners for the exit may still log, and no timer will fire. */
  #isExiting = false;

  constructor(private readonly onDropped: (lines: number) => void) {
    process.on("exit", () => {
      this.#isExiting = true;
      this.flushSync();
    });
  }

  write(line: string): void {
    if (this.#last !== undefined) this.#dropped++;
    if (this.#last !== undefined || this.#waitingBytes > mostWaitingBytes) this.#last = line;
    else {
      const bytes = Buffer.from(line);
      this.#waiting.push(bytes);
      this.#waitingBytes += bytes.length;
    }
    if (this.#isExiting) this.flushSync();
    else this.#writeOrRetry();
  }

  /** pino calls it after a fatal line. */
  flushSync(): void {
    while (!this.#writeWaiting()) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, retryMs);
  }

  flush(done: () => void): void {
    if (this.#writeWaiting()) done();
    else setTimeout(() => this.flush(done), retryMs);
  }

  #writeOrRetry(): void {
    if (this.#writeWaiting() || this.#retry) return;
    this.#retry = setTimeout(() => {
      this.#retry = undefined;
      this.#writeOrRetry();
    }, retryMs);
  }

  /** False if the pipe is full. */
  #writeWaiting(): boolean {
    const waiting = this.#waiting;
    let done = 0;
    try {
      while (done < waiting.length) {
        const bytes = waiting[done]!;
        const written = writeSync(1, bytes);
        this.#waitingBytes -= written;
        if (written === bytes.length) done++;
        else waiting[done] = bytes.subarray(written);
      }
    } catch (error) {
      // If the reader has gone or the disk is full, there is nowhere to say so, and the module must go on.
      if ((error as NodeJS.ErrnoException).code !== "EAGAIN") done = waiting.length;
    }
    waiting.splice(0, done);
    if (waiting.length > 0) return false;
    const [dropped, last] = [this.#dropped, this.#last];
    [this.#waitingBytes, this.#dropped, this.#last] = [0, 0, undefined];
    if (dropped > 0) this.onDropped(dropped);
    if (last !== undefined) this.write(last);
    return waiting.length === 0;
  }
}
