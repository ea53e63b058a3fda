import { createServer as createHttpServer } from "node:http";
import { createServer } from "node:net";
import { a, Client, silentLogger } from "@keelson/client";
import { describe, expect } from "vitest";
import { ManualClock } from "../../../tools/test-support/src/index.js";
import { configMap, failure, kubeconfig, listen, save, test } from "./support.js";

const version = { method: "GET", path: "/version" };
const count = (link, method) => link.requests.filter(request => request.method === method).length;
const warm = (client, connections) =>
  Promise.all(Array.from({ length: connections }, () => client.request({ ...version, retry: false })));

describe.concurrent("retries", () => {
  test("wait as long as Retry-After says, for writes too", async ({ expect, link, namespace }) => {
    const clock = new ManualClock();
    const client = new Client({ kubeconfig: link.kubeconfig, clock });
    for (const status of [429, 503]) {
      link.respondWith(status, {
        times: 1,
        headers: { "retry-after": "7" },
        body: "later",
        match: request => request.method === "POST",
      });
      const created = client.create(a.ConfigMap, configMap(namespace, `after-${status}`));
      await expect.poll(() => clock.pending).toEqual([7000, 30_000]);
      await clock.advance(7000);
      await created;
    }
    expect(link.requests.filter(request => request.method === "POST").map(request => request.status)).toEqual([
      429, 201, 503, 201,
    ]);
    expect(clock.pending).toEqual([]);
  });

  test("read a date in Retry-After by the clock of whoever sent it", async ({ expect, client, link }) => {
    const headers = { date: "Fri, 01 Jan 2100 00:00:00 GMT", "retry-after": "Fri, 01 Jan 2100 00:00:07 GMT" };
    link.respondWith(429, { times: 1, headers });
    expect(await failure(client.request({ ...version, retry: false }))).toMatchObject({ retryAfterMs: 7000 });
  });

  test("are not made past the deadline, when turned off, or for a plain 500", async ({ client, link }) => {
    const post = { method: "POST", path: "/anything" };
    link.respondWith(429, { times: 2, headers: { "retry-after": "60" }, body: "Too many requests" });
    expect(await failure(client.request(post))).toMatchObject({
      status: 429,
      retryAfterMs: 60_000,
      data: "Too many requests",
    });
    expect((await failure(client.request({ ...post, retry: false, timeoutMs: 600_000 }))).status).toBe(429);
    link.respondWith(500, { times: 1 });
    expect((await failure(client.request(post))).status).toBe(500);
    expect(count(link, "POST")).toBe(3);
  });

  test("stop after ten", async ({ link }) => {
    const clock = new ManualClock();
    const hasty = {
      ...clock,
      setTimeout: (run, ms) => (ms < 30_000 ? (setImmediate(run), () => {}) : clock.setTimeout(run, ms)),
    };
    link.respondWith(429);
    expect((await failure(new Client({ kubeconfig: link.kubeconfig, clock: hasty }).request(version))).status).toBe(
      429,
    );
    expect(link.requests).toHaveLength(11);
  });

  test("after a lost reply are made only where repeating is harmless", async ({ client, link, namespace, api }) => {
    const at = { namespace, name: "c" };
    const read = () => client.get(a.ConfigMap, at);
    async function attempts(method, call) {
      const before = count(link, method);
      link.dropReply({ match: request => request.method === method });
      const error = await call().then(
        () => undefined,
        error => error,
      );
      if (error)
        expect(error).toMatchObject({
          answered: false,
          status: 0,
          message: expect.stringContaining("may have been made"),
        });
      expect(count(link, method) - before > 1).toBe(!error);
      return count(link, method) - before;
    }

    expect(
      await attempts("POST", () => client.create(a.ConfigMap, { metadata: { ...at, finalizers: ["example.com/a"] } })),
    ).toBe(1);
    // A read is also repeated when the server takes a few seconds.
    expect(await attempts("GET", read)).toBeOneOf([2, 3]);
    expect(
      await attempts("PATCH", () =>
        client.patch(a.ConfigMap, at, [{ op: "add", path: "/metadata/finalizers/-", value: "example.com/b" }]),
      ),
    ).toBe(1);
    expect(await attempts("PATCH", () => client.apply(a.ConfigMap, configMap(namespace, "c", { a: "1" })))).toBe(2);
    expect(await attempts("PATCH", () => client.patch(a.ConfigMap, at, { data: { b: "2" } }))).toBe(2);
    const { resourceVersion, uid } = (await read()).metadata!;
    expect(
      await attempts("PATCH", () => client.patch(a.ConfigMap, at, { metadata: { resourceVersion }, data: { c: "3" } })),
    ).toBe(1);
    expect(await attempts("PUT", async () => client.replace(a.ConfigMap, await read()))).toBe(1);
    expect(await attempts("DELETE", () => client.delete(a.ConfigMap, at))).toBe(1);
    expect(await attempts("DELETE", () => client.delete(a.ConfigMap, at, { preconditions: { uid } }))).toBe(2);
    expect((await api("GET", `/api/v1/namespaces/${namespace}/configmaps/c`)).metadata.finalizers).toEqual([
      "example.com/a",
      "example.com/b",
    ]);
  });

  test("repeat any write whose connection was refused", async ({ directory, onTestFinished }) => {
    let received = 0;
    const server = createHttpServer((_request, response) => response.end(String(++received)));
    const port = await listen(server, onTestFinished);
    server.close();
    const codes = [];
    const logger = {
      ...silentLogger,
      debug: ({ err }) => codes.push(err.cause.code) === 2 && server.listen(port, "127.0.0.1"),
    };
    const client = new Client({
      kubeconfig: await save(directory, "config", kubeconfig({ server: `http://127.0.0.1:${port}` }, {})),
      logger,
    });
    expect(await client.request({ method: "POST", path: "/", body: "{}" })).toBe("1");
    expect(codes).toEqual(["ECONNREFUSED", "ECONNREFUSED"]);
  });
});

describe.concurrent("silence", () => {
  test("on pooled connections costs one read one retry, and the rest nothing", async ({ client, link }) => {
    await warm(client, 8);
    link.freeze();
    await client.request(version);
    await warm(client, 8);
    expect(link.connections).toBeGreaterThanOrEqual(16);
  });

  test("ends at the deadline, replaces the pool, and spares a write in flight", async ({
    expect,
    directory,
    onTestFinished,
  }) => {
    const held = [];
    const ports = new Set();
    const server = createHttpServer((request, response) => {
      if (request.url !== "/version") return void held.push(response);
      response.end(String(ports.has(request.socket.remotePort) ? "reused" : "new"));
      ports.add(request.socket.remotePort);
    });
    const url = `http://127.0.0.1:${await listen(server, onTestFinished)}`;
    const clock = new ManualClock();
    const client = new Client({ kubeconfig: await save(directory, "config", kubeconfig({ server: url }, {})), clock });
    await warm(client, 4);
    const innocent = client.request({ method: "POST", path: "/slow" });
    await expect.poll(() => held.length).toBe(1);
    const late = failure(client.request({ method: "POST", path: "/never", timeoutMs: 1000 }));
    await expect.poll(() => held.length).toBe(2);
    await clock.advance(1000);

    expect(await late).toMatchObject({
      answered: false,
      message: `Could not POST /never: timed out after 1000 ms with no answer from ${url}; the write may have been made`,
    });
    expect(await client.request(version)).toBe("new");
    held[0].end("committed");
    expect(await innocent).toBe("committed");
  });

  test("from a slow but living server is waited out", async ({ client, link }) => {
    link.delay(4500);
    expect(await client.request(version)).toHaveProperty("gitVersion");
  });

  test("during the handshake ends at the deadline too", async ({ expect, directory, onTestFinished }) => {
    const sockets = [];
    const port = await listen(
      createServer(socket => sockets.push(socket.resume())),
      onTestFinished,
    );
    const clock = new ManualClock();
    const client = new Client({
      kubeconfig: await save(directory, "config", kubeconfig({ server: `https://127.0.0.1:${port}` }, {})),
      clock,
    });
    const late = failure(client.get(a.Namespace, { name: "x" }, { timeoutMs: 500 }));
    await expect.poll(() => sockets).toHaveLength(1);
    await clock.advance(500);
    expect((await late).message).toContain("Could not get Namespace x: timed out after 500 ms");
    await expect.poll(() => sockets[0].closed).toBe(true);
  });
});

describe.concurrent("the pool", () => {
  test("keeps to its size", async ({ client, link }) => {
    await warm(client.fork({ connections: 3 }), 40);
    expect(link.connections).toBe(1 + 3);
  });

  test("lets reads pass waiting writes, and never sends one that was given up", async ({ client, link }) => {
    const single = client.fork({ connections: 1 });
    const controller = new AbortController();
    link.delay(600_000, { match: request => request.path === "/readyz" });
    const blocking = failure(
      single.request({ method: "PUT", path: "/readyz", signal: controller.signal, retry: false }),
    );
    await expect(single.request({ method: "POST", path: "/x", timeoutMs: 50 })).rejects.toThrow(
      "while waiting for a free connection",
    );
    const next = failure(single.request({ method: "PUT", path: "/later" }));
    expect(await single.request(version)).toHaveProperty("gitVersion");
    controller.abort("enough");
    expect(await blocking).toBe("enough");
    expect(await next).toMatchObject({ answered: true });
    expect(count(link, "POST")).toBe(0);
  });

  test("ends its calls when closed, and leaves its forks alone", async ({ client, link }) => {
    const fork = client.fork();
    link.freeze();
    const waiting = failure(client.request({ ...version, retry: false }));
    await fork.request(version);
    await client.close();
    expect((await waiting).message).toContain("the client is closed");
    await expect(client.request(version)).rejects.toThrow("the client is closed");
    expect(await fork.request(version)).toHaveProperty("gitVersion");
  });
});

describe.concurrent("a connection for streams", () => {
  const patient = { headersTimeoutMs: 60_000, bodyTimeoutMs: 0 };
  const watch = namespace => ({
    ...patient,
    path: `/api/v1/namespaces/${namespace}/configmaps`,
    query: { watch: "true", resourceVersion: "0" },
  });
  async function text(stream) {
    let all = "";
    for await (const chunk of await stream) all += Buffer.from(chunk).toString();
    return all;
  }

  test("is reused after a clean end, and replaced after an early one", async ({ client, link, namespace }) => {
    const connection = client.connection();
    expect(await text(connection.stream({ ...patient, path: "/livez/ping" }))).toBe("ok");
    const stream = await connection.stream(watch(namespace));
    expect(link.connections).toBe(2);
    await client.create(a.ConfigMap, configMap(namespace, "c"));
    let first = "";
    for await (const chunk of stream) {
      first = Buffer.from(chunk).toString();
      break;
    }
    expect(first).toContain('"ADDED"');
    expect(await text(connection.stream({ ...patient, path: "/livez/ping" }))).toBe("ok");
    expect(link.connections).toBe(3);
  });

  test("reports a refusal, silence, a reset, an abort and a close", async ({ client, link, namespace }) => {
    const connection = client.connection();
    link.respondWith(429, { times: 1, headers: { "retry-after": "2" } });
    expect(await failure(connection.stream(watch(namespace)))).toMatchObject({ status: 429, retryAfterMs: 2000 });
    expect(await failure(text(connection.stream({ ...watch(namespace), bodyTimeoutMs: 100 })))).toMatchObject({
      answered: false,
    });

    let reading = failure(text(await connection.stream(watch(namespace))));
    link.cut();
    expect(await reading).toMatchObject({ answered: false });

    const controller = new AbortController();
    reading = failure(text(await connection.stream({ ...watch(namespace), signal: controller.signal })));
    controller.abort("enough");
    expect(await reading).toBe("enough");

    link.freeze({ newConnections: true });
    await expect(connection.stream({ ...watch(namespace), headersTimeoutMs: 100 })).rejects.toThrow(
      "timed out after 100 ms",
    );
    link.heal();
    reading = failure(text(await connection.stream(watch(namespace))));
    await client.close();
    expect((await reading).message).toContain("closed");
  });
});
