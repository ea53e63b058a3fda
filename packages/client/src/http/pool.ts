import type { Endpoint } from "../credentials/credentials.js";
import { Line } from "./line.js";

/** Reads and writes each have the limit to themselves: a webhook can hold every write while it waits for a read. */
export type Lane = "read" | "write";

/**
 * Lends connections, one request at a time. Unlike undici's pool, it can disown all of them while the requests on them
 * finish, without sending its waiting requests down the same dead connections.
 */
export class Pool {
  readonly #limit: number;
  readonly #idle: Line[] = [];
  /** Lent since the last `retire()`. Only these count towards the limit, and only these are used again. */
  readonly #lent = { read: new Set<Line>(), write: new Set<Line>() };
  readonly #waiting = { read: new Set<() => void>(), write: new Set<() => void>() };
  #endpoint: Endpoint | undefined;

  constructor(limit: number) {
    this.#limit = limit;
  }

  /** A connection, unless all are in use. */
  take(endpoint: Endpoint, lane: Lane): Line | undefined {
    if (endpoint !== this.#endpoint) {
      this.#endpoint = endpoint;
      this.retire();
    }
    return this.#lent[lane].size < this.#limit ? this.#lend(lane) : undefined;
  }

  /** Queues for the next free connection, after `take()` gave none. Returns the way to leave the queue. */
  wait(lane: Lane, receive: (line: Line) => void): () => void {
    const serve = (): void => receive(this.#lend(lane));
    this.#waiting[lane].add(serve);
    return () => this.#waiting[lane].delete(serve);
  }

  /** "dead" retires the others too: what silenced one connection has usually silenced all. */
  release(line: Line, state: "reusable" | "spent" | "dead"): void {
    const current = this.#lent.read.delete(line) || this.#lent.write.delete(line);
    if (current && state === "reusable") this.#idle.push(line);
    else line.destroy();
    if (current && state === "dead") this.retire();
    else this.#serveWaiting();
  }

  /** Later requests get new connections. Those in flight go on. */
  retire(): void {
    for (const line of this.#idle.splice(0)) line.destroy();
    this.#lent.read.clear();
    this.#lent.write.clear();
    this.#serveWaiting();
  }

  #lend(lane: Lane): Line {
    const line = this.#idle.pop() ?? new Line(this.#endpoint!);
    this.#lent[lane].add(line);
    return line;
  }

  #serveWaiting(): void {
    for (const lane of ["read", "write"] as const) {
      for (const serve of this.#waiting[lane]) {
        if (this.#lent[lane].size >= this.#limit) break;
        this.#waiting[lane].delete(serve);
        serve();
      }
    }
  }
}
