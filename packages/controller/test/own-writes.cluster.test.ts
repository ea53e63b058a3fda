import { kind, silentLogger } from "@keelson/client";
import { PermanentError } from "@keelson/controller";
import { fluentWatch, WatchEvent, WatchPool } from "@keelson/watch";
import { describe } from "vitest";
import { gate, memoryCheckpoints, relist, test, until } from "./rig.js";

/** Lets the backoff of the ConfigMap "a" end, and waits until what was due has been tried. */
async function retry(rig, controller) {
  await rig.clock.advance(60_000);
  const calls = () => controller.pending({ group: "", kind: "ConfigMap", namespace: rig.namespace, name: "a" });
  await until(() => calls().every(({ state }) => state === "backing off"));
}

/** Leaves a change of "a" queued behind its first run, which must be held, and holds back the watch from then on. */
async function startWithQueuedChange(rig, controller, seen) {
  await rig.start(controller);
  await until(() => seen.length);
  await rig.set("a", 2);
  await until(() => controller.stats.depth === 1);
  rig.link.delay(Infinity, { match: ({ watch }) => watch });
}

describe.concurrent("own writes", () => {
  test("an object that is deleted by a selector is still finalized, which is logged", async ({ rig, expect }) => {
    const lines = [];
    const debug = (_fields, line) => line.includes("finalizer '") && lines.push(line);
    const controller = rig.controller({ logger: { ...silentLogger, debug } });
    const finalizer = { name: "example.com/tidy", run: object => object.data.v === "2" };
    controller.reconcile({ ...rig.route("x"), handler() {}, finalizer });
    await rig.start(controller);
    await rig.create("a", { labels: { on: "1" } });
    await until(async () => (await rig.get("a")).metadata.finalizers);
    await rig.quiet(controller);

    rig.link.delay(300, { match: ({ watch }) => watch });
    await rig.client.K8s(kind.ConfigMap).InNamespace(rig.namespace).WithLabel("on", "1").Delete();
    await until(() => lines.length);
    await rig.set("a", 2);
    await expect
      .poll(() => lines)
      .toEqual(
        ["Skipping removal of", "Removing", "Removed"].map(
          what => `${what} finalizer 'example.com/tidy' from '${rig.namespace}/a'`,
        ),
      );
    expect(await rig.get("a")).toBeUndefined();
  });

  test.for(["its status", "the object", "a child"])(
    "a retry sees a write of %s that landed although the server answered 504",
    async (part, { rig, expect }) => {
      const at = { namespace: rig.namespace, name: "a" };
      const { uid } = (await rig.budgets.create("a")).metadata;
      const labels = { sent: "1" };
      const controller = rig.controller();
      const seen = [];
      controller.reconcile({
        ...{ ...rig.budgetRoute("x"), owns: [kind.ConfigMap] },
        async handler(budget, _phase, context) {
          const child = await context.get(kind.ConfigMap, "a");
          if (seen.push(budget.status.currentHealthy || budget.metadata.labels || child?.metadata.labels) > 1) return;
          rig.link.respondWith(504, { match: ({ method }) => method === "PATCH", times: 1 });
          // The link answers without asking the server, so the write takes another way there.
          if (part === "its status") {
            await rig.budgets.patch("a/status", { status: { currentHealthy: 1 } });
            await context.status({ currentHealthy: 1 });
          } else if (part === "the object") {
            await rig.budgets.patch("a", { metadata: { labels } });
            await rig.client.patch(kind.PodDisruptionBudget, at, { metadata: { labels } });
          } else {
            const owner = { apiVersion: "policy/v1", kind: "PodDisruptionBudget", name: "a", uid, controller: true };
            await rig.create("a", { labels, ownerReferences: [owner] });
            await context.apply(kind.ConfigMap, { metadata: { name: "a", labels } });
          }
        },
      });
      rig.link.delay(Infinity, { match: ({ watch }) => watch });
      await rig.start(controller);
      await until(async () => (await rig.clock.advance(500), seen.length === 2));
      expect(seen).toEqual([undefined, part === "its status" ? 1 : labels]);
    },
  );

  test("a run sees a status that landed on a try which the client then repeated", async ({ rig, expect }) => {
    await rig.budgets.create("a");
    const controller = rig.controller();
    const seen = [];
    const isPatch = ({ method }) => method === "PATCH";
    controller.reconcile({
      ...rig.budgetRoute("x"),
      async handler(budget, _phase, context) {
        if (seen.push(budget.status.currentHealthy) > 1) return;
        rig.link.respondWith(500, { match: isPatch, times: 1, headers: { "retry-after": "0" } });
        await rig.budgets.patch("a/status", { status: { currentHealthy: 1, observedGeneration: 1 } });
        await context.status({ currentHealthy: 1 });
        return { requeueAfterMs: 100 };
      },
    });
    rig.link.delay(Infinity, { match: ({ watch }) => watch });
    await rig.start(controller);
    await until(async () => (await rig.clock.advance(500), seen.length === 2));
    expect(rig.link.requests.filter(isPatch).map(({ status }) => status)).toEqual([500, 409]);
    expect(seen).toEqual([0, 1]);
  });

  test("failed writes take turns to be looked up while their kind is down", async ({ rig, expect }) => {
    const warnings = [];
    const logger = { ...silentLogger, warn: (_about, message) => void warnings.push(message) };
    const pool = new WatchPool({ client: rig.client, clock: rig.clock, logger });
    const feed = pool.feed(kind.ConfigMap, rig.scope);
    rig.link.delay(Infinity, { match: ({ watch }) => watch });
    pool.start();
    await feed.synced();
    const names = [..."abcdefghijklmnopqrst"];
    await Promise.all(names.map(name => rig.create(name)));
    let isDown = true;
    rig.link.respondWith(500, { match: ({ watch }) => isDown && !watch });
    for (const name of names) await rig.client.delete(kind.ConfigMap, { namespace: rig.namespace, name }).catch(String);

    const asked = () => rig.link.requests.flatMap(({ query }) => query.get("fieldSelector") ?? []);
    await until(async () => (await rig.clock.advance(20), asked().length >= names.length + 4));
    const repeated = new Set(asked().filter((name, at, all) => all.indexOf(name) < at));
    isDown = false;
    await until(async () => (await rig.clock.advance(100), feed.size === names.length));
    await pool.stop();
    expect(repeated.size).toBe(1);
    expect(warnings).toContain("Could not read an object; the runs that need it wait, and it is tried again");
  });

  test("a look-up ends with its first success, though every other read fails", async ({ rig, expect }) => {
    const pool = new WatchPool({ client: rig.client });
    const feed = pool.feed(kind.ConfigMap, rig.scope);
    pool.start();
    await feed.synced();
    let taken;
    let reads = 0;
    rig.client.onWrite(write => (taken = pool.taken(write)));
    rig.link.respondWith(500, { match: ({ method }) => method === "DELETE" });
    rig.link.respondWith(500, { match: ({ query }) => query.has("fieldSelector") && reads++ % 2 === 0, times: 20 });
    await rig.client.delete(kind.ConfigMap, { namespace: rig.namespace, name: "a" }).catch(String);
    await taken;
    await pool.stop();
    expect(reads).toBe(2);
  });

  test("a parent goes on being handled while its child's conversion webhook is down", async ({ rig, expect }) => {
    await rig.create("a");
    const controller = rig.controller();
    const seen = [];
    controller.reconcile({
      ...{ ...rig.route("x"), owns: [kind.Secret] },
      async handler({ data }, _phase, context) {
        if (seen.push(data.v) > 1) return;
        // A real one would stall the garbage collector that all tests share.
        const message = "conversion webhook for example.com/v1, Kind=Widget failed: EOF";
        const body = JSON.stringify({ kind: "Status", code: 500, message });
        rig.link.respondWith(500, { match: ({ path, watch }) => path.includes("/secrets") && !watch, body });
        await context.apply(kind.Secret, { metadata: { name: "a" } });
      },
    });
    await rig.start(controller);
    await until(() => rig.handled.length);
    await rig.set("a", 2);
    await expect.poll(() => seen).toContain("2");
  });

  test("a stop does not wait for a run that waits for a look-up", async ({ rig, expect }) => {
    await rig.create("a");
    const controller = rig.controller();
    controller.reconcile({
      ...rig.route("x"),
      async handler({ metadata }) {
        rig.link.respondWith(500, { match: ({ watch }) => !watch });
        await rig.client.delete(kind.ConfigMap, metadata);
      },
    });
    await rig.start(controller);
    await until(() => rig.handled.length);
    await until(async () => (await rig.clock.advance(500), controller.stats.running));
    await controller.stop();
    expect(rig.link.requests.filter(({ method }) => method === "DELETE")).toHaveLength(1);
  });

  test.for(["changes", "creates"])(
    "a write that failed is not taken for that of someone who %s the object meanwhile",
    async (how, { rig, expect }) => {
      const controller = rig.controller();
      const secrets = `/api/v1/namespaces/${rig.namespace}/secrets`;
      let runs = 0;
      controller.reconcile({
        ...{ ...rig.route("x"), owns: [kind.Secret] },
        async handler({ metadata: { name, namespace, uid } }, _phase, context) {
          if (++runs > 1) return;
          rig.link.delay(Infinity, { match: ({ watch }) => watch });
          const isChanged = how === "changes";
          const ownerReferences = [{ apiVersion: "v1", kind: "ConfigMap", name, uid, controller: true }];
          if (isChanged) await rig.set(name, 2);
          else await rig.api("POST", secrets, { metadata: { name, ownerReferences } });
          rig.link.respondWith(500, { match: ({ method }) => method === "PATCH" });
          const sent = isChanged
            ? rig.client.patch(kind.ConfigMap, { name, namespace }, { data: { more: "1" } })
            : context.apply(kind.Secret, { metadata: { name } });
          throw new PermanentError(await sent.catch(String));
        },
      });
      await rig.start(controller);
      // A change in the same second as the creation leaves the same stamp.
      await until(() => Date.now() % 1000 < 300);
      await rig.create("a");
      await until(() => rig.handled.length);
      rig.link.heal();
      await expect.poll(() => runs).toBe(2);
    },
  );

  test("a view shows what a deletion by selector has left, however late its watch", async ({ rig, expect }) => {
    await rig.create("gone", { labels: { on: "1" } });
    await rig.create("lingering", { labels: { on: "1" }, finalizers: ["example.com/hold"] });
    const pool = new WatchPool({ client: rig.client });
    const feed = pool.feed(kind.ConfigMap, { ...rig.scope, labels: { on: "1" } });
    const { cache } = feed.view();
    pool.start();
    await feed.synced();
    expect(cache.size).toBe(2);
    rig.link.delay(Infinity, { match: ({ watch }) => watch });
    await rig.client.K8s(kind.ConfigMap).InNamespace(rig.namespace).WithLabel("on", "1").Delete();
    await expect
      .poll(() => cache.list())
      .toMatchObject([{ metadata: { name: "lingering", deletionTimestamp: expect.any(String) } }]);
    expect(cache.size).toBe(1);
    await pool.stop();
  });

  test.for([false, true])(
    "a run that removes the label that asked for it is not repeated, with a wider reader: %s",
    async (wider, { rig, expect }) => {
      const pool = new WatchPool({ client: rig.client });
      if (wider) pool.feed(kind.ConfigMap, rig.scope);
      const controller = rig.controller({ pool });
      const seen = [];
      controller.reconcile({
        ...{ ...rig.route("x"), phases: ["ADDED", "MODIFIED"], scope: { ...rig.scope, labels: { todo: "1" } } },
        async handler({ metadata }) {
          if (seen.push(metadata.labels?.todo) > 1) return;
          await rig.set("a", 2);
          await rig.client.K8s(kind.ConfigMap, metadata).Patch([{ op: "remove", path: "/metadata/labels/todo" }]);
        },
      });
      controller.start();
      pool.start();
      await controller.synced();
      await rig.create("a", { labels: { todo: "1" } });
      await until(() => seen.length);
      await rig.quiet(controller);
      await pool.stop();
      expect(seen).toEqual(["1"]);
    },
  );

  test.for(["a prompt watch", "a late watch", "a late watch and a lost reply"])(
    "a run that takes its object out of the scope and fails is not shown it again, with %s",
    async (pace, { rig, expect }) => {
      const controller = rig.controller();
      const seen = [];
      await rig.create("a", { labels: { todo: "1" } });
      controller.reconcile({
        ...{ ...rig.route("x"), phases: ["ADDED", "MODIFIED"], scope: { ...rig.scope, labels: { todo: "1" } } },
        async handler({ metadata }) {
          if (seen.push(metadata.labels?.todo) > 1) return;
          if (pace.includes("lost")) rig.link.dropReply({ match: ({ method }) => method === "PATCH" });
          await rig.client.patch(kind.ConfigMap, metadata, { metadata: { labels: { todo: null } } }, { retry: false });
          throw new Error("after the label");
        },
      });
      if (pace.includes("late")) rig.link.delay(Infinity, { match: ({ watch }) => watch });
      await rig.start(controller);
      await until(() => rig.handled.length);
      await retry(rig, controller);
      rig.link.heal();
      await rig.quiet(controller);
      expect(seen).toEqual(["1"]);
      expect(rig.handled).toHaveLength(1);
    },
  );

  test.for(["a list before the retry", "a list after the retry", "a restart"])(
    "that run's work is still owed if its object returns, and no watch tells of it because of %s",
    async (how, { rig, expect }) => {
      const checkpoints = memoryCheckpoints();
      const seen = [];
      const route = {
        ...{ ...rig.route("x"), phases: ["ADDED"], resume: true, scope: { ...rig.scope, labels: { todo: "1" } } },
        async handler({ metadata }, phase) {
          if (seen.push(`${phase} ${metadata.labels?.todo} ${metadata.labels?.back}`) > 1) return;
          await rig.client.patch(kind.ConfigMap, metadata, { metadata: { labels: { todo: null } } });
          throw new Error("after the label");
        },
      };
      async function start() {
        const controller = rig.controller({ checkpoints: () => checkpoints });
        controller.reconcile(route);
        await rig.start(controller);
        return controller;
      }
      await rig.create("a", { labels: { todo: "1" } });
      rig.link.delay(Infinity, { match: ({ watch }) => watch });
      const controller = await start();
      await until(() => rig.handled.length);
      if (how !== "a list before the retry") await retry(rig, controller);
      await rig.label("a", { todo: "1", back: "1" });

      if (how === "a restart") {
        await controller.stop();
        rig.link.heal();
        await start();
      } else {
        await controller.watchers[0].fresh({ name: "a", namespace: rig.namespace, timeoutMs: 60_000 });
        await relist(controller.watchers[0]);
        await retry(rig, controller);
      }
      await expect.poll(() => seen).toEqual(["ADDED 1 undefined", "ADDED 1 1"]);
    },
  );

  test.for(["answered", "lost"])(
    "a list tells that a write took an object out of the scope, although a read has found it back, if the reply is %s",
    async (reply, { rig, expect }) => {
      const seen = [];
      const ready = gate();
      const controller = rig.controller();
      controller.reconcile({
        ...{ ...rig.route("x"), scope: { ...rig.scope, labels: { todo: "1" } } },
        when: (before, after) => before.data.v !== after.data.v,
        async handler({ metadata, data }, phase) {
          if (seen.push(`${phase} ${data.v} ${metadata.labels?.done}`) > 1) return;
          await ready;
          if (reply === "lost") rig.link.dropReply({ match: ({ method }) => method === "PATCH" });
          const patch = { metadata: { labels: { todo: null, done: "1" } } };
          await rig.client.patch(kind.ConfigMap, metadata, patch, { retry: false }).catch(String);
        },
      });
      await rig.create("a", { labels: { todo: "1" } });
      await startWithQueuedChange(rig, controller, seen);
      ready.open();
      // The queued change is put off, since its object has left.
      await until(() => rig.handled.length);
      await retry(rig, controller);

      await rig.label("a", { todo: "1" });
      await controller.watchers[0].fresh({ name: "a", namespace: rig.namespace, timeoutMs: 60_000 });
      await relist(controller.watchers[0]);
      await expect.poll(() => seen).toEqual(["ADDED 1 undefined", "DELETED 2 undefined", "ADDED 2 1"]);
    },
  );

  test("a retry sees that the failed run removed the annotation that its filter asks for", async ({ rig, expect }) => {
    const controller = rig.controller();
    const seen = [];
    controller.reconcile({
      ...{ ...rig.route("x"), filterMetadata: ({ annotations }) => Boolean(annotations?.todo) },
      async handler({ metadata, data }) {
        if (seen.push([metadata.annotations?.todo, data.v]) > 1) return;
        await rig.client.patch(kind.ConfigMap, metadata, { metadata: { annotations: null } });
        throw new Error("after the annotation");
      },
    });
    await rig.create("a", { annotations: { todo: "1" } });
    await rig.start(controller);
    await until(() => rig.handled.length);
    await rig.caughtUp(controller);
    await retry(rig, controller);
    expect(seen).toEqual([
      ["1", "1"],
      [undefined, "1"],
    ]);
  });

  test("the cache forgets a run's writes once no run needs them", async ({ rig, expect }) => {
    const pool = new WatchPool({ client: rig.client });
    const feed = pool.feed(kind.PodDisruptionBudget, rig.scope);
    const controller = rig.controller({ pool });
    const [written, ending] = [gate(), gate()];
    controller.reconcile({
      ...rig.budgetRoute("x"),
      handler: (_budget, _phase, { status }) => status({ currentHealthy: 7 }).then(() => (written.open(), ending)),
    });
    await rig.budgets.create("a");
    controller.start();
    pool.start();
    await written;
    await rig.caughtUp(controller);
    const kept = () => feed.writesTo(feed.get("a", rig.namespace)).length;
    expect(kept()).toBe(1);
    ending.open();
    await rig.quiet(controller);
    expect(kept()).toBe(0);
    await pool.stop();
  });

  test.for([undefined, { todo: "1" }])(
    "another's deletion is not taken for a write whose reply is lost, with labels %j",
    async (labels, { rig, expect }) => {
      const controller = rig.controller();
      const seen = [];
      const ready = gate();
      controller.reconcile({
        ...{ ...rig.route("x"), scope: { ...rig.scope, labels } },
        async handler({ metadata, data }, phase) {
          if (seen.push(`${phase} ${data.v}`) > 1) return;
          await ready;
          rig.link.dropReply({ match: ({ method }) => method === "PATCH" });
          await rig.client.patch(kind.ConfigMap, metadata, { data: { mine: "1" } }, { retry: false }).catch(String);
        },
      });
      await rig.create("a", { labels });
      await startWithQueuedChange(rig, controller, seen);
      await rig.remove("a");
      ready.open();
      await until(() => controller.stats.depth + controller.stats.running === 0);
      rig.link.heal();
      await rig.quiet(controller);
      expect(seen).toEqual(["ADDED 1", "MODIFIED 2", "DELETED 2"]);
    },
  );

  test("a failed run's writes do not end its backoff when a list tells of each", async ({ rig, expect }) => {
    const controller = rig.controller();
    const ready = gate();
    let runs = 0;
    controller.reconcile({
      ...rig.route("x"),
      async handler({ metadata }) {
        if (++runs > 1) return;
        await ready;
        for (const step of ["1", "2", "3"])
          await rig.client.patch(kind.ConfigMap, metadata, { metadata: { labels: { step } } });
        throw new Error("after the labels");
      },
    });
    await rig.create("a");
    await rig.start(controller);
    await until(() => runs);
    rig.link.delay(Infinity, { match: ({ watch }) => watch });
    ready.open();
    await until(() => rig.handled.length);
    await relist(controller.watchers[0]);
    const calls = controller.pending({ group: "", kind: "ConfigMap", namespace: rig.namespace, name: "a" });
    expect(calls.map(({ state }) => state)).toEqual(["backing off"]);
    expect(runs).toBe(1);
  });

  test.for(["is followed by another", "loses its reply"])(
    "a list does not undo a second write that takes its object out of the scope and %s",
    async (how, { rig, expect }) => {
      const controller = rig.controller();
      const seen = [];
      const [ready, written, listed] = [gate(), gate(), gate()];
      controller.reconcile({
        ...{ ...rig.route("x"), phases: ["ADDED", "MODIFIED"], scope: { ...rig.scope, labels: { todo: "1" } } },
        async handler({ metadata }) {
          if (seen.push(metadata.labels) > 1) return;
          const label = (labels: object) =>
            rig.client.patch(kind.ConfigMap, metadata, { metadata: { labels } }, { retry: false });
          await ready;
          await label({ step: "1" });
          if (how === "loses its reply") rig.link.dropReply({ match: ({ method }) => method === "PATCH" });
          await label({ todo: null }).catch(String);
          if (how === "is followed by another") await label({ step: "2" });
          written.open();
          await listed;
        },
      });
      await rig.create("a", { labels: { todo: "1" } });
      await startWithQueuedChange(rig, controller, seen);
      ready.open();
      await written;
      await relist(controller.watchers[0]);
      listed.open();
      await until(() => controller.stats.depth + controller.stats.running === 0);
      expect(seen).toEqual([{ todo: "1" }]);
    },
  );

  test.for(["a read", "a list"])(
    "a failed run's work is still owed if its namespace leaves, and %s finds it back",
    async (how, { rig, expect }) => {
      const controller = rig.controller();
      const name = rig.namespace;
      const labelled = (todo: string | null) => ({ metadata: { labels: { todo } } });
      const attempts = [];
      controller.reconcile({
        ...{ ...rig.route("x"), scope: { ...rig.scope, namespaceLabels: { todo: name } } },
        async handler(_object, phase, { attempt }) {
          if (attempts.push(`${phase} ${attempt}`) > 1) return;
          await rig.client.patch(kind.Namespace, { name }, labelled(null));
          throw new Error("after the label");
        },
      });
      await rig.api("PATCH", `/api/v1/namespaces/${name}`, labelled(name));
      await rig.create("a");
      const match = ({ watch, path }) => watch && path.endsWith("namespaces");
      rig.link.delay(Infinity, { match });
      await rig.start(controller);
      await until(() => rig.handled.length);
      await retry(rig, controller);

      await rig.api("PATCH", `/api/v1/namespaces/${name}`, labelled(name));
      const namespaces = controller.watchers.find(watcher => watcher.name.includes("Namespace"))!;
      await namespaces.fresh({ name, timeoutMs: 60_000 });
      if (how === "a list") await relist(namespaces);
      await retry(rig, controller);
      const expected = how === "a list" ? ["ADDED 1", "DELETED 1", "ADDED 1"] : ["ADDED 1", "ADDED 2"];
      expect(rig.outcomes()).toEqual(["x retrying", "x succeeded", ...(how === "a list" ? ["x succeeded"] : [])]);
      expect(attempts).toEqual(expected);
      expect(rig.handled.map(({ phase, attempt }) => `${phase} ${attempt}`)).toEqual(expected);
    },
  );

  test("a run that takes its object out of the scope and is interrupted is not shown it again", async ({
    rig,
    expect,
  }) => {
    const controller = rig.controller();
    const seen = [];
    const written = gate();
    controller.reconcile({
      ...{ ...rig.route("x"), scope: { ...rig.scope, labels: { todo: "1" } } },
      async handler({ metadata }, phase, { signal }) {
        if (seen.push(`${phase} ${metadata.labels?.todo}`) > 1) return;
        await rig.client.patch(kind.ConfigMap, metadata, { metadata: { labels: { todo: null } } });
        written.open();
        await until(() => signal.aborted);
      },
    });
    await rig.create("a", { labels: { todo: "1" } });
    await rig.start(controller);
    await written;
    await controller.pause();
    await until(() => controller.stats.depth === 2);
    controller.activate({ continued: true });
    await rig.quiet(controller);
    expect(seen).toEqual(["ADDED 1", "DELETED 1"]);
  });

  test.for(["a retry", "an interrupted run", "a queued change", "a queued change with a late watch"])(
    "a write that takes its object out of the scope and loses its reply is not undone for %s",
    async (next, { rig, expect }) => {
      const controller = rig.controller();
      const seen = [];
      const [ready, written] = [gate(), gate()];
      controller.reconcile({
        ...{ ...rig.route("x"), phases: ["ADDED", "MODIFIED"], scope: { ...rig.scope, labels: { todo: "1" } } },
        async handler({ metadata }, _phase, { signal }) {
          if (seen.push(metadata.labels?.todo) > 1) return;
          await ready;
          rig.link.dropReply({ match: ({ method }) => method === "PATCH" });
          const patch = { metadata: { labels: { todo: null } } };
          await rig.client.patch(kind.ConfigMap, metadata, patch, { retry: false }).catch(String);
          written.open();
          if (next === "an interrupted run") await until(() => signal.aborted);
          throw new Error("after the label");
        },
      });
      await rig.create("a", { labels: { todo: "1" } });
      await rig.start(controller);
      await until(() => seen.length);
      if (next.includes("queued")) {
        await rig.set("a", 2);
        await until(() => controller.stats.depth === 1);
      }
      if (next.includes("late")) rig.link.delay(Infinity, { match: ({ watch }) => watch });
      if (next === "a retry") rig.link.delay(Infinity, { match: ({ query }) => query.has("fieldSelector") });
      ready.open();
      await written;

      if (!next.includes("late")) await until(() => controller.watchers[0].cache.size === 0);
      if (next === "an interrupted run") {
        await controller.pause();
        controller.activate({ continued: true });
      } else await until(() => rig.handled.length);
      if (next === "a retry") {
        // Its backoff ends before the write has been looked up.
        await rig.clock.advance(60_000);
        await until(() => controller.stats.running === 1);
      } else if (next.includes("late")) await retry(rig, controller);
      rig.link.heal();
      await until(() => controller.stats.depth + controller.stats.running === 0);
      expect(seen).toEqual(["1"]);
    },
  );

  test.for([false, true])(
    "a new leader finds the last one's child, with metadataOnly: %s",
    async (metadataOnly, { rig, expect }) => {
      const controller = rig.controller();
      const seen = [];
      controller.reconcile({
        ...{ ...rig.budgetRoute("x"), owns: [{ kind: kind.ConfigMap, metadataOnly }] },
        handler: async (_budget, _phase, context) => void seen.push(await context.get(kind.ConfigMap, "child")),
      });
      const { metadata } = await rig.budgets.create("a");
      await rig.start(controller, { standby: true });
      rig.link.delay(1000, { match: ({ watch, path }) => watch && path.endsWith("configmaps") });
      const owner = { apiVersion: "policy/v1", kind: "PodDisruptionBudget", name: "a", uid: metadata.uid };
      await rig.create("child", { ownerReferences: [{ ...owner, controller: true }] });
      controller.activate({ takingOver: true });
      await until(() => seen.length);
      expect([seen[0]?.metadata.name, seen[0]?.data]).toEqual(["child", metadataOnly ? undefined : { v: "1" }]);
    },
  );
});

describe.concurrent("what a run leaves running", () => {
  /** The handler fails at once, and writes its status when the test lets it. */
  async function failing(rig, through = "K8s()") {
    const controller = rig.controller();
    const late = { held: gate(), runs: 0, outcome: undefined };
    controller.reconcile({
      ...rig.budgetRoute("x"),
      handler({ metadata }, _phase, context) {
        const status = { currentHealthy: ++late.runs };
        const budgets = rig.client.K8s(kind.PodDisruptionBudget);
        void late.held
          .then(() => (through === "K8s()" ? budgets.PatchStatus({ metadata, status }) : context.status(status)))
          .then(
            () => (late.outcome = "written"),
            ({ name }) => (late.outcome = name),
          );
        throw new Error("always");
      },
    });
    await rig.start(controller);
    await rig.budgets.create("a");
    await until(() => rig.handled.length);
    return { controller, late };
  }

  test.for(["the reply", "the event"])(
    "after a failure ends no backoff, if %s comes late",
    async (last, { rig, expect }) => {
      const { controller, late } = await failing(rig);
      rig.link.delay(300, { match: ({ watch, method }) => (last === "the event" ? watch : method === "PATCH") });
      late.held.open();
      await until(() => late.outcome);
      await rig.quiet(controller, { depth: 1 });
      expect(late).toMatchObject({ outcome: "written", runs: 1 });
    },
  );

  test.for(["K8s()", "the context"])(
    "after a failure is refused once the controller has paused, through %s",
    async (through, { rig, expect }) => {
      const { controller, late } = await failing(rig, through);
      await controller.pause();
      late.held.open();
      expect(await until(() => late.outcome)).toBe("AbortError");
    },
  );

  test("in onError writes no status once the controller has paused", async ({ rig, expect }) => {
    const controller = rig.controller();
    const [called, held] = [gate(), gate()];
    controller.reconcile({
      ...rig.budgetRoute("x"),
      handler: () => Promise.reject(new PermanentError("never")),
      onError: () => (called.open(), held.then(() => ({ currentHealthy: 7 }))),
    });
    await rig.start(controller);
    await rig.budgets.create("a");
    await called;
    await controller.pause();
    held.open();
    const healthy = async () => (await rig.budgets.get("a")).status.currentHealthy;
    await until(async () => rig.logs.some(line => line.startsWith("onError failed")) || (await healthy()));
    expect(await healthy()).toBe(0);
  });

  test("is no part of the run if it is a watch", async ({ rig, expect }) => {
    const controller = rig.controller();
    const outcomes = [];
    let watcher;
    async function write() {
      await rig.client.K8s(kind.Secret).Apply({ metadata: { name: "s", namespace: rig.namespace } });
      outcomes.push("written");
    }
    controller.reconcile({
      ...{ ...rig.budgetRoute("x"), timeoutMs: 1000 },
      async handler() {
        watcher = fluentWatch(rig.client, kind.ConfigMap, { namespace: rig.namespace, name: "m" }, write);
        watcher.events.on(WatchEvent.DATA_ERROR, ({ name }) => outcomes.push(name));
        await watcher.start();
        await gate();
      },
    });
    await rig.start(controller);
    await rig.budgets.create("a");
    await until(() => watcher);
    await rig.clock.advance(1100);
    expect(rig.outcomes()).toEqual(["x timeout"]);
    await rig.create("m");
    await until(() => outcomes.length);
    watcher.close();
    expect(outcomes).toEqual(["written"]);
  });
});
