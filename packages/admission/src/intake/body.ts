import type { IncomingMessage } from "node:http";
import { CallerGoneError } from "../caller.js";

/** A request's body, read in stages. Between them, the rest stays with the sender. */
export class Body {
  /** How many bytes have arrived. */
  size = 0;
  /** Undefined for a chunked body. */
  readonly announced: number | undefined;
  /** Makes the latest `read` reject. */
  fail: ((error: Error) => void) | undefined;
  readonly #request: IncomingMessage;
  #chunks: Buffer[] = [];
  #whole: Buffer | undefined;

  constructor(request: IncomingMessage) {
    const length = request.headers["content-length"];
    this.announced = length === undefined ? undefined : Number(length);
    this.#request = request;
  }

  /** True at the end of the body, and false as soon as more than `mostBytes` of it have arrived. */
  read(mostBytes: number): Promise<boolean> {
    const request = this.#request;
    return new Promise((resolve, reject) => {
      if (request.readableEnded) return resolve(true);
      if (request.destroyed) return reject(new CallerGoneError());
      const stop = (): unknown => request.off("data", onData).off("end", onEnd).off("error", onError).pause();
      const onData = (chunk: Buffer): void => {
        if (this.#whole) chunk.copy(this.#whole, this.size);
        else this.#chunks.push(chunk);
        this.size += chunk.length;
        if (this.size <= mostBytes) return;
        stop();
        resolve(false);
      };
      const onEnd = (): void => resolve(true);
      const onError = (): void => reject(new CallerGoneError());
      this.fail = error => {
        stop();
        reject(error);
      };
      request.on("data", onData).on("end", onEnd).on("error", onError).resume();
    });
  }

  /** From now on chunks are copied into place as they come, so that a large body is never held twice. */
  allocate(): void {
    if (this.announced === undefined) return;
    const head = this.bytes;
    this.#whole = Buffer.allocUnsafe(this.announced);
    head.copy(this.#whole);
  }

  get bytes(): Buffer {
    if (this.#whole) return this.#whole;
    if (this.#chunks.length !== 1) this.#chunks = [Buffer.concat(this.#chunks, this.size)];
    return this.#chunks[0]!;
  }

  /** The body as text. Its bytes are let go. */
  takeText(): string {
    const text = this.bytes.toString();
    this.discard();
    return text;
  }

  discard(): void {
    this.#chunks = [];
    this.#whole = undefined;
  }
}
