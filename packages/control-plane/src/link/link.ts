import { randomUUID } from "node:crypto";
import { once, setMaxListeners } from "node:events";
import { rm } from "node:fs/promises";
import { STATUS_CODES, validateHeaderName, validateHeaderValue } from "node:http";
import { Agent, createServer as createHttpsServer } from "node:https";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { dirname, join } from "node:path";
import { inspect } from "node:util";
import { type Access, writeKubeconfig } from "../access.js";
import { answer, describeRequest } from "./exchange.js";
import { Faults, type LinkRequest, type Match } from "./faults.js";

/**
 * An HTTPS proxy to the API server that fails on request. Credentials pass through it unchanged. It resets a connection
 * when the server is down, or when a `match` throws.
 *
 * `match` defaults to every request. The newest `delay` that matches counts. `respondWith` and `dropReply` apply in the
 * order in which they were called, so several calls with `times` make a sequence.
 */
export interface Link {
  readonly url: string;
  /** The path of a kubeconfig that goes through the link. */
  readonly kubeconfig: string;
  /** The latest requests, oldest first. What is sent on a frozen connection never arrives, and is not listed. */
  readonly requests: readonly LinkRequest[];
  /** How many connections have been accepted so far. */
  readonly connections: number;
  clearRequests(): void;
  /** Connections open now go silent for ever without closing; with `newConnections`, so do those made until heal(). */
  freeze(options?: { newConnections?: boolean }): void;
  /** Resets open connections; with `newConnections`, also every new one until heal(): an outage. */
  cut(options?: { newConnections?: boolean }): void;
  /** Holds back replies and streamed chunks, on open streams too, keeping their order. */
  delay(ms: number, options?: { match?: Match }): void;
  /** Answers without asking the server: by default with a Kubernetes Status, and until heal(). */
  respondWith(
    status: number,
    options?: { match?: Match; times?: number; headers?: Record<string, string>; body?: string },
  ): void;
  /** Forwards, waits for the server's answer, then resets the connection instead of relaying it. Once, by default. */
  dropReply(options?: { match?: Match; times?: number }): void;
  /** Relays bodies in pieces of at most this many bytes, so that lines and characters split. */
  fragment(bytes: number): void;
  /** Ends every fault and releases what a delay holds. Frozen connections stay frozen. */
  heal(): void;
  /** Resets every connection and removes the kubeconfig. */
  close(): Promise<void>;
}

interface Connection {
  socket: Socket;
  /** The socket that would end it in an orderly way. Unknown during the TLS handshake. */
  writer?: Socket;
  live: AbortController;
}

/** `maxRequests` bounds the request log, at 10,000 by default. */
export async function createLink(access: Access, options: { maxRequests?: number } = {}): Promise<Link> {
  const { maxRequests = 10_000 } = options;
  checkWhole("maxRequests", maxRequests, 0);
  const faults = new Faults();
  const requests: LinkRequest[] = [];
  const upstream = { url: access.url, agent: new Agent({ keepAlive: true, maxFreeSockets: 32, ca: access.tls.ca }) };
  /** By the client's address and port, which is all that a TLS socket tells of the socket under it. */
  const open = new Map<string, Connection>();
  const peer = (socket: Socket): string => `${socket.remoteAddress}:${socket.remotePort}`;
  let newConnections: "serve" | "freeze" | "cut" = "serve";
  let connections = 0;

  // This server never listens and has no timeouts, so nothing but a fault or the client ends a connection.
  const https = createHttpsServer({ ...access.tls, keepAliveTimeout: 0 }, (incoming, response) => {
    const connection = open.get(peer(incoming.socket));
    if (!connection || connection.live.signal.aborted) return void incoming.resume();
    const request = describeRequest(incoming);
    if (requests.push(request) > maxRequests) requests.shift();
    const { signal } = connection.live;
    answer(incoming, response, { request, faults, upstream, signal }).catch(() => {
      // Reading on is how a frozen connection notices that its client has left.
      if (signal.aborted) incoming.unpipe().resume();
      else reset(connection);
    });
  });
  https.on("secureConnection", secure => {
    const connection = open.get(peer(secure));
    if (connection) connection.writer = secure;
  });

  const listener = createServer({ noDelay: true }, socket => {
    connections++;
    socket.on("error", () => {});
    if (newConnections === "cut" || !socket.remotePort) return void socket.resetAndDestroy();
    const key = peer(socket);
    const live = new AbortController();
    setMaxListeners(0, live.signal);
    open.set(key, { socket, live, writer: newConnections === "freeze" ? socket : undefined });
    socket.on("close", () => {
      if (open.get(key)?.socket === socket) open.delete(key);
      live.abort();
    });
    if (newConnections === "freeze") socket.resume();
    else https.emit("connection", socket);
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  // A failed accept, for want of file descriptors say, costs only that connection.
  listener.on("error", () => {});

  const url = `https://127.0.0.1:${(listener.address() as AddressInfo).port}`;
  // In the control plane's directory, so that it goes with that even if this process is killed.
  const kubeconfig = join(dirname(access.kubeconfig), `link-${randomUUID()}.kubeconfig`);
  const link: Link = {
    url,
    kubeconfig,
    requests,
    get connections() {
      return connections;
    },
    clearRequests() {
      requests.length = 0;
    },
    freeze(options) {
      if (options?.newConnections) newConnections = "freeze";
      for (const { live } of open.values()) live.abort();
    },
    cut(options) {
      if (options?.newConnections) newConnections = "cut";
      for (const connection of open.values()) {
        reset(connection);
        connection.live.abort();
      }
    },
    delay(ms, { match } = {}) {
      if (!(ms >= 0)) throw new RangeError(`ms must be at least 0; received ${inspect(ms)}`);
      faults.delay(ms, match);
    },
    respondWith(status, { match, times = Infinity, headers = {}, body = statusBody(status) } = {}) {
      if (!Number.isInteger(status) || status < 200 || status > 599) {
        throw new RangeError(`status must be a whole number from 200 to 599; received ${inspect(status)}`);
      }
      checkWhole("times", times, 1);
      const all: Record<string, string> = { "content-type": "application/json" };
      for (const [name, value] of Object.entries(headers)) {
        validateHeaderName(name);
        validateHeaderValue(name, value);
        all[name.toLowerCase()] = value;
      }
      faults.intercept({ type: "respond", status, headers: all, body }, times, match);
    },
    dropReply({ match, times = 1 } = {}) {
      checkWhole("times", times, 1);
      faults.intercept({ type: "drop" }, times, match);
    },
    fragment(bytes) {
      checkWhole("bytes", bytes, 1);
      faults.fragmentBytes = bytes;
    },
    heal() {
      newConnections = "serve";
      faults.clear();
    },
    async close() {
      const closed = new Promise(resolve => listener.close(resolve));
      link.cut({ newConnections: true });
      upstream.agent.destroy();
      await Promise.all([closed, rm(kubeconfig, { force: true })]);
    },
  };
  try {
    await writeKubeconfig(kubeconfig, { ...access, url });
  } catch (error) {
    await link.close();
    throw error;
  }
  return link;
}

/** Node cannot reset a socket that is being shut down: its handle then never closes, and the process spins at exit. */
function reset({ socket, writer }: Connection): void {
  if (!writer || writer.writableEnded) socket.destroy();
  else if (!socket.destroyed) socket.resetAndDestroy();
}

function checkWhole(name: string, value: number, least: number): void {
  if (value >= least && (Number.isInteger(value) || value === Infinity)) return;
  throw new RangeError(`${name} must be a whole number of at least ${least}; received ${inspect(value)}`);
}

const reasons: Record<number, string> = { 410: "Expired", 422: "Invalid", 500: "InternalError", 504: "Timeout" };

function statusBody(code: number): string {
  const reason = reasons[code] ?? STATUS_CODES[code]?.replaceAll(" ", "");
  const status = code < 400 ? "Success" : "Failure";
  return JSON.stringify({
    kind: "Status",
    apiVersion: "v1",
    status,
    message: `the link answered ${code}`,
    reason,
    code,
  });
}
