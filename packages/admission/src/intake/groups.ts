import type { Caller } from "../caller.js";

const largestGroup = 16;
/** How long a group may keep its first answers back. The review that passes this adds the rest of its own time. */
const longestMs = 5;

interface Group {
  readonly since: number;
  readonly closed: Promise<void>;
  close(): void;
}

/**
 * Lets the reviews that arrive in one round of the event loop take each step together: all are read, then each is judged,
 * and then all are answered. Each step's code then stays in the processor's caches, which saves a tenth of the CPU.
 */
export class Groups {
  /** How many reviews have yet to start in this round. */
  #due = 0;
  #open: Group | undefined;

  /** Resolves once the sockets have been read, and the review before this one has been judged or waits for something. */
  join(caller: Caller): Promise<void> {
    const since = performance.now();
    this.#due++;
    return new Promise(resolve =>
      setImmediate(() => {
        const now = performance.now();
        const group = (this.#open ??= groupFrom(now));
        caller.waitedMs += now - since;
        if (--this.#due % largestGroup === 0 || now - group.since > longestMs) {
          group.close();
          this.#open = undefined;
        }
        resolve();
      }),
    );
  }

  /** What an answer waits for. Only its text does, since objects that wait would outlive a small young generation. */
  get judged(): Promise<void> | undefined {
    return this.#open?.closed;
  }
}

function groupFrom(since: number): Group {
  let close!: () => void;
  return { since, closed: new Promise(resolve => (close = resolve)), close };
}
