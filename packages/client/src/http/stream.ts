import { onAbort } from "../abort.js";
import { Line } from "./line.js";
import { outgoing, refusal, unanswered } from "./messages.js";
import type { Transport, TransportOptions } from "./transport.js";

export interface StreamRequest {
  path: string;
  query?: Record<string, string | undefined>;
  headers?: Record<string, string>;
  /** Ends the request, or the iteration, with the signal's reason. */
  signal?: AbortSignal;
  /** Until the reply's headers have come, connecting included. */
  headersTimeoutMs: number;
  /** The longest silence in the body; 0 allows any. */
  bodyTimeoutMs: number;
}

/** One HTTP/1.1 connection outside the pool, reused by successive streams. */
export interface Connection {
  /** One attempt at a GET, with current credentials. It ends the previous stream, if that is still open. */
  stream(request: StreamRequest): Promise<AsyncIterable<Uint8Array>>;
  close(): Promise<void>;
}

export function openConnection(transport: Transport, options: TransportOptions): Connection {
  const { credentials, clock, closed } = options;
  /** Set only between streams that ended cleanly. */
  let idle: Line | undefined;
  /** Ends the stream that is opening or open. */
  let current: AbortController | undefined;
  let stopListening: (() => void) | undefined;

  function close(): void {
    current?.abort(unanswered("read a stream", "the server", new Error("the connection was closed")));
    idle?.destroy();
    stopListening?.();
    idle = current = stopListening = undefined;
  }

  async function stream(request: StreamRequest): Promise<AsyncIterable<Uint8Array>> {
    request.signal?.throwIfAborted();
    if (current) close();
    stopListening ??= onAbort(closed, close);
    const action = `stream ${request.path}`;
    const ending = (current = new AbortController());
    const unlink = onAbort(request.signal, reason => ending.abort(reason));
    let line: Line | undefined;
    ending.signal.addEventListener("abort", () => {
      unlink();
      line?.destroy();
    });

    function finish(reusable: boolean): void {
      unlink();
      if (current === ending) current = undefined;
      if (reusable && !ending.signal.aborted) idle = line;
      else line?.destroy();
    }

    async function* chunks(body: AsyncIterable<Uint8Array>, origin: string): AsyncGenerator<Uint8Array> {
      let whole = false;
      try {
        yield* body;
        whole = true;
      } catch (cause) {
        throw ending.signal.aborted ? ending.signal.reason : unanswered(action, origin, cause);
      } finally {
        finish(whole);
      }
    }

    try {
      // A credential plugin can be slower than any server, so it gets the client's deadline and not the headers'.
      const session = await transport.call(action, { signal: ending.signal }, async call => transport.session(call));
      return await transport.call(
        action,
        { signal: ending.signal, timeoutMs: request.headersTimeoutMs },
        async call => {
          const get = { ...request, method: "GET" };
          const message = outgoing(session, get);
          if (idle?.endpoint === session.endpoint) line = idle;
          else idle?.destroy();
          idle = undefined;
          line ??= new Line(session.endpoint);
          call.progress = ` with no answer from ${message.origin}`;
          const lost = (cause: unknown): never => {
            throw unanswered(action, message.origin, cause);
          };
          const timeouts = { headersTimeout: 0, bodyTimeout: Math.ceil(request.bodyTimeoutMs) };
          const { statusCode, headers, body } = await call.until(
            line
              .next()
              .request({ ...message, ...timeouts })
              .catch(lost),
          );
          if (statusCode >= 200 && statusCode < 300) {
            transport.noteTime(headers);
            return chunks(body, message.origin);
          }
          if (statusCode === 401) credentials.reject(session);
          const text = await call.until(body.text().catch(lost));
          throw refusal(action, get, { status: statusCode, headers, text }, clock.now());
        },
      );
    } catch (error) {
      finish(false);
      throw error;
    }
  }

  return { stream, close: async () => close() };
}
