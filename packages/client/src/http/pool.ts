import type { Route } from "../credentials/credentials.js";
import { Line } from "./line.js";

/**
 * Lends connections, one request at a time. Unlike undici's pool, it can disown all of them while the requests on them
 * finish, without sending its waiting requests down the same dead connections.
 */
export class Pool {
  readonly #limit: number;
  readonly #idle: Line[] = [];
  /** Lent since the last `retire()`. Only these count towards the limit, and only these are used again. */
  readonly #lent = new Set<Line>();
  readonly #waiting = new Set<() => void>();
  #route: Route | undefined;

  constructor(limit: number) {
    this.#limit = limit;
  }

  /** A connection, unless all are in use. */
  take(route: Route): Line | undefined {
    if (route !== this.#route) {
      this.#route = route;
      this.retire();
    }
    return this.#lent.size < this.#limit ? this.#lend() : undefined;
  }

  /** Queues for the next free connection, after `take()` gave none. Returns the way to leave the queue. */
  wait(receive: (line: Line) => void): () => void {
    const serve = (): void => receive(this.#lend());
    this.#waiting.add(serve);
    return () => this.#waiting.delete(serve);
  }

  /** "dead" retires the others too: what silenced one connection has usually silenced all. */
  release(line: Line, state: "reusable" | "spent" | "dead"): void {
    const current = this.#lent.delete(line);
    if (current && state === "reusable") this.#idle.push(line);
    else line.destroy();
    if (current && state === "dead") this.retire();
    else this.#serveWaiting();
  }

  /** Later requests get new connections. Those in flight go on. */
  retire(): void {
    for (const line of this.#idle.splice(0)) line.destroy();
    this.#lent.clear();
    this.#serveWaiting();
  }

  #lend(): Line {
    const line = this.#idle.pop() ?? new Line(this.#route!);
    this.#lent.add(line);
    return line;
  }

  #serveWaiting(): void {
    for (const serve of this.#waiting) {
      if (this.#lent.size >= this.#limit) return;
      this.#waiting.delete(serve);
      serve();
    }
  }
}
