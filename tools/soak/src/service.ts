import { once } from "node:events";
import { connect, createServer, type AddressInfo, type Socket } from "node:net";
import { pipeline } from "node:stream";

export interface Service {
  url: string;
  /** Resets every connection, and each new one until `meanwhile` has ended. */
  interrupt(meanwhile: () => Promise<unknown>): Promise<void>;
}

/** Does a Service's job until `signal` aborts: each new connection goes to the next ready port. */
export async function startService(readyPorts: () => number[], signal: AbortSignal): Promise<Service> {
  const open = new Set<Socket>();
  let turn = 0;
  let interrupted = false;
  const server = createServer({ noDelay: true }, socket => {
    const ports = interrupted ? [] : readyPorts();
    const port = ports[turn++ % ports.length];
    if (port === undefined) return void socket.destroy();
    open.add(socket);
    pipeline(socket, connect({ port, host: "127.0.0.1", noDelay: true }), socket, () => open.delete(socket));
  });
  await once(server.listen({ port: 0, host: "127.0.0.1", signal }), "listening");
  return {
    url: `https://127.0.0.1:${(server.address() as AddressInfo).port}`,
    async interrupt(meanwhile) {
      interrupted = true;
      for (const socket of open) socket.destroy();
      await meanwhile().finally(() => (interrupted = false));
    },
  };
}
