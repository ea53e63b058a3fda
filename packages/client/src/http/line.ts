import { getEventListeners } from "node:events";
import type { Dispatcher } from "undici";
import type { Endpoint } from "../credentials/credentials.js";
import type { Outgoing, Reply } from "./messages.js";

/** One HTTP/1.1 connection, opened when first used and again after the server closes it. */
export class Line {
  readonly endpoint: Endpoint;
  /** Whether any of the latest request may have left this process. */
  sent = false;
  readonly #dispatcher: Dispatcher;
  readonly #closing = new AbortController();

  constructor(endpoint: Endpoint) {
    this.endpoint = endpoint;
    this.#dispatcher = endpoint.dial(this.#closing.signal);
  }

  /** What to send the next request through, once the previous one has ended. */
  next(): Dispatcher {
    // Node never takes a socket's listener off its signal, which would keep every socket that this line ever had. Only
    // a socket that is still connecting needs the signal, and between requests there is none.
    const { signal } = this.#closing;
    for (const listener of getEventListeners(signal, "abort"))
      signal.removeEventListener("abort", listener as () => void);
    return this.#dispatcher;
  }

  /** Sends a request and reads the whole reply. `silenceMs` is the longest pause allowed in it; 0 allows any. */
  exchange({ origin, method, path, headers, body }: Outgoing, silenceMs: number): Promise<Reply> {
    this.sent = false;
    return new Promise((resolve, reject) => {
      const reply: Reply = { status: 0, headers: {}, text: "" };
      const chunks: Buffer[] = [];
      this.next().dispatch(
        // Left to itself, undici closes the connection after a DELETE with a body.
        { origin, method, path, headers, body, reset: false, headersTimeout: silenceMs, bodyTimeout: silenceMs },
        {
          onRequestStart: () => {
            this.sent = true;
          },
          onResponseStart(_controller, status, headers) {
            reply.status = status;
            reply.headers = headers;
          },
          onResponseData(_controller, chunk) {
            chunks.push(chunk);
          },
          onResponseEnd() {
            reply.text = Buffer.concat(chunks.splice(0)).toString();
            resolve(reply);
          },
          onResponseError: (_controller, error) => reject(error),
        },
      );
    });
  }

  /** Fails what is in flight. */
  destroy(): void {
    this.#dispatcher.destroy().catch(() => {});
    // undici leaves a socket that is still connecting, which would keep the process alive.
    this.#closing.abort();
  }
}
