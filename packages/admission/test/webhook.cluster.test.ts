import { once } from "node:events";
import { request as httpsRequest } from "node:https";
import { connect, createServer } from "node:net";
import { pipeline } from "node:stream";
import { text } from "node:stream/consumers";
import { Admission, containers, WebhookServer } from "@keelson/admission";
import { vi } from "vitest";
import { defineKind, test as base, patience } from "../../../tools/test-support/src/index.js";
import { base64, named, never, recorder } from "./support.js";

const isProbe = request => request.name === "probe";
const probeAnswer = named(() => Promise.reject(new Error("reached")));
const pod = metadata => ({ metadata, spec: { containers: [{ name: "app", image: "app" }] } });

const test = base.extend({
  /** Starts a server that refuses the probe and gives every other request to the handlers. */
  async replica({ cluster }, use) {
    const servers = [];
    await use(async ({ mutations = [], validations = [], shorten, ...options }) => {
      const admission = new Admission({
        mutations: request => (isProbe(request) ? probeAnswer : mutations),
        validations: request => (isProbe(request) ? probeAnswer : validations),
        ...options,
      });
      if (shorten) {
        // A real deadline leaves the answer a second to arrive, which a busy machine can miss.
        const review = admission.review.bind(admission);
        admission.review = (phase, body, { timeoutMs }) => review(phase, body, { timeoutMs: shorten(timeoutMs) });
      }
      const server = new WebhookServer({ admission, path: "p", tls: cluster.tls });
      servers.push(server);
      return { server, port: await server.listen(0, "127.0.0.1") };
    });
    await Promise.all(servers.map(server => server.close({ lingerMs: 0, drainMs: 0 })));
  },

  /** Sends the namespace's writes to a port, and resolves once they arrive. */
  async register({ cluster, api, namespace }, use) {
    const made = [];
    await use(async (phase, port, reached) => {
      const path = `/apis/admissionregistration.k8s.io/v1/${phase.slice(0, -1)}ingwebhookconfigurations`;
      const webhook = {
        name: "test.example.com",
        clientConfig: { url: `https://127.0.0.1:${port}/${phase}/p`, caBundle: base64(cluster.tls.ca) },
        rules: [{ operations: ["*"], apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"], scope: "Namespaced" }],
        namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": namespace } },
        admissionReviewVersions: ["v1"],
        sideEffects: "None",
        timeoutSeconds: 30,
      };
      await api("POST", path, { metadata: { name: namespace }, webhooks: [webhook] });
      made.push(`${path}/${namespace}`);
      const probe = () =>
        api("POST", `/api/v1/namespaces/${namespace}/configmaps?dryRun=All`, { metadata: { name: "probe" } });
      await vi.waitUntil(
        () =>
          probe()
            .catch(() => {})
            .then(reached),
        patience,
      );
    });
    for (const path of made) await api("DELETE", path);
  },

  async webhook({ replica, register }, use) {
    await use(async options => {
      const phase = options.mutations ? "mutate" : "validate";
      let reached = false;
      const { port } = await replica({ ...options, beforeHook: () => (reached = true) });
      await register(phase, port, () => reached);
    });
  },
});

test.concurrent(
  "creates, dry runs, updates, ephemeral containers and deletes",
  async ({ api, namespace, webhook, expect }) => {
    const seen = [];
    const run = request => {
      const { operation, subResource = "" } = request.Request;
      seen.push([operation, subResource, request.Raw.metadata.name, request.IsDryRun, Boolean(request.OldResource)]);
      request.SetLabel("example.com/last", operation);
      for (const container of containers(request)) container.workingDir = "/app";
    };
    await webhook({ mutations: [{ name: "defaults", annotation: "example.com/defaults", run }] });
    const pods = `/api/v1/namespaces/${namespace}/pods`;

    expect((await api("POST", `${pods}?dryRun=All`, pod({ name: "dry" }))).spec.containers[0].workingDir).toBe("/app");
    const { metadata } = await api("POST", pods, pod({ generateName: "web-" }));
    expect(metadata).toMatchObject({
      labels: { "example.com/last": "CREATE" },
      annotations: { "example.com/defaults": "succeeded" },
    });
    const { name } = metadata;
    const updated = await api("PATCH", `${pods}/${name}`, { metadata: { labels: { a: "b" } } });
    expect(updated.metadata.labels).toEqual({ a: "b", "example.com/last": "UPDATE" });
    const debugged = await api("PATCH", `${pods}/${name}/ephemeralcontainers`, {
      spec: { ephemeralContainers: [{ name: "debug", image: "debug" }] },
    });
    expect(debugged.spec.ephemeralContainers[0].workingDir).toBe("/app");
    await api("DELETE", `${pods}/${name}`);

    expect((await api("GET", pods)).items).toEqual([]);
    // The API server presents a graceful deletion twice.
    expect(seen.slice(0, 5)).toEqual([
      ["CREATE", "", "dry", true, false],
      ["CREATE", "", undefined, false, false],
      ["UPDATE", "", name, false, true],
      ["UPDATE", "ephemeralcontainers", name, false, true],
      ["DELETE", "", name, false, true],
    ]);
  },
);

test.concurrent("pods/exec and scale can be guarded", async ({ api, namespace, webhook, expect }) => {
  const run = ({ Request, Raw, Approve, Deny }) =>
    Request.subResource ? Deny(`${Request.operation} ${Raw.kind} ${Raw.command ?? Raw.spec.replicas}`) : Approve();
  await webhook({ validations: named(run) });
  const core = `/api/v1/namespaces/${namespace}`;
  await api("POST", `${core}/pods`, pod({ name: "web" }));
  await expect(api("POST", `${core}/pods/web/exec?command=sh&stdout=true`)).rejects.toThrow(
    "CONNECT PodExecOptions sh",
  );
  const spec = { replicas: 0, template: pod({ labels: { a: "b" } }) };
  await api("POST", `${core}/replicationcontrollers`, { metadata: { name: "web" }, spec });
  await expect(api("PATCH", `${core}/replicationcontrollers/web/scale`, { spec: { replicas: 9 } })).rejects.toThrow(
    /403 .*UPDATE Scale 9/,
  );
});

test.concurrent(
  "a Secret keeps what no handler touched, and stays out of the log",
  async ({ api, namespace, webhook, expect }) => {
    const { lines, logger } = recorder();
    const run = request =>
      request.Merge({ data: { added: `${request.Raw.data.text ?? "none"}!` }, stringData: { more: "ZQ-más" } });
    await webhook({ mutations: named(run), logger });
    const secrets = `/api/v1/namespaces/${namespace}/secrets`;
    const data = { binary: base64(Buffer.from([0xff, 0, 0x80])), accents: base64("ZQ-pässwörd"), empty: "" };

    const full = await api("POST", secrets, { metadata: { name: "full" }, data, stringData: { text: "ZQ-text" } });
    expect(full.data).toEqual({ ...data, text: base64("ZQ-text"), added: base64("ZQ-text!"), more: base64("ZQ-más") });
    const empty = await api("POST", secrets, { metadata: { name: "empty" } });
    expect(empty.data).toEqual({ added: base64("none!"), more: base64("ZQ-más") });

    const patches = lines.filter(({ res }) => res?.patch).map(({ res }) => atob(res.patch));
    expect(patches).toHaveLength(2);
    expect(JSON.stringify([lines, patches])).not.toMatch(/ZQ-|WlEt/);
  },
);

test.concurrent(
  "unknown fields, odd keys and large integers come through",
  async ({ cluster, namespace, webhook, expect }) => {
    const { apiVersion, kind, plural } = await defineKind(cluster);
    const run = ({ Raw: { spec } }) => {
      spec.list = [...spec.list.slice(1), { n: null }];
      spec.copy = structuredClone(spec.odd);
      for (const key of Object.keys(spec.odd)) if (key !== "keep") spec.odd[key] = 0;
    };
    await webhook({ mutations: named(run) });
    const odd = '{"":1,"__proto__":2,"a/b":3,"keep":-9223372036854775807,"~0":4}';
    const list = '[{"n":9007199254740992},{"n":9007199254740993},{"n":9223372036854775807}]';
    const headers = { authorization: `Bearer ${cluster.token}`, "content-type": "application/json" };
    const url = `${cluster.url}/apis/${apiVersion}/namespaces/${namespace}/${plural}`;
    const outgoing = httpsRequest(url, { method: "POST", ca: cluster.tls.ca, headers });
    outgoing.end(
      `{"apiVersion":"${apiVersion}","kind":"${kind}","metadata":{"name":"w"},"spec":{"list":${list},"odd":${odd}}}`,
    );
    expect(await text((await once(outgoing, "response"))[0])).toContain(
      `"spec":{"copy":${odd},"list":[{"n":9007199254740993},{"n":9223372036854775807},{"n":null}],` +
        '"odd":{"":0,"__proto__":0,"a/b":0,"keep":-9223372036854775807,"~0":0}}',
    );
  },
);

test.concurrent(
  "a hung validation is denied by name, on a deadline that the API server gave",
  async ({ api, namespace, webhook, expect }) => {
    let signal;
    const shorten = vi.fn(() => 100);
    await webhook({
      validations: [{ name: "slow-policy", run: (_, context) => ((signal = context.signal), never()) }],
      shorten,
    });
    await expect(api("POST", `/api/v1/namespaces/${namespace}/pods`, pod({ name: "web" }))).rejects.toThrow(
      /denied the request: .*slow-policy timed out/,
    );
    expect(signal.aborted).toBe(true);
    expect(shorten.mock.lastCall).toEqual([expect.toSatisfy(ms => ms > 10_000 && ms <= 30_000)]);
  },
);

test.concurrent(
  "a hung mutation under onError audit admits the object",
  async ({ api, namespace, webhook, expect }) => {
    const mutations = named(never, request => request.SetLabel("a", "b"));
    await webhook({ mutations, onError: "audit", shorten: () => 100 });
    const created = await api("POST", `/api/v1/namespaces/${namespace}/pods`, pod({ name: "web" }));
    expect(created.metadata.labels).toEqual({ a: "b" });
  },
);

test.concurrent("mode warn reaches the user, line breaks and all", async ({ cluster, namespace, webhook, expect }) => {
  await webhook({ validations: [{ name: "owner", mode: "warn", run: request => request.Deny("add\na label") }] });
  const headers = { authorization: `Bearer ${cluster.token}`, "content-type": "application/json" };
  const outgoing = httpsRequest(`${cluster.url}/api/v1/namespaces/${namespace}/pods`, {
    method: "POST",
    ca: cluster.tls.ca,
    headers,
  });
  const [response] = await once(outgoing.end(JSON.stringify(pod({ name: "web" }))), "response");
  expect(response.resume().statusCode).toBe(201);
  expect(response.headers.warning).toBe('299 - "owner would deny this: add a label"');
});

test("objects that the server writes six times as long are reviewed", async ({ api, namespace, webhook, expect }) => {
  const seen = [];
  const length = map => Object.values(map?.data ?? {}).join("").length;
  await webhook({ mutations: named(({ Raw, OldResource }) => void seen.push([length(OldResource), length(Raw)])) });
  const maps = `/api/v1/namespaces/${namespace}/configmaps`;
  await api("POST", maps, { metadata: { name: "angles" }, data: { a: "<".repeat(1_040_000) } });
  const { metadata } = await api("PATCH", `${maps}/angles`, { metadata: { labels: { tier: "web" } } });
  expect(metadata.labels).toEqual({ tier: "web" });
  // The server refuses this only after the mutations, one of which might have made it fit.
  await expect(api("PATCH", `${maps}/angles`, { data: { b: "<".repeat(3_100_000) } })).rejects.toThrow("Too long");
  expect(seen).toEqual(
    expect.arrayContaining([
      [0, 1_040_000],
      [1_040_000, 1_040_000],
      [1_040_000, 4_140_000],
    ]),
  );
});

test("a rolling restart under steady creates fails none", async ({ api, namespace, replica, register, expect }) => {
  let reached = false;
  const start = (generation: number) =>
    replica({
      mutations: named(request => request.SetLabel("by", String(generation))),
      beforeHook: () => (reached = true),
    });
  let current = await start(0);
  // As a Service does, it routes each new connection, and leaves an open one with its replica.
  const service = createServer({ allowHalfOpen: true }, socket =>
    pipeline(socket, connect({ host: "127.0.0.1", port: current.port, allowHalfOpen: true }), socket, () => {}),
  );
  await once(service.listen(0, "127.0.0.1"), "listening");
  await register("mutate", service.address().port, () => reached);

  const servedBy = [];
  const failures = [];
  let running = true;
  const writers = Array.from({ length: 4 }, async () => {
    while (running) {
      await api("POST", `/api/v1/namespaces/${namespace}/configmaps?dryRun=All`, {
        metadata: { generateName: "c-" },
      }).then(
        ({ metadata }) => servedBy.push(metadata.labels.by),
        error => failures.push(error.message),
      );
    }
  });
  const progress = (count: number) => expect.poll(() => servedBy.length).toBeGreaterThan(count);
  try {
    for (const generation of [1, 2]) {
      await progress(servedBy.length + 10);
      const next = await start(generation);
      // The test ends the linger itself, so that a slow machine cannot run out of it.
      const timers = vi.spyOn(globalThis, "setTimeout");
      const closed = current.server.close({ lingerMs: 3_600_000 });
      const [[endLinger], { value: timer }] = [timers.mock.calls[0], timers.mock.results[0]];
      timers.mockRestore();
      // Endpoints lag: new connections still reach the replica that is shutting down.
      await progress(servedBy.length + 4);
      current = next;
      await progress(servedBy.length + 8);
      clearTimeout(timer);
      endLinger();
      await closed;
    }
    await progress(servedBy.length + 10);
  } finally {
    running = false;
    await Promise.all(writers);
    service.close();
  }
  expect(failures).toEqual([]);
  expect([...new Set(servedBy)]).toEqual(["0", "1", "2"]);
});
