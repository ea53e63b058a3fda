import { once } from "node:events";
import { connect, createServer, type AddressInfo } from "node:net";

/** A way to a port on loopback, over which what comes back can be held up. */
export interface LaggingPort {
  port: number;
  /** Also applies to what is being held. */
  lag(ms: number): void;
  close(): void;
}

export async function openLaggingPort(target: number): Promise<LaggingPort> {
  let lagMs = 0;
  const relays = new Set<() => void>();
  const server = createServer({ noDelay: true }, client => {
    const upstream = connect({ host: "127.0.0.1", port: target, noDelay: true });
    const held: { chunk: Buffer; arrivedAt: number }[] = [];
    let timer: NodeJS.Timeout | undefined;
    const relay = (): void => {
      clearTimeout(timer);
      while (held[0]) {
        const leftMs = held[0].arrivedAt + lagMs - performance.now();
        // Node fires a very long timer at once.
        if (leftMs > 0) return void (timer = setTimeout(relay, Math.min(leftMs, 60_000)));
        client.write(held.shift()!.chunk);
      }
    };
    const end = (): void => {
      clearTimeout(timer);
      relays.delete(relay);
      for (const socket of [client, upstream]) socket.destroy();
    };
    relays.add(relay);
    for (const socket of [client, upstream]) socket.on("error", end).on("close", end);
    client.pipe(upstream);
    upstream.on("data", (chunk: Buffer) => {
      held.push({ chunk, arrivedAt: performance.now() });
      relay();
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    port: (server.address() as AddressInfo).port,
    lag(ms) {
      lagMs = ms;
      for (const relay of relays) relay();
    },
    close: () => void server.close(),
  };
}
