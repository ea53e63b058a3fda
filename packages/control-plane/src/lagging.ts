import { once } from "node:events";
import { connect, createServer, type AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

/** A way to a port on loopback, over which what comes back can be held up. */
export interface LaggingPort {
  port: number;
  lagMs: number;
  close(): void;
}

export async function openLaggingPort(target: number): Promise<LaggingPort> {
  const server = createServer({ noDelay: true }, client => {
    const upstream = connect({ host: "127.0.0.1", port: target, noDelay: true });
    const end = (): void => [client, upstream].forEach(socket => socket.destroy());
    for (const socket of [client, upstream]) socket.on("error", end).on("close", end);
    client.pipe(upstream);
    let relayed: Promise<unknown> = Promise.resolve();
    upstream.on("data", (chunk: Buffer) => {
      const due = way.lagMs > 0 ? sleep(way.lagMs) : undefined;
      relayed = Promise.all([relayed, due]).then(() => client.write(chunk));
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const way: LaggingPort = { port: (server.address() as AddressInfo).port, lagMs: 0, close: () => void server.close() };
  return way;
}
