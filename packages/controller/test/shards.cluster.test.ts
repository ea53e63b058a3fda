import { a, Client } from "@keelson/client";
import { createLink, startControlPlane } from "@keelson/control-plane";
import { Controller, Election, Sharding } from "@keelson/controller";
import { WatchPool } from "@keelson/watch";
import { describe, expect } from "vitest";
import { gate, memoryCheckpoints, test as base, until } from "./rig.js";

const names = (count: number) => Array.from({ length: count }, (_, at) => `map-${at}`);
/** However busy the machine is, no Lease runs out, and a write of the table fits between two renewals. */
const patient = { leaseMs: 600_000, renewDeadlineMs: 500_000, retryMs: 10_000 };
const hasty = { leaseMs: 12_000, renewDeadlineMs: 10_000, retryMs: 2500 };

const test = base.extend<{ fleet }>({
  async fleet({ rig, cluster, namespace }, use) {
    const replicas = [];
    const calls = [];
    const hands = new Map<string, string[]>();
    const clashes = [];
    const leasePath = `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases/lead`;

    /** `declare` gets `tracked`, which makes a handler that records its calls, and notes any two that share an object. */
    async function add(
      identity,
      declare,
      { timings = patient, sharded = true, joins = true, hooks = {}, ...options } = {},
    ) {
      const link = await createLink(cluster);
      const client = new Client({ kubeconfig: link.kubeconfig });
      const pool = new WatchPool({ client });
      const controller = new Controller({ client, pool, ...options });
      const lease = { client, namespace, name: "lead", identity, ...timings };
      const sharding = sharded ? new Sharding({ ...lease, ...hooks, controller }) : new Election(lease);
      if (sharding instanceof Election) sharding.on("leading", () => controller.activate({ takingOver: true }));
      const tracked =
        (route, work?) =>
        async (object, ...rest) => {
          const { name } = object.metadata;
          const others = hands.get(name) ?? [];
          if (others.some(other => other !== identity)) clashes.push(`${identity} and ${others} on ${name}`);
          hands.set(name, [...others, identity]);
          calls.push({ by: identity, route, name, phase: rest[0], v: object.data?.v });
          try {
            return await work?.(object, ...rest);
          } finally {
            hands.get(name).splice(hands.get(name).indexOf(identity), 1);
          }
        };
      declare(controller, tracked, pool);
      // It wants no content of its own, so it shows what the routes have the cache keep.
      const spies = [a.ConfigMap, a.Secret].map(kind => pool.feed(kind, rig.scope, { wants: () => false }));
      const kept = () =>
        spies.map(feed =>
          [...feed.entries()].flatMap(each => (each.detail === "whole" ? each.metadata.name : [])).sort(),
        );
      controller.start({ standby: true });
      pool.start();
      if (joins) sharding.start();
      const stop = async (signal?) => {
        await sharding.leave?.(signal);
        await controller.stop({ signal, handOverMs: 1000 });
        await Promise.all([sharding.stop(), pool.stop()]);
      };
      const holds = name => sharding.find({ group: "", kind: "ConfigMap", namespace, name }).stage === "working";
      const replica = { identity, link, client, controller, sharding, kept, stop, holds };
      replicas.push(replica);
      return replica;
    }

    await use({
      add,
      calls,
      leasePath,
      table: async () => JSON.parse((await rig.api("GET", leasePath)).metadata.annotations["keelson.dev/shards"]),
      create: (count, metadata?) => Promise.all(names(count).map(name => rig.create(name, metadata))),
      /** Resolves once these replicas have equal shares of all shards, and nothing moves. */
      balanced: (...members) =>
        until(
          () =>
            members.every(
              ({ sharding: { stats } }) => stats.moving === 0 && Math.abs(stats.working - 256 / members.length) < 1,
            ) && members.reduce((sum, { sharding }) => sum + sharding.stats.working, 0) === 256,
        ),
      seen: match => [
        ...new Set(
          calls
            .filter(call => Object.entries(match).every(([key, value]) => call[key] === value))
            .map(({ name }) => name),
        ),
      ],
    });
    for (const { link } of replicas) link.heal();
    await Promise.all(
      replicas.map(async ({ stop, client, link }) => {
        await stop(AbortSignal.abort());
        await client.close();
        await link.close();
      }),
    );
    expect(clashes).toEqual([]);
  },
});

const isList = ({ method, watch, path }) => method === "GET" && !watch && path.endsWith("/configmaps");

describe.concurrent("shards", () => {
  const plain = (rig, work?) => (controller, tracked) =>
    controller.reconcile({ ...rig.route("plain"), handler: tracked("plain", work) });

  test("each replica keeps only its own parents and children, and a join moves only the newcomer's", async ({
    rig,
    fleet,
    expect,
  }) => {
    await fleet.create(40);
    const declare = (controller, tracked) =>
      controller.reconcile({
        ...rig.route("copier"),
        owns: [a.Secret],
        handler: tracked("copier", async ({ metadata: { name }, data }, phase, { apply, prune }) => {
          await apply(a.Secret, { metadata: { name: data.v === "1" ? name : `${name}.new` } });
          await prune();
        }),
      });
    const secrets = `/api/v1/namespaces/${rig.namespace}/secrets`;
    const children = async () => (await rig.api("GET", secrets)).items.map(({ metadata }) => metadata.name).sort();
    const [one, two] = await Promise.all([fleet.add("one", declare), fleet.add("two", declare)]);
    await fleet.balanced(one, two);
    await expect.poll(children).toEqual(names(40).sort());
    for (const { controller } of [one, two]) await rig.quiet(controller);

    fleet.calls.length = 0;
    const three = await fleet.add("three", declare);
    await fleet.balanced(one, two, three);
    const shares = [one, two, three].map(({ holds }) => names(40).filter(holds).sort());
    expect(shares.flat().sort()).toEqual(names(40).sort());
    await expect.poll(() => [one, two, three].map(({ kept }) => kept())).toEqual(shares.map(own => [own, own]));
    await expect.poll(() => fleet.seen({ by: "three" }).sort()).toEqual(shares[2]);
    expect(fleet.calls.filter(({ by }) => by !== "three")).toEqual([]);
    expect([one, two, three].filter(({ sharding }) => sharding.leading)).toHaveLength(1);

    // The newcomer is woken by children that another replica made, and prunes them.
    const [first, second] = shares[2];
    await rig.api("DELETE", `${secrets}/${first}`);
    await rig.set(second, 2);
    await expect.poll(children).toEqual(
      names(40)
        .map(name => (name === second ? `${name}.new` : name))
        .sort(),
    );
  });

  test("a holder works on while the next one loads, and no change falls between them", async ({
    rig,
    fleet,
    expect,
  }) => {
    await fleet.create(30);
    const declare = (controller, tracked) => {
      controller.watch({ ...rig.route("updates"), phases: ["MODIFIED"], handler: tracked("updates") });
      controller.reconcile({ ...rig.route("all"), handler: tracked("all") });
    };
    const [given, taken] = [gate(), gate()];
    let isGiving = false;
    const beforeGiving = () => ((isGiving = true), given);
    const one = await fleet.add("one", declare, { hooks: { beforeGiving } });
    await fleet.balanced(one);
    const two = await fleet.add("two", declare, { joins: false, hooks: { beforeTaking: () => taken } });
    await two.controller.synced();
    two.link.respondWith(503, { match: isList });
    two.sharding.start();
    await until(() => two.link.requests.some(({ status }) => status === 503));
    await Promise.all(names(30).map(name => rig.set(name, 2)));
    await expect.poll(() => fleet.seen({ by: "one", route: "all", v: "2" })).toHaveLength(30);
    two.link.heal();

    await until(() => isGiving && one.sharding.stats.working === 128);
    const moving = names(30).filter(name => !one.holds(name));
    const [updated, deleted, replaced, late] = moving;
    await Promise.all([
      rig.set(updated, 3),
      rig.remove(deleted),
      rig.remove(replaced).then(() => rig.create(replaced)),
    ]);
    given.open();
    await until(
      () => two.sharding.find({ group: "", kind: "ConfigMap", namespace: rig.namespace, name: late }).holder === "two",
    );
    await rig.remove(late);
    // A cache that is as far as the last holder's is not confirmed before work begins.
    await rig.caughtUp(two.controller);
    taken.open();
    await fleet.balanced(one, two);
    await rig.quiet(two.controller);

    const lines = name => fleet.calls.filter(call => call.by === "two" && call.route === "all" && call.name === name);
    expect(fleet.seen({ by: "two", route: "updates", v: "3" })).toEqual([updated]);
    expect(lines(updated)).toMatchObject([{ phase: "ADDED", v: "3" }]);
    for (const name of [deleted, late])
      expect(lines(name)).toMatchObject([{ phase: "DELETED", v: expect.any(String) }]);
    expect(lines(replaced)).toMatchObject([{ phase: "DELETED" }, { phase: "ADDED", v: "1" }]);
  });

  test("a newcomer whose caches hold what the last holder's did takes over without a list", async ({
    rig,
    fleet,
    expect,
  }) => {
    await fleet.create(20);
    const declare = (controller, tracked) =>
      controller.reconcile({
        ...rig.route("copier"),
        owns: [a.Secret],
        finalizer: { name: "test.keelson.dev/hold", run() {} },
        handler: tracked("copier", ({ metadata: { name } }, phase, { apply }) =>
          apply(a.Secret, { metadata: { name } }),
        ),
      });
    const one = await fleet.add("one", declare);
    await fleet.balanced(one);
    await rig.quiet(one.controller);
    const isCensus = ({ method, watch, path }) => method === "GET" && !watch && /(configmaps|secrets)$/.test(path);
    const beforeTaking = async () => two.link.respondWith(503, { match: isCensus });
    const two = await fleet.add("two", declare, { joins: false, hooks: { beforeTaking } });
    two.sharding.start();
    await fleet.balanced(one, two);
    await expect.poll(() => fleet.seen({ by: "two" }).sort()).toEqual(names(20).filter(two.holds).sort());
    expect(two.link.requests.filter(({ status }) => status === 503)).toEqual([]);

    // What that hand-over said is no proof for a later takeover.
    const handover = async () => (await rig.api("GET", fleet.leasePath)).metadata.annotations["keelson.dev/handover"];
    expect(await handover()).toBeDefined();
    await two.sharding.stop();
    expect(await handover()).toBeUndefined();
  });

  test.for([
    ["changed a child", ({ apply }, name) => apply(a.Secret, { metadata: { name }, stringData: { by: "one" } })],
    ["pruned a child", ({ prune }) => prune()],
  ])(
    "a newcomer waits for the last holder's write, which %s while both watches were late",
    async ([, last], { rig, fleet, expect }) => {
      await fleet.create(20);
      const found = new Map();
      const declare = identity => (controller, tracked) =>
        controller.reconcile({
          ...rig.route("copier"),
          owns: [a.Secret],
          handler: tracked("copier", async ({ metadata: { name }, data }, phase, context) => {
            if (identity === "one")
              await (data.v === "1" ? context.apply(a.Secret, { metadata: { name } }) : last(context, name));
            else if (!found.has(name)) found.set(name, (await context.get(a.Secret, name))?.metadata.resourceVersion);
          }),
        });
      const one = await fleet.add("one", declare("one"));
      await fleet.balanced(one);
      await rig.quiet(one.controller);
      const isSecrets = ({ path }) => path.endsWith("/secrets");
      const two = await fleet.add("two", declare("two"), { joins: false });
      await two.controller.synced();

      // It has loaded its share and said so, but the holder has yet to hear of that.
      const isLease = ({ path }) => path.includes("/leases");
      one.link.delay(Infinity, { match: isLease });
      two.sharding.start();
      await expect.poll(async () => (await fleet.table())[1]?.ready.length).toBe(128);
      for (const { link } of [one, two])
        link.delay(Infinity, { match: request => request.watch && isSecrets(request) });
      await Promise.all(names(20).map(name => rig.set(name, 2)));
      await until(() => fleet.seen({ v: "2" }).length === 20 && one.controller.stats.running === 0);
      two.link.clearRequests();
      one.link.delay(0, { match: isLease });
      await until(() => found.size > 0 || two.link.requests.some(request => !request.watch && isSecrets(request)));
      two.link.heal();
      await fleet.balanced(one, two);

      const { items } = await rig.api("GET", `/api/v1/namespaces/${rig.namespace}/secrets`);
      const stored = name => items.find(({ metadata }) => metadata.name === name)?.metadata.resourceVersion;
      const share = names(20).filter(two.holds);
      await expect.poll(() => found).toEqual(new Map(share.map(name => [name, stored(name)])));
    },
  );

  test.for([true, false])(
    "an object that came and went under one holder gets no run from the next but one (coalesce: %s)",
    async (coalesce, { rig, fleet, expect }) => {
      const declare = (controller, tracked) =>
        controller.reconcile({ ...rig.route("made"), phases: ["ADDED"], coalesce, handler: tracked("made") });
      const one = await fleet.add("one", declare);
      await fleet.balanced(one);
      const late = await Promise.all(["two", "three"].map(name => fleet.add(name, declare, { joins: false })));
      for (const { controller, link } of late) {
        await controller.synced();
        link.delay(Infinity, { match: ({ watch, path }) => watch && path.endsWith("/configmaps") });
      }
      await rig.create("brief");
      await until(() => fleet.seen({}).length === 1);
      await rig.remove("brief");
      await rig.caughtUp(one.controller);
      const [two, three] = late;
      for (const [giver, heir] of [
        [one, two],
        [two, three],
      ]) {
        heir.sharding.start();
        await fleet.balanced(giver, heir);
        await giver.stop();
        await fleet.balanced(heir);
      }
      await rig.create("last");
      // In small pieces, so that a run could start between the two events.
      three.link.fragment(16);
      three.link.delay(0);
      await expect.poll(() => fleet.seen({ by: "three" })).toContain("last");
      expect(fleet.seen({ by: "three" })).toEqual(["last"]);
    },
  );

  test("with resume, a requeue outlasts two moves, also for a route that takes no updates", async ({
    rig,
    fleet,
    expect,
  }) => {
    await rig.create("web");
    const saved = new Map();
    const options = { checkpoints: () => memoryCheckpoints(saved) };
    const declare = work => (controller, tracked) =>
      controller.reconcile({ ...rig.route("made"), phases: ["ADDED"], resume: true, handler: tracked("made", work) });
    const one = await fleet.add(
      "one",
      declare(() => ({ requeueAfterMs: 3_600_000 })),
      options,
    );
    await until(() => fleet.calls.length === 1);
    await one.stop();
    await rig.set("web", 2);
    const two = await fleet.add(
      "two",
      declare(() => Promise.reject(new Error("refused"))),
      options,
    );
    await until(() => fleet.seen({ by: "two" }).length === 1);
    await two.stop();
    const three = await fleet.add("three", declare(), options);
    await fleet.balanced(three);
    await rig.quiet(three.controller);
    expect(fleet.seen({ by: "three" })).toEqual(["web"]);
  });

  test("with resume too, what is born between two holders is heard of, and a repeated deletion is followed by its namesake", async ({
    rig,
    fleet,
    expect,
  }) => {
    await fleet.create(20);
    const declare = (controller, tracked) => {
      for (const [name, phases] of Object.entries({ made: ["ADDED"], edits: ["MODIFIED"], ends: ["DELETED"] }))
        controller.reconcile({ ...rig.route(name), phases, resume: true, handler: tracked(name) });
      controller.reconcile({ ...rig.route("plain"), phases: ["DELETED"], handler: tracked("plain") });
    };
    const saved = { made: new Map(), edits: new Map(), ends: new Map() };
    const checkpoints = id => memoryCheckpoints(saved[id]);
    const one = await fleet.add("one", declare, { checkpoints });
    await until(() => fleet.seen({ route: "made" }).length === 20);
    const taken = gate();
    const two = await fleet.add("two", declare, { checkpoints, joins: false, hooks: { beforeTaking: () => taken } });
    await two.controller.synced();
    two.link.respondWith(503, { match: isList });
    two.sharding.start();
    await until(() => two.link.requests.some(({ status }) => status === 503));
    const find = name => two.sharding.find({ group: "", kind: "ConfigMap", namespace: rig.namespace, name });
    const moving = names(60).filter(name => find(name).next === "two");
    const [[replaced], [edited, brief]] = [moving, moving.slice(-2)];
    // The next holder has only the name of what it has not loaded, but an event brings the content.
    await rig.remove(replaced).then(() => rig.create(replaced));
    await until(() => fleet.calls.filter(({ route, name }) => route === "made" && name === replaced).length === 2);
    two.link.heal();

    await until(() => moving.every(name => find(name).holder === "two"));
    // The last write is to an object that stays, since catching up does not wait for one that came and went.
    await rig.create(brief).then(() => rig.remove(brief));
    await rig.create(edited).then(() => rig.set(edited, 2));
    await until(() => two.kept()[0].includes(edited));
    await rig.caughtUp(two.controller);
    taken.open();
    await fleet.balanced(one, two);
    await rig.quiet(two.controller);
    const routes = name =>
      fleet.calls.filter(call => call.by === "two" && call.name === name).map(({ route }) => route);
    expect([replaced, edited, brief].map(routes)).toEqual([
      ["plain", "made"],
      ["made", "edits"],
      ["ends", "plain"],
    ]);
  });

  test("that namesake is still owed its run after a further move", async ({ rig, fleet, expect }) => {
    await rig.create("web");
    const saved = new Map();
    const checkpoints = () => memoryCheckpoints(saved);
    const declare = work => (controller, tracked) => {
      controller.reconcile({ ...rig.route("made"), phases: ["ADDED"], resume: true, handler: tracked("made", work) });
      controller.reconcile({ ...rig.route("ends"), phases: ["DELETED"], handler: tracked("ends") });
    };
    const one = await fleet.add("one", declare(), { checkpoints });
    await fleet.balanced(one);
    const two = await fleet.add(
      "two",
      declare(() => Promise.reject(new Error("refused"))),
      { checkpoints, joins: false },
    );
    await two.controller.synced();
    two.link.respondWith(503, { match: isList });
    two.sharding.start();
    await until(() => one.sharding.stats.members === 2);
    const stopped = one.stop();
    await until(() => two.sharding.stats.moving === 256);
    await rig.remove("web").then(() => rig.create("web"));
    await until(() => fleet.calls.length === 3);
    two.link.heal();
    await stopped;
    await until(() => fleet.seen({ by: "two", route: "made" }).length === 1);
    expect(fleet.seen({ by: "two", route: "ends" })).toEqual(["web"]);
    await two.stop();
    const three = await fleet.add("three", declare(), { checkpoints });
    await fleet.balanced(three);
    await rig.quiet(three.controller);
    expect(fleet.seen({ by: "three", route: "made" })).toEqual(["web"]);
  });

  /** Deletes 20 objects while "one" gives shards to "two", and then stops "two". The giving ends once `given` opens. */
  async function heirGoesMidway(rig, fleet) {
    await fleet.create(20);
    const given = gate();
    const one = await fleet.add("one", plain(rig), { hooks: { beforeGiving: () => given } });
    await fleet.balanced(one);
    const two = await fleet.add("two", plain(rig));
    await until(() => one.sharding.stats.working === 128);
    await Promise.all(names(20).map(rig.remove));
    await two.stop(AbortSignal.abort());
    return { one, given };
  }

  test("a holder takes its shards back, with what they missed, if the next one goes in the middle", async ({
    rig,
    fleet,
    expect,
  }) => {
    const { one, given } = await heirGoesMidway(rig, fleet);
    await until(() => one.sharding.stats.members === 1);
    given.open();
    await expect.poll(() => fleet.seen({ by: "one", phase: "DELETED" })).toHaveLength(20);
    await fleet.balanced(one);
  });

  test("it does so even if a third replica is ready for them by then, which knows nothing of that", async ({
    rig,
    fleet,
    expect,
  }) => {
    const { one, given } = await heirGoesMidway(rig, fleet);
    const three = await fleet.add("three", plain(rig));
    await expect.poll(async () => (await fleet.table())[1]?.ready.length).toBe(128);
    given.open();
    await fleet.balanced(one, three);
    for (const { controller } of [one, three]) await rig.quiet(controller);
    expect(fleet.seen({ phase: "DELETED" })).toHaveLength(20);
  });

  test.for([404, 500])(
    "a kind whose lists get %i holds up only itself, and has its content afterwards",
    async (status, { rig, fleet, expect }) => {
      await fleet.create(20);
      await Promise.all(names(20).map(name => rig.budgets.create(`budget-${name}`)));
      const declare = (controller, tracked) => {
        plain(rig)(controller, tracked);
        controller.reconcile({ ...rig.budgetRoute("budgets"), handler: tracked("budgets") });
      };
      const [one, two] = await Promise.all([fleet.add("one", declare), fleet.add("two", declare)]);
      await fleet.balanced(one, two);
      one.link.respondWith(status, { match: ({ path }) => path.endsWith("/poddisruptionbudgets") });
      one.link.cut();
      await until(() => one.link.requests.some(request => request.status === status && !request.watch));
      await two.stop(AbortSignal.abort());
      await expect.poll(() => fleet.seen({ by: "one", route: "plain" })).toHaveLength(20);
      one.link.heal();
      await expect.poll(() => fleet.seen({ by: "one", route: "budgets" })).toHaveLength(20);
    },
  );

  test("deletions that wait on the old holder are handled before it lets go", async ({ rig, fleet, expect }) => {
    await fleet.create(20);
    const opened = gate();
    const declare = (controller, tracked) =>
      controller.reconcile({
        ...rig.route("gone"),
        phases: ["DELETED"],
        concurrency: 1,
        handler: tracked("gone", () => opened),
      });
    const one = await fleet.add("one", declare);
    await fleet.balanced(one);
    await Promise.all(names(20).map(rig.remove));
    const two = await fleet.add("two", declare);
    const stageOf = name => one.sharding.find({ group: "", kind: "ConfigMap", namespace: rig.namespace, name }).stage;
    await until(() => names(20).some(name => stageOf(name) === "leaving"));
    opened.open();
    await fleet.balanced(one, two);
    await expect.poll(() => fleet.seen({ by: "one" })).toHaveLength(20);
  });

  test("so is a clean-up that the object no longer shows, since another route keeps the finalizer", async ({
    rig,
    fleet,
    expect,
  }) => {
    await fleet.create(20, { labels: { x: "", y: "" } });
    const opened = gate();
    const declare = (controller, tracked) => {
      for (const label of ["x", "y"]) {
        const finalizer = { name: "example.com/tidy", run: tracked(label, () => opened) };
        const scope = { ...rig.scope, labels: { [label]: "" } };
        controller.reconcile({ ...rig.route(label), scope, concurrency: 1, handler() {}, finalizer });
      }
    };
    const one = await fleet.add("one", declare, { concurrency: 1 });
    await fleet.balanced(one);
    await rig.quiet(one.controller);
    await Promise.all(names(20).map(name => rig.label(name, { x: null })));
    await rig.caughtUp(one.controller);
    const two = await fleet.add("two", declare);
    // The shards without such a clean-up move first.
    await until(() => two.sharding.stats.working > 0);
    opened.open();
    await fleet.balanced(one, two);
    await expect.poll(() => fleet.seen({ route: "x" })).toHaveLength(20);
  });

  test.for([
    ["a deletion that the run under way has made", { phases: ["MODIFIED", "ADDED", "DELETED"] }, "DELETED 2"],
    ["an update that came during a write of the run under way", { phases: ["MODIFIED"] }, "MODIFIED 3"],
    ["an update whose failed run gives way to a child's change", { phases: ["MODIFIED"] }, "MODIFIED 2"],
  ])("so is %s", async ([what, { phases }, expected], { rig, fleet, expect }) => {
    const { metadata } = await rig.create("web");
    const at = { namespace: rig.namespace, name: "web" };
    const [written, opened, handled] = [gate(), gate(), []];
    let runs = 0;
    async function work({ data }, phase) {
      if (data.v === "1") return;
      if (++runs === 1) {
        if (what.includes("deletion")) await one.client.delete(a.ConfigMap, at);
        if (what.includes("write")) await one.client.patch(a.ConfigMap, at, { data: { v: "2" } });
        written.open();
        await opened;
        if (!what.includes("failed")) return;
      }
      // A shard that has closed tries nothing again.
      if (runs <= 2) throw new Error("refused");
      handled.push(`${phase} ${data.v}`);
    }
    const declare = (controller, tracked) =>
      controller.reconcile({ ...rig.route("x"), phases, owns: [a.Secret], handler: tracked("x", work) });
    const one = await fleet.add("one", declare);
    await fleet.balanced(one);
    const isWrite = ({ method, path }) => method === "PATCH" && path.endsWith("/web");
    one.link.delay(Infinity, { match: isWrite });
    await rig.set("web", 2);
    if (what.includes("write")) {
      await until(() => one.link.requests.some(request => isWrite(request) && request.status));
      await rig.set("web", 3);
      await rig.caughtUp(one.controller);
    }
    one.link.heal();
    await written;

    const two = await fleet.add("two", declare);
    await until(() => one.sharding.stats.members === 2);
    const stopped = one.stop();
    await until(() => two.sharding.stats.working >= 255);
    if (what.includes("child")) {
      const owner = { apiVersion: "v1", kind: "ConfigMap", name: "web", uid: metadata.uid, controller: true };
      await rig.client.create(a.Secret, { metadata: { ...at, ownerReferences: [owner] } });
      await rig.caughtUp(one.controller);
    }
    opened.open();
    await stopped;
    await fleet.balanced(two);
    await rig.quiet(two.controller);
    expect(handled).toEqual([expected]);
  });

  test("an object that leaves one route between two holders is no news to the others", async ({
    rig,
    fleet,
    expect,
  }) => {
    await fleet.create(20, { labels: { x: "" } });
    const scope = { ...rig.scope, labels: { x: "" } };
    const declare = (controller, tracked) => {
      controller.reconcile({ ...rig.route("left"), scope, phases: ["DELETED"], handler: tracked("left") });
      controller.reconcile({ ...rig.route("made"), phases: ["ADDED"], resume: true, handler: tracked("made") });
      controller.reconcile({
        ...rig.route("picky"),
        phases: ["MODIFIED"],
        when: () => false,
        handler: tracked("picky"),
      });
    };
    const saved = new Map();
    const checkpoints = () => memoryCheckpoints(saved);
    const one = await fleet.add("one", declare, { checkpoints });
    await until(() => fleet.seen({ route: "made" }).length === 20);
    const taken = gate();
    const two = await fleet.add("two", declare, { checkpoints, hooks: { beforeTaking: () => taken } });
    await until(() => one.sharding.stats.working === 128 && one.sharding.stats.moving === 0);
    const moved = names(20).find(name => !one.holds(name));
    await rig.label(moved, { x: null });
    await rig.caughtUp(two.controller);
    taken.open();
    await fleet.balanced(one, two);
    await rig.quiet(two.controller);
    expect(fleet.calls.filter(({ by }) => by === "two").map(({ route, name }) => [route, name])).toEqual([
      ["left", moved],
    ]);
  });

  test("one kind's late watch holds up no other kind in a takeover", async ({ rig, fleet, expect }) => {
    await fleet.create(20);
    await Promise.all(names(20).map(rig.budgets.create));
    const declare = (controller, tracked) => {
      controller.reconcile({ ...rig.route("plain"), handler: tracked("plain") });
      controller.reconcile({ ...rig.budgetRoute("budgets"), handler() {} });
    };
    const [one, two] = await Promise.all([fleet.add("one", declare), fleet.add("two", declare)]);
    await fleet.balanced(one, two);
    one.link.delay(Infinity, { match: ({ watch, path }) => watch && path.endsWith("/poddisruptionbudgets") });
    await Promise.all(names(20).map(name => rig.budgets.patch(name, { spec: { minAvailable: 2 } })));
    await two.stop(AbortSignal.abort());
    await Promise.all(names(20).map(name => rig.set(name, 2)));
    await expect.poll(() => fleet.seen({ by: "one", route: "plain", v: "2" })).toHaveLength(20);
    // In the end a list would stand in for the watch, and that would free the others too.
    expect(one.controller.watchers.map(({ state }) => state.relists)).toEqual([0, 0]);
  });

  test.for(["alone", "with a filter on annotations", "beside a view of metadata"])(
    "a replica whose watch is behind is given nothing until it has the content: %s",
    async (how, { rig, fleet, expect }) => {
      await fleet.create(20, { annotations: { on: "" } });
      const declare = (controller, tracked, pool) => {
        const filterMetadata = how.includes("filter") ? ({ annotations }) => annotations?.on === "" : undefined;
        controller.reconcile({ ...rig.route("all"), filterMetadata, handler: tracked("all") });
        if (how.includes("view")) pool.feed(a.ConfigMap, rig.scope, { metadataOnly: true });
      };
      const one = await fleet.add("one", declare);
      await fleet.balanced(one);
      const two = await fleet.add("two", declare, { joins: false });
      await two.controller.synced();
      two.link.delay(Infinity, { match: ({ watch, path }) => watch && path.endsWith("/configmaps") });
      await Promise.all(names(20).map(name => rig.set(name, 2)));
      two.link.clearRequests();
      two.sharding.start();
      // The first loads the shards, and the second is for `fresh()`.
      await until(() => two.link.requests.filter(isList).length >= 2);
      expect(one.sharding.stats.working).toBe(256);
      two.link.heal();
      await fleet.balanced(one, two);
      await expect.poll(() => fleet.seen({ by: "two", v: "2" }).length).toBe(names(20).filter(two.holds).length);
    },
  );

  test("a run that ignores its signal keeps its own shard, and no other", async ({ rig, fleet, expect }) => {
    await fleet.create(20);
    const opened = gate();
    const hangs = ({ metadata, data }) => metadata.name === "map-0" && data.v === "1" && opened;
    const one = await fleet.add("one", plain(rig, hangs));
    await until(() => fleet.seen({}).length === 20);
    const two = await fleet.add("two", plain(rig));
    await until(() => one.sharding.stats.members === 2);
    const leaving = one.sharding.leave();
    await until(() => two.sharding.stats.working === 255);
    expect(two.holds("map-0")).toBe(false);
    opened.open();
    await leaving;
    await expect.poll(() => fleet.seen({ by: "two" })).toHaveLength(20);
    // The lead passes only once the replica has stopped.
    expect([one.sharding.leading, two.sharding.leading]).toEqual([true, false]);
    await one.stop();
    await until(() => two.sharding.leading);
  });

  test("a write whose outcome cannot be looked up does not keep its shard for ever", async ({ rig, fleet, expect }) => {
    await rig.create("web");
    const isSecret = ({ path }) => path.includes("/secrets");
    const handler = async () => {
      one.link.dropReply({ match: request => request.method === "POST" && isSecret(request) });
      one.link.respondWith(500, { match: isSecret });
      await one.client.create(a.Secret, { metadata: { namespace: rig.namespace, name: "web" } });
    };
    const declare = controller => controller.reconcile({ ...rig.route("writes"), owns: [a.Secret], handler });
    const one = await fleet.add("one", declare, { clock: rig.clock });
    await until(() => one.link.requests.some(({ status }) => status === 500));
    const two = await fleet.add("two", plain(rig));
    await until(() => one.sharding.stats.members === 2);
    void one.sharding.leave();
    await until(async () => (await rig.clock.advance(1000), two.holds("web")));
    await expect.poll(() => fleet.seen({ by: "two" })).toEqual(["web"]);
  });

  test("progress and finalizers follow a shard, there and back", async ({ rig, fleet, expect }) => {
    await fleet.create(20);
    const saved = new Map();
    const declare = (controller, tracked) =>
      controller.reconcile({
        ...rig.route("resumes"),
        resume: true,
        handler: tracked("resumes"),
        finalizer: { name: "example.com/tidy", run: tracked("tidy") },
      });
    const options = { checkpoints: () => memoryCheckpoints(saved) };
    const one = await fleet.add("one", declare, options);
    await until(() => fleet.seen({}).length === 20);
    await rig.quiet(one.controller);
    fleet.calls.length = 0;

    const two = await fleet.add("two", declare, options);
    await fleet.balanced(one, two);
    await rig.quiet(two.controller);
    expect(fleet.calls).toEqual([]);
    const [changed, deleted] = names(20).filter(two.holds);
    await Promise.all([rig.set(changed, 2), rig.remove(deleted)]);
    await until(() => fleet.seen({ phase: "DELETED" }).length > 0);
    await rig.quiet(two.controller);
    expect([fleet.seen({ by: "two", v: "2" }), fleet.seen({ by: "two", route: "tidy" })]).toEqual([
      [changed],
      [deleted],
    ]);

    await two.stop();
    await fleet.balanced(one);
    await rig.quiet(one.controller);
    expect(fleet.seen({ by: "one" })).toEqual([]);
    expect(saved.size).toBe(19);
  });

  test.for([
    ["the object", a.ConfigMap],
    ["a child", a.Secret],
  ])(
    "a change of %s that is held for a failed run's write leaves the next holder's progress alone",
    async ([, kind], { rig, fleet, expect }) => {
      const at = { namespace: rig.namespace, name: "web" };
      const { metadata } = await rig.create("web");
      const ownerReferences = [
        { apiVersion: "v1", kind: "ConfigMap", name: "web", uid: metadata.uid, controller: true },
      ];
      await rig.client.create(a.Secret, { metadata: { ...at, ownerReferences } });
      const saved = new Map();
      const checkpoints = () => memoryCheckpoints(saved);
      const phases = ["ADDED", "MODIFIED"];
      const mark = (client, by) => client.patch(kind, at, { metadata: { labels: { by } } }, { retry: false });
      const resumes = (controller, handler) =>
        controller.reconcile({ ...rig.route("resumes"), phases, resume: true, owns: [a.Secret], handler });
      const opened = gate();
      let taken;
      const declare = (controller, tracked, pool) => {
        // A view keeps the content after the shard has gone.
        pool.feed(a.ConfigMap, rig.scope);
        resumes(controller, () => Promise.reject(new Error("failing")));
        const handler = async () => {
          await opened;
          one.client.onWrite(write => void (taken ??= pool.taken(write)));
          await mark(one.client, "one");
        };
        controller.watch({ ...rig.route("writes"), phases: ["ADDED"], handler });
      };
      const one = await fleet.add("one", declare, { checkpoints, clock: rig.clock });
      await fleet.balanced(one);
      await rig.quiet(one.controller, { depth: 1, running: 1 });

      // The reply is lost and the look-up hangs, so any change of that object may yet turn out to be this write.
      const isOurs = ({ path }) => !path.includes("/leases");
      one.link.dropReply({ match: request => request.method === "PATCH" && isOurs(request) });
      one.link.delay(Infinity, { match: request => request.query.has("fieldSelector") && isOurs(request) });
      opened.open();
      await until(() => one.controller.stats.running === 0);
      await mark(rig.client, "other");
      await rig.caughtUp(one.controller);
      const two = await fleet.add("two", controller => resumes(controller, () => {}), { checkpoints });
      await one.sharding.leave();
      const { resourceVersion } = (await rig.get("web")).metadata;
      await expect.poll(() => saved.get(metadata.uid)).toContain(`"${resourceVersion}"`);
      await fleet.balanced(two);

      one.link.heal();
      await taken;
      await one.stop();
      expect(saved.get(metadata.uid)).toContain(`"${resourceVersion}"`);
    },
  );

  test("a replica that is cut off stops before its share resumes elsewhere, and rejoins", async ({
    rig,
    fleet,
    expect,
  }) => {
    await fleet.create(20);
    const untilAborted = (_object, _phase, { signal }) =>
      new Promise(resolve => signal.addEventListener("abort", resolve));
    const [one, two] = await Promise.all(
      ["one", "two"].map(name => fleet.add(name, plain(rig, untilAborted), { timings: hasty })),
    );
    await fleet.balanced(one, two);
    two.link.cut({ newConnections: true });
    await fleet.balanced(one);
    await expect.poll(() => one.controller.stats.running).toBe(20);
    expect([two.controller.stats.running, two.sharding.stats.working, two.sharding.leading]).toEqual([0, 0, false]);
    two.link.heal();
    await fleet.balanced(one, two);
    await expect.poll(() => two.controller.stats.running).toBe(names(20).filter(two.holds).length);

    await rig.api("DELETE", fleet.leasePath);
    await until(() => one.controller.stats.running + two.controller.stats.running === 0);
    await fleet.balanced(one, two);
  });

  test("replicas without shards, or with other queues, stand by for the group, and it for them", async ({
    rig,
    fleet,
    expect,
  }) => {
    await fleet.create(10);
    const standsBy = ({ sharding, link }) =>
      until(() => link.requests.some(({ watch, path }) => watch && path.endsWith("/leases")) && !sharding.waitingFor);
    const workers = () => [...new Set(fleet.calls.splice(0).map(({ by }) => by))].sort();
    async function touch(v) {
      fleet.calls.length = 0;
      await Promise.all(names(10).map(name => rig.set(name, v)));
      await until(() => fleet.seen({ v: String(v) }).length === 10);
      return workers();
    }
    const old = await fleet.add("old", plain(rig), { sharded: false });
    await until(() => old.sharding.leading);
    const [one, two] = await Promise.all([fleet.add("one", plain(rig)), fleet.add("two", plain(rig))]);
    await Promise.all([one, two].map(standsBy));
    expect(await touch(2)).toEqual(["old"]);

    await old.stop();
    await fleet.balanced(one, two);
    const wide = await Promise.all(["wide", "wider"].map(name => fleet.add(name, plain(rig), { queueBy: "kindNs" })));
    await Promise.all(wide.map(standsBy));
    expect(await touch(3)).toEqual(["one", "two"]);

    await Promise.all([one.stop(), two.stop()]);
    await fleet.balanced(...wide);
    const last = await fleet.add("last", plain(rig), { sharded: false });
    await standsBy(last);
    expect(await touch(4)).toEqual([expect.stringMatching(/^wide/)]);

    await Promise.all(wide.map(({ stop }) => stop()));
    expect(await touch(5)).toEqual(["last"]);
    expect(Object.keys((await rig.api("GET", fleet.leasePath)).metadata.annotations ?? {})).toEqual([]);
  });

  test("an idle replica writes only its own renewals, and a view beside it stays whole", async ({
    rig,
    fleet,
    expect,
  }) => {
    await fleet.create(20);
    const views = [];
    const declare = (controller, tracked, pool) => {
      plain(rig)(controller, tracked);
      views.push(pool.feed(a.ConfigMap, rig.scope).view());
    };
    const pair = await Promise.all([fleet.add("one", declare), fleet.add("two", declare)]);
    await fleet.balanced(...pair);
    for (const { cache } of views) expect(cache.list().map(({ data }) => data.v)).toEqual(Array(20).fill("1"));

    const table = async () => (await rig.api("GET", fleet.leasePath)).metadata.annotations["keelson.dev/shards"];
    const before = await table();
    const writes = ({ link }) => link.requests.filter(({ method }) => method !== "GET");
    for (const { link } of pair) link.clearRequests();
    const startedAt = performance.now();
    await until(() => pair.every(replica => writes(replica).length >= 2));
    const renewals = (performance.now() - startedAt) / patient.retryMs + 2;
    for (const replica of pair) expect(writes(replica).length).toBeLessThanOrEqual(renewals);
    expect(await table()).toBe(before);
  });

  test("every release puts an object in the same shard", async ({ rig, expect }) => {
    const shardOf = queueBy => {
      const controller = rig.controller({ queueBy });
      const sharding = new Sharding({ client: rig.client, namespace: "a", name: "b", identity: "c", controller });
      expect(() => controller.start()).toThrow("must start on standby");
      return sharding.find({ group: "apps", kind: "Deployment", namespace: "shop", name: "web" }).shard;
    };
    expect(["kindNsName", "kindNs", "kind", "global"].map(shardOf)).toEqual([243, 162, 124, 0]);
  });
});

describe("shards on a server of their own", () => {
  const restorable = test.extend({
    // eslint-disable-next-line no-empty-pattern -- vitest reads a fixture's dependencies from this pattern
    async cluster({}, use) {
      const plane = await startControlPlane();
      await use(plane);
      await plane.stop();
    },
  });

  restorable("a giver that has yet to notice a restore hides no new object", async ({ cluster, rig, fleet }) => {
    const declare = (controller, tracked) =>
      controller.reconcile({ ...rig.route("made"), phases: ["ADDED"], coalesce: true, handler: tracked("made") });
    const timings = { ...patient, retryMs: hasty.retryMs };
    const pair = await Promise.all(["one", "two"].map(name => fleet.add(name, declare, { timings })));
    const [one, two] = pair;
    await fleet.balanced(one, two);
    const snapshot = await cluster.snapshot();
    // The versions run on, and the objects end as they were.
    await rig.create("brief");
    for (let v = 0; v < 200; v++) await rig.set("brief", v);
    await rig.remove("brief");
    await Promise.all(pair.map(({ controller }) => rig.caughtUp(controller)));

    one.link.respondWith(503, { match: ({ path }) => path.endsWith("/configmaps") });
    await cluster.restore(snapshot);
    await until(() => two.controller.watchers[0].state.relists > 0);
    await one.sharding.leave();
    await fleet.balanced(two);
    await fleet.create(20);
    await expect.poll(() => fleet.seen({ by: "two" })).toEqual(expect.arrayContaining(names(20)));
  });
});
