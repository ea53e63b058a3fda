import { connect } from "node:tls";
import { median, p99 } from "./scenario.js";

/** A review, and the answer that has been checked to be right for it. */
export interface Exchange {
  body: string;
  answer: string;
}

export interface LoadOptions {
  port: number;
  ca: string;
  path: string;
  exchanges: readonly Exchange[];
  connections: number;
  /** It goes on until both have been reached. */
  atLeast: { reviews: number; durationMs: number };
}

export interface Load {
  count: number;
  perSecond: number;
  medianMs: number;
  p99Ms: number;
}

/**
 * Keeps one review in flight on each connection, and rejects at the first answer that differs from the checked one.
 * It writes prepared bytes to TLS sockets, because Node's HTTP client costs more than the servers that it would measure.
 */
export async function load({ port, ca, path, exchanges, connections, atLeast }: LoadOptions): Promise<Load> {
  const head = `POST ${path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: `;
  const prepared = exchanges.map(({ body, answer }) => ({
    request: Buffer.from(`${head}${Buffer.byteLength(body)}\r\n\r\n${body}`),
    answer: Buffer.from(answer).toString("latin1"),
  }));
  const latencies: number[] = [];
  const startedAt = performance.now();
  let sent = 0;

  const drive = (resolve: () => void, reject: (error: Error) => void): void => {
    let [received, expected, sentAt] = ["", "", 0];
    const next = (): void => {
      sentAt = performance.now();
      if (sent >= atLeast.reviews && sentAt - startedAt >= atLeast.durationMs) {
        socket.destroy();
        return resolve();
      }
      const { request, answer } = prepared[sent++ % prepared.length]!;
      [received, expected] = ["", answer];
      socket.write(request);
    };
    const socket = connect({ host: "127.0.0.1", port, ca }, next).setNoDelay().setTimeout(60_000);
    socket.on("error", reject).on("timeout", () => socket.destroy(new Error("A review got no answer in a minute")));
    socket.on("end", () => reject(new Error("The server closed a connection")));
    socket.on("data", (chunk: Buffer) => {
      received += chunk.toString("latin1");
      const start = received.indexOf("\r\n\r\n") + 4;
      if (start < 4 || received.length - start < Number(/content-length: (\d+)/i.exec(received)?.[1])) return;
      if (!received.startsWith("HTTP/1.1 200") || received.slice(start) !== expected) {
        return void socket.destroy(new Error(`A review got a wrong answer: ${received.slice(0, 1000)}`));
      }
      latencies.push(performance.now() - sentAt);
      next();
    });
  };
  await Promise.all(Array.from({ length: connections }, () => new Promise<void>(drive)));

  const count = latencies.length;
  const perSecond = (count * 1000) / (performance.now() - startedAt);
  return { count, perSecond, medianMs: median(latencies), p99Ms: p99(latencies) };
}
