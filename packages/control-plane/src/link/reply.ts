import type { OutgoingHttpHeaders, ServerResponse } from "node:http";
import { type Readable, Transform } from "node:stream";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { Faults, LinkRequest } from "./faults.js";

export interface Reply {
  status: number;
  headers: OutgoingHttpHeaders;
  body: Readable;
}

/** Sends a reply under the delay and fragment size of each moment. Rejects if the body breaks or `signal` aborts. */
export async function relay(
  reply: Reply,
  response: ServerResponse,
  { request, faults, signal }: { request: LinkRequest; faults: Faults; signal: AbortSignal },
): Promise<void> {
  /** Resolves when `start` calls back, or at abort. `start` returns how to cancel it. */
  const wait = async (start: (done: () => void) => (() => void) | void): Promise<void> => {
    signal.throwIfAborted();
    let done = (): void => {};
    const finished = new Promise<void>(resolve => (done = () => resolve()));
    signal.addEventListener("abort", done);
    const cancel = start(done);
    await finished;
    cancel?.();
    signal.removeEventListener("abort", done);
    signal.throwIfAborted();
  };
  const hold = async (arrivedAt: number): Promise<void> => {
    for (let leftMs; (leftMs = arrivedAt + faults.delayFor(request) - performance.now()) > 0;) {
      const ms = Math.min(leftMs, 60_000);
      await wait(done => {
        const timer = setTimeout(done, ms);
        faults.waiting.add(done);
        return () => {
          clearTimeout(timer);
          faults.waiting.delete(done);
        };
      });
    }
    signal.throwIfAborted();
  };

  const chunks = stampArrivals(reply.body);
  await hold(performance.now());
  response.writeHead(reply.status, reply.headers);
  if (request.watch) response.flushHeaders();
  for await (const { data, arrivedAt } of chunks as AsyncIterable<Arrival>) {
    await hold(arrivedAt);
    if (data instanceof Error) throw data;
    for (let rest = data; rest.length > 0;) {
      const piece = rest.subarray(0, faults.fragmentBytes);
      rest = rest.subarray(piece.length);
      await wait(done => void response.write(piece, done));
      // Without a turn of the event loop, a reader in this process would find the pieces joined again.
      if (rest.length > 0) await nextTurn();
    }
  }
  signal.throwIfAborted();
  response.end();
}

interface Arrival {
  /** A break in the body is queued too, so that what came before it is still delivered. */
  data: Buffer | Error;
  arrivedAt: number;
}

/** Reads ahead, within a bound, so that the delays of successive chunks overlap instead of adding up. */
function stampArrivals(body: Readable): Readable {
  const stamped = new Transform({
    objectMode: true,
    highWaterMark: 1024,
    transform: (data, _encoding, done) => done(null, { data, arrivedAt: performance.now() } satisfies Arrival),
  });
  body.on("error", error => stamped.writable && stamped.end(error));
  return body.pipe(stamped);
}
