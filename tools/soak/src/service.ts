import { once } from "node:events";
import { connect, createServer, type AddressInfo } from "node:net";
import { pipeline } from "node:stream";

/** Does a Service's job until `signal` aborts: each new connection goes to the next ready port. Gives its URL. */
export async function startService(readyPorts: () => number[], signal: AbortSignal): Promise<string> {
  let turn = 0;
  const server = createServer({ noDelay: true }, socket => {
    const ports = readyPorts();
    const port = ports[turn++ % ports.length];
    if (port === undefined) socket.destroy();
    else pipeline(socket, connect({ port, host: "127.0.0.1", noDelay: true }), socket, () => {});
  });
  await once(server.listen({ port: 0, host: "127.0.0.1", signal }), "listening");
  return `https://127.0.0.1:${(server.address() as AddressInfo).port}`;
}
