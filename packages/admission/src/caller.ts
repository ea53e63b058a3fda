import type { IncomingHttpHeaders, IncomingMessage } from "node:http";
import type { Socket } from "node:net";
import type { RequestSummary, ReviewCaller, ServedReview } from "./types.js";

/** Nobody waits for the answer any more, so the rest of the review is dropped. */
export class CallerGoneError extends Error {
  override readonly name = "AbortError";

  constructor() {
    super("The review's caller has gone");
  }
}

/** A review gets this status and no verdict. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    reason: string,
  ) {
    super(reason);
  }
}

/** One request to the server, and whoever waits for its answer. */
export class Caller implements ReviewCaller, ServedReview {
  readonly arrivedAt = performance.now();
  /**
   * A refusal lets a write past a rule that fails open, so a review waits for as long as it usefully can. The last
   * quarter of the caller's time is for its handlers.
   */
  readonly waitsUntil: number;
  readonly headers: IncomingHttpHeaders;
  waitedMs = 0;
  onGone: (() => void) | undefined;
  unfinished: Promise<unknown>[] | undefined;
  request: RequestSummary | undefined;
  allowed: boolean | undefined;
  readonly #socket: Socket;

  constructor(
    readonly route: ServedReview["route"],
    { headers, socket }: IncomingMessage,
    timeoutMs = 10_000,
  ) {
    this.waitsUntil = this.arrivedAt + timeoutMs * 0.75;
    this.headers = headers;
    this.#socket = socket;
  }

  /** Node ends its side as soon as the caller has, and says "close" only some rounds of its loop later. */
  get gone(): boolean {
    return !this.#socket.writable;
  }
}
