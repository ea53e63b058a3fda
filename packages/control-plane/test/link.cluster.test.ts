import { execFile } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer, request } from "node:https";
import { connect } from "node:net";
import { json } from "node:stream/consumers";
import { promisify } from "node:util";
import { createLink } from "@keelson/control-plane";
import { describe } from "vitest";
import { apiFor, test as base } from "../../../tools/test-support/src/index.js";
import { watch } from "./support.js";

const test = base.extend({
  path: ({ namespace }, use) => use(`/api/v1/namespaces/${namespace}/configmaps`),
  linked: ({ cluster, link }, use) => use({ ...cluster, url: link.url }),
  through: ({ linked }, use) => use(apiFor(linked)),
});
const named = (name, data?) => ({ metadata: { name }, data });
const reset = /ECONNRESET|EPIPE/;

describe.concurrent("a link", () => {
  test("relays requests, and records them and its connections", async ({ link, through, path, expect }) => {
    await through("POST", path, named("a"));
    expect((await through("GET", `${path}?limit=5&watch=false`)).items).toHaveLength(1);
    await expect(through("GET", `${path}/b`)).rejects.toMatchObject({ status: 404 });

    expect(link.requests).toMatchObject([
      { method: "POST", path, status: 201, watch: false },
      { method: "GET", path, status: 200, watch: false },
      { method: "GET", path: `${path}/b`, status: 404 },
    ]);
    expect(link.requests[1].query.get("limit")).toBe("5");
    expect(link.connections).toBe(1);
  });

  test("has a kubeconfig that kubectl can use", async ({ cluster, link, directory, expect, skip }) => {
    skip(!cluster.kubectl, "no kubectl was found");
    const args = ["--kubeconfig", link.kubeconfig, "--cache-dir", directory, "get", "--raw", "/livez/ping"];
    expect((await promisify(execFile)(cluster.kubectl, args)).stdout).toBe("ok");
    expect(link.requests.at(-1).path).toBe("/livez/ping");
  });

  test.for(["an open", "a frozen", "an unfinished"])(
    "lets its process exit after it cut %s connection that was just closing",
    async (state, { cluster, expect }) => {
      // One turn of the event loop finds the first connection's end, and then the request that causes the cut.
      const source = `
        import { once } from "node:events";
        import { connect as connectTcp } from "node:net";
        import { setImmediate as nextTurn } from "node:timers/promises";
        import { connect } from "node:tls";
        import { createLink } from "@keelson/control-plane";
        const { access, state } = JSON.parse(process.env.GIVEN);
        const link = await createLink(access);
        const to = { host: "127.0.0.1", port: new URL(link.url).port, ca: access.tls.ca };
        const ask = socket => socket.write("GET / HTTP/1.1\\r\\nHost: link\\r\\n\\r\\n");
        const opened = async () => {
          const socket = connect(to).on("error", () => {});
          link.respondWith(204, { times: 1 });
          ask(socket);
          await once(socket, "data");
          return socket;
        };
        if (state === "a frozen") link.freeze({ newConnections: true });
        const closing = state === "an open" ? await opened() : connectTcp(to).on("error", () => {});
        while (link.connections === 0) await nextTurn();
        link.heal();
        const cutting = await opened();
        await nextTurn();
        link.respondWith(500, { match: () => (link.cut(), true) });
        closing.destroy();
        ask(cutting);
        await new Promise(resolve => cutting.on("close", resolve));
        await link.close();`;
      const env = { GIVEN: JSON.stringify({ access: cluster, state }) };
      const options = { env, timeout: 180_000, killSignal: "SIGKILL" as const };
      const exited = promisify(execFile)(process.execPath, ["--input-type=module", "--eval", source], options);
      await expect(exited).resolves.toEqual({ stdout: "", stderr: "" });
    },
  );

  test("adds no credentials", async ({ linked, path, expect }) => {
    await expect(apiFor({ ...linked, token: "wrong" })("GET", path)).rejects.toMatchObject({ status: 401 });
  });

  test("freezes open connections for good, and serves new ones", async ({ link, linked, api, path, expect }) => {
    const frozen = await watch(linked, `${path}?watch=1&resourceVersion=0`);
    link.freeze();
    const fresh = await watch(linked, `${path}?watch=1&resourceVersion=0`);
    await api("POST", path, named("a"));
    link.heal();
    await api("POST", path, named("b"));

    await expect.poll(fresh.names).toEqual(["a", "b"]);
    expect(frozen).toMatchObject({ chunks: [], closed: false, error: undefined });
    expect(link.requests.map(({ watch }) => watch)).toEqual([true, true]);
  });

  test("delivers nothing that is sent on a frozen connection", async ({ link, through, api, path, expect }) => {
    await through("GET", path);
    link.freeze();
    const lost = through("POST", path, named("lost")).catch(error => error);
    await through("POST", path, named("marker"));

    expect((await api("GET", path)).items.map(item => item.metadata.name)).toEqual(["marker"]);
    link.cut();
    expect(await lost).toMatchObject({ code: expect.stringMatching(reset) });
  });

  test("freezes new connections until healed", async ({ link, through, path, expect }) => {
    link.freeze({ newConnections: true });
    let settled = false;
    through("GET", "/version")
      .catch(() => {})
      .finally(() => (settled = true));
    await expect.poll(() => link.connections).toBe(1);
    link.heal();
    await through("GET", path);

    expect(settled).toBe(false);
    expect(link.requests).toMatchObject([{ path }]);
  });

  test("cuts open connections, and new ones in an outage", async ({ link, linked, through, path, expect }) => {
    const stream = await watch(linked, `${path}?watch=1&resourceVersion=0`);
    link.cut();
    await expect.poll(() => stream.error).toMatchObject({ code: "ECONNRESET" });
    await through("GET", path);

    link.cut({ newConnections: true });
    for (let i = 0; i < 3; i++)
      await expect(through("GET", path)).rejects.toMatchObject({ code: expect.stringMatching(reset) });
    link.heal();
    expect((await through("GET", path)).items).toEqual([]);
  });

  test("delays a reply by at least the time given", async ({ link, through, path, expect }) => {
    link.delay(200);
    const before = performance.now();
    await through("GET", path);
    expect(performance.now() - before).toBeGreaterThanOrEqual(200);
  });

  test("holds a matching stream, then releases it in order", async ({ link, linked, through, path, expect }) => {
    const held = await watch(linked, `${path}?watch=1&resourceVersion=0&held`);
    const free = await watch(linked, `${path}?watch=1&resourceVersion=0`);
    link.delay(3_600_000, { match: ({ query }) => query.has("held") });
    for (const name of ["c", "a", "b"]) await through("POST", path, named(name));
    await expect.poll(free.names).toEqual(["c", "a", "b"]);
    expect(held.chunks).toEqual([]);

    link.heal();
    await expect.poll(held.names).toEqual(["c", "a", "b"]);
  });

  test("answers with chosen statuses in turn, without asking the server", async ({ link, through, path, expect }) => {
    const match = ({ method }) => method === "POST";
    link.respondWith(429, { match, times: 2 });
    link.respondWith(503, { match });
    for (const [code, reason] of [
      [429, "TooManyRequests"],
      [429, "TooManyRequests"],
      [503, "ServiceUnavailable"],
      [503, "ServiceUnavailable"],
    ]) {
      await expect(through("POST", path, named("a"))).rejects.toMatchObject({ status: code, data: { code, reason } });
    }
    expect((await through("GET", path)).items).toEqual([]);
    link.heal();
    await through("POST", path, named("a"));
  });

  test("answers with chosen headers and body", async ({ cluster, link, expect }) => {
    link.respondWith(429, { headers: { "Retry-After": "7" }, body: '"später"' });
    const [response] = await once(request(link.url, { ca: cluster.tls.ca, agent: false }).end(), "response");
    expect([response.statusCode, response.headers["retry-after"], await json(response)]).toEqual([429, "7", "später"]);
  });

  test("drops one reply after the server has committed", async ({ link, through, path, expect }) => {
    link.dropReply();
    await expect(through("POST", path, named("a"))).rejects.toMatchObject({ code: "ECONNRESET" });
    await expect(through("POST", path, named("a"))).rejects.toMatchObject({ status: 409 });
    expect(link.requests.map(({ status }) => status)).toEqual([201, 409]);
  });

  test("fragments bodies without changing them", async ({ link, linked, api, path, expect }) => {
    link.fragment(3);
    const stream = await watch(linked, `${path}?watch=1&resourceVersion=0`);
    await api("POST", path, named("a", { text: "🚢é🚢" }));

    await expect.poll(stream.events).toMatchObject([{ object: { data: { text: "🚢é🚢" } } }]);
    expect(Math.max(...stream.chunks.map(chunk => chunk.length))).toBe(3);
  });

  test("relays large bodies whole", async ({ through, path, expect }) => {
    const text = "0123456789".repeat(90_000);
    expect((await through("POST", path, named("a", { text }))).data.text === text).toBe(true);
  });

  test("keeps only the latest requests, and can forget them", async ({ cluster, expect }) => {
    const link = await createLink(cluster, { maxRequests: 2 });
    for (const path of ["/version", "/api", "/apis"]) await apiFor({ ...cluster, url: link.url })("GET", path);
    expect(link.requests.map(({ path }) => path)).toEqual(["/api", "/apis"]);
    link.clearRequests();
    expect(link.requests).toEqual([]);
    await link.close();
  });

  test("outlives clients that talk nonsense or vanish", async ({ link, linked, through, path, expect }) => {
    for (const leave of [socket => socket.end("not TLS\r\n\r\n"), socket => socket.resetAndDestroy()]) {
      const socket = connect(Number(new URL(link.url).port), "127.0.0.1", () => leave(socket));
      await new Promise(resolve => socket.resume().on("error", resolve).on("close", resolve));
    }
    (await watch(linked, `${path}?watch=1&resourceVersion=0`)).close();
    expect((await through("GET", path)).items).toEqual([]);
  });

  test("ties each stream to the server's: neither outlives the other", async ({ cluster, expect, onTestFinished }) => {
    const streams = new Set();
    const server = createServer(cluster.tls, (_, response) => {
      streams.add(response.on("close", () => streams.delete(response)));
      response.write("{}\n");
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    const link = await createLink({ ...cluster, url: `https://127.0.0.1:${server.address().port}` });
    onTestFinished(() => link.close());
    const open = () => watch({ ...cluster, url: link.url }, "/?watch=1");

    for (const end of [stream => stream.close(), () => link.freeze(), () => link.cut()]) {
      end(await open());
      await expect.poll(() => streams.size).toBe(0);
    }

    const stream = await open();
    server.close().closeAllConnections();
    await expect.poll(() => stream.error).toMatchObject({ code: "ECONNRESET" });
    expect(stream.events()).toEqual([{}]);
    await expect(open()).rejects.toMatchObject({ code: "ECONNRESET" });
  });

  test("closes with streams open, and removes its kubeconfig", async ({ link, linked, path, expect }) => {
    const stream = await watch(linked, `${path}?watch=1&resourceVersion=0`);
    link.freeze();
    await link.close();
    await expect.poll(() => stream.closed).toBe(true);
    expect(existsSync(link.kubeconfig)).toBe(false);
  });

  test("refuses faults that make no sense", ({ link, expect }) => {
    expect(() => link.fragment(0)).toThrow("bytes must be a whole number of at least 1; received 0");
    expect(() => link.delay(NaN)).toThrow("ms must be at least 0; received NaN");
    expect(() => link.dropReply({ times: 1.5 })).toThrow("times must be a whole number of at least 1; received 1.5");
    expect(() => link.respondWith(42)).toThrow("status must be a whole number from 200 to 599; received 42");
    expect(() => link.respondWith(500, { headers: { a: "b\nc" } })).toThrow("Invalid character");
  });
});
