import { spawnSync } from "node:child_process";
import { PermanentError } from "@keelson/controller";
import { a } from "@keelson/client";
import { describe } from "vitest";
import { spawnModule, test } from "../../../tools/test-support/src/index.js";
import { capability, define, request, run } from "./support.js";

const source = body => `
  import { a, Capability, Log, Module } from "keelson";
  const rules = new Capability({ name: "rules", namespaces: [process.env.KEELSON_NAMESPACE] });
  const { When, OnSchedule } = rules;
  const soon = { every: 10, unit: "seconds" };
  ${body}
  new Module({ keelson: { uuid: "careless", onError: "reject" } }, [rules]);`;

async function start({ cluster, namespace, onTestFinished }, body, env = {}, through = []) {
  const variables = { KEELSON_NAMESPACE: namespace, PEPR_MODE: "dev", ...env };
  const module = await spawnModule({ cluster, onTestFinished }, source(body), variables, {}, through);
  await module.ready();
  return {
    ...module,
    said: start => module.lines.filter(({ msg }) => msg?.startsWith(start)),
    metric: async series =>
      Number((await module.fetch("/metrics")).text.split(`\nkeelson_${series} `)[1]?.split("\n")[0]),
    async review(kind, name, overrides = {}) {
      const review = request({ name, namespace }, { kind: { group: "", version: "v1", kind }, ...overrides });
      return JSON.parse((await module.fetch("/validate/path", { request: review })).text).response;
    },
  };
}

/** Each makes something that breaks careless reporting. Their source is run in a module's process too. */
const oddities = {
  frozen: () => Object.freeze(new Error("odd")),
  "frozen-inside": () => Object.assign(new Error("odd"), { inner: Object.freeze(new Error("inner")) }),
  "circular-errors": () => {
    const error = new AggregateError([], "odd");
    error.errors.push(error);
    return error;
  },
  "field-throws": () => Object.defineProperty(new Error("odd"), "field", { enumerable: true, get: () => null.x }),
  "message-throws": () => Object.defineProperty(new Error(), "message", { get: () => null.x }),
  "symbol-message": () => Object.assign(new Error(), { message: Symbol("odd") }),
  "no-prototype": () => Object.create(null),
  revoked: () => {
    const { proxy, revoke } = Proxy.revocable({}, {});
    revoke();
    return proxy;
  },
  symbol: () => Symbol("odd"),
  nothing: () => undefined,
};
const names = Object.keys(oddities);
const rejected = "A promise was rejected, and nothing awaited it";
const password = { password: btoa("hunter2-hunter2") };

describe.concurrent("a careless handler", () => {
  test("leaves rejections and runs that never end, which are named and counted", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    const body = `
      const forget = async what => { await null; throw new Error(what); };
      let release;
      const gate = new Promise(resolve => (release = resolve));
      When(a.Pod).IsCreated().Alias("pods").Validate(pod => (forget("pod"), release(), pod.Approve()));
      When(a.Secret).IsCreated().Alias("secrets").Validate(it => (forget(it.Raw.data.password), it.Approve()));
      When(a.ConfigMap).IsCreated().Alias("maps").Reconcile(() => (forget("map"), gate));
      OnSchedule({ name: "job", ...soon, completions: 1, run: () => (forget("job"), gate) });`;
    const module = await start({ cluster, namespace, onTestFinished }, body, { KEELSON_LONG_RUN_MS: "400" });
    await module.review("Secret", "a", { fields: { data: password } });
    await module.review("Secret", "a", { fields: { data: password }, dryRun: true });
    await api("POST", `/api/v1/namespaces/${namespace}/configmaps`, { metadata: { name: "slow" } });

    await expect.poll(() => module.said("A run of the schedule job has not returned")).not.toEqual([]);
    const warnings = module.said("A run of maps has not returned");
    expect(warnings[0]).toMatchObject({ level: 40, binding: "maps", kind: "ConfigMap", namespace, name: "slow" });
    const ages = warnings.map(({ durationMs }) => durationMs);
    expect(ages.filter((ms, index) => ms < (index === 0 ? 400 : 2 * ages[index - 1]))).toEqual([]);
    const oldest = () =>
      Promise.all(
        ['binding="maps",action="reconcile"', 'binding="job",action="schedule"'].map(labels =>
          module.metric(`oldest_run_seconds{${labels}}`),
        ),
      );
    expect(Math.min(...(await oldest()))).toBeGreaterThanOrEqual(0.4);

    expect((await module.review("Pod", "a")).allowed).toBe(true);
    await expect.poll(oldest).toEqual([0, 0]);
    await expect.poll(() => module.said(rejected).length).toBe(5);
    expect(module.said(rejected).map(({ binding, err }) => [binding, err.message])).toEqual(
      expect.arrayContaining([
        ["secrets", expect.any(String)],
        [undefined, expect.any(String)],
        ["maps", "map"],
        ["job", "job"],
        ["pods", "pod"],
      ]),
    );
    for (const binding of ["secrets", "", "maps", "job", "pods"]) {
      expect(await module.metric(`unhandled_rejections_total{binding="${binding}"}`)).toBe(1);
    }
    expect(JSON.stringify(module.lines)).not.toContain("hunter2");
  });

  test("never returns after its timeout, which its object shows", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    await start(
      { cluster, namespace, onTestFinished },
      `When(a.ConfigMap).IsCreated().Reconcile(() => new Promise(() => {}), { timeoutMs: 100 });`,
    );
    await api("POST", `/api/v1/namespaces/${namespace}/configmaps`, { metadata: { name: "a" } });
    const events = async () => (await api("GET", `/api/v1/namespaces/${namespace}/events`)).items;
    await expect.poll(events).toMatchObject([{ reason: "ReconcileFailed", message: expect.stringContaining("100") }]);
  });

  test("is a schedule with private members, and runs", async ({ cluster, namespace, onTestFinished, expect }) => {
    const body = `OnSchedule(new (class {
      #name = "own"; every = 10; unit = "seconds"; startTime = new Date(Date.now() - 9000);
      get name() { return this.#name; }
      run() { Log.info({ own: this.#name }, "ran"); }
    })());`;
    const module = await start({ cluster, namespace, onTestFinished }, body);
    expect(await module.logged("ran")).toMatchObject({ own: "own" });
  });

  test("throws anything, and each is reported", async ({ cluster, namespace, api, onTestFinished, expect }) => {
    const body = `
      const oddities = { ${names.map(name => `"${name}": ${oddities[name]}`)} };
      const fail = ({ metadata }) => { throw oddities[metadata.name](); };
      const backoff = { firstMs: 600_000 };
      When(a.ConfigMap).IsCreated().Validate(it => fail(it.Raw)).Reconcile(fail, { backoff });
      When(a.Secret).IsCreated().Validate(it => fail(it.Raw)).Reconcile(fail, { backoff });
      When(a.Pod).IsCreated().Validate(it => ((async () => fail(it.Raw))(), it.Approve()));`;
    const module = await start({ cluster, namespace, onTestFinished }, body);
    for (const name of names) {
      for (const kind of ["ConfigMap", "Secret"]) {
        await api("POST", `/api/v1/namespaces/${namespace}/${kind.toLowerCase()}s`, { metadata: { name } });
        expect(await module.review(kind, name), name).toMatchObject({
          allowed: false,
          status: { message: expect.stringContaining("Action failed") },
        });
      }
      expect((await module.review("Pod", name)).allowed).toBe(true);
    }
    const counts = () =>
      ["Handler failed", "A handler failed, and will be", rejected].map(it => module.said(it).length);
    await expect.poll(counts).toEqual([2 * names.length, 2 * names.length, names.length]);
    for (const { err } of module.said("A handler failed").filter(({ name }) => /frozen|circular|field/.test(name))) {
      expect(err).toMatchObject({ message: "odd", stack: expect.stringContaining("module.mjs") });
    }
  });

  test("throws a frozen PermanentError at a logger of its own, and is neither retried nor unmasked", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    const rules = capability({ namespaces: [namespace] });
    const fail = ({ data }) => Promise.reject(Object.freeze(new PermanentError(`bad ${data.password}`)));
    for (const kind of [a.ConfigMap, a.Secret]) rules.When(kind).IsCreated().Reconcile(fail);
    const { lines } = await run({ cluster, namespace, onTestFinished }, define(rules));
    await api("POST", `/api/v1/namespaces/${namespace}/secrets`, { metadata: { name: "a" }, data: password });
    await api("POST", `/api/v1/namespaces/${namespace}/configmaps`, {
      metadata: { name: "a" },
      data: { password: "x" },
    });
    const failures = () => lines.filter(({ msg }) => msg === "A handler failed, and will not be retried");
    await expect.poll(() => failures().map(({ err }) => err.message.slice(0, 4))).toEqual(["bad ", "bad "]);
    expect(JSON.stringify(lines)).not.toContain(password.password);
  });
});

/** Shows a process the files of a cgroup with this limit, in a mount namespace of its own. Nothing enforces it. */
const limitedTo = mebibytes => [
  ...["unshare", "--map-root-user", "--mount", "sh", "-ec"],
  `PATH=/usr/bin:/bin; mount -t tmpfs none /sys/fs/cgroup; (
    cd /sys/fs/cgroup; own=./$(sed -n 's/^0:://p' /proc/self/cgroup); mkdir -p memory "$own"
    for file in memory/memory.limit_in_bytes memory/memory.soft_limit_in_bytes "$own/memory.max" "$own/memory.high"
    do echo ${mebibytes * 2 ** 20} >"$file"; done
  ); exec "$@"`,
  "sh",
];
const [unshare, ...trial] = [...limitedTo(1), "true"];
const canLimit = spawnSync(unshare, trial).status === 0;

describe.concurrent("memory", () => {
  const low = "Memory is running out";
  const hoarding = make => `
    const kept = [];
    When(a.ConfigMap).IsCreated().Watch(map => Log.info("saw " + map.metadata.name));
    When(a.Pod).IsCreated().Validate(pod => (kept.push(${make}), pod.Approve()));`;

  test.runIf(canLimit || process.env.CI)(
    "the heap is about half of the container",
    async ({ cluster, namespace, onTestFinished, expect }) => {
      const module = await start({ cluster, namespace, onTestFinished }, "", {}, limitedTo(1024));
      expect(await module.metric('memory_limit_bytes{of="container"}')).toBe(2 ** 30);
      expect((await module.metric('memory_limit_bytes{of="heap"}')) / 2 ** 30).toBeCloseTo(0.5, 1);
      expect(module.lines.filter(({ msg }) => /memory/i.test(msg))).toEqual([]);
    },
  );

  test.runIf(canLimit || process.env.CI)(
    "a container that fills is warned of, with its caches",
    async ({ cluster, namespace, api, onTestFinished, expect }) => {
      const body = hoarding("Buffer.alloc(190 * 2 ** 20, 1)");
      const module = await start({ cluster, namespace, onTestFinished }, body, {}, limitedTo(256));
      expect(module.said("The heap may grow past")[0].msg).toContain("--max-old-space-size=128");
      await api("POST", `/api/v1/namespaces/${namespace}/configmaps`, { metadata: { name: "a" } });
      await module.logged("saw a");
      expect(module.said(low)).toEqual([]);
      await module.review("Pod", "a");
      const caches = [{ watch: `ConfigMap in ${namespace}`, objects: 1 }];
      await expect.poll(() => module.said(low)).toMatchObject([{ level: 40, of: "container", caches }]);
    },
  );

  test("a heap that fills is warned of before it ends the process", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const body = hoarding("...Array.from({ length: 100 }, () => new Array(2 ** 17).fill(0.5))");
    const env = { NODE_OPTIONS: "--max-old-space-size=140" };
    const module = await start({ cluster, namespace, onTestFinished }, body, env);
    expect(module.said(low)).toEqual([]);
    await module.review("Pod", "a");
    await expect.poll(() => module.said(low)).toMatchObject([{ of: "heap", limitBytes: 140 * 2 ** 20 }]);
    expect((await module.fetch("/healthz")).status).toBe(200);
  });
});
