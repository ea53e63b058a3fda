// One object, which a user and its own runs edit while replicas join, leave and crash, and their watches fall behind.
import { AsyncResource } from "node:async_hooks";
import { crc32 } from "node:zlib";
import { a, Client } from "@keelson/client";
import { createLink } from "@keelson/control-plane";
import { Election, Sharding } from "@keelson/controller";
import { Watcher } from "@keelson/watch";
import fc from "fast-check";
import { seedsUpTo, weighted } from "../../../tools/test-support/src/histories.js";
import { gate, memoryCheckpoints, test, unlessGone, until } from "./rig.js";

const ofRuns = { succeed: 5, requeue: 2, fail: 2, write: 2, deleteOwn: 1, endBackoff: 1, second: 1 };
const ofUsers = { edit: 4, remove: 2, editChild: 2 };
/** A replica that `quit`s has no time to leave. That is a `crash` if it has the object. */
const ofReplicas = { join: 4, leave: 3, quit: 2, crash: 1, holdGiving: 2, holdTaking: 1, release: 2 };
const ofWatches = { holdWatch: 2, releaseWatch: 1, relist: 1 };
const stepsOf = (weights, length) =>
  fc.array(fc.record({ does: weighted(weights), pick: fc.nat(5) }), { minLength: length, maxLength: length });
/** A later change would make up for one that is lost, so here the last ones come around a move. */
const moving = fc.tuple(
  stepsOf({ ...ofRuns, ...ofUsers, holdGiving: 3, holdWatch: 2 }, 5),
  stepsOf({ join: 1 }, 1),
  stepsOf({ ...ofRuns, ...ofUsers, ...ofWatches, holdTaking: 2, quit: 3 }, 4),
  stepsOf({ ...ofRuns, ...ofReplicas, ...ofWatches }, 8),
);
const sometimes = fc.constantFrom(false, false, true);
const all = ["ADDED", "MODIFIED", "DELETED"];
const history = fc.record({
  sharded: fc.constantFrom(true, true, true, true, false),
  phases: fc.constantFrom(all, all, ["MODIFIED"], ["MODIFIED", "DELETED"], ["ADDED"]),
  ...{ resume: fc.boolean(), coalesce: sometimes, hasChild: fc.boolean(), hasFinalizer: sometimes },
  steps: fc.oneof(
    stepsOf({ ...ofRuns, ...ofUsers, ...ofReplicas, ...ofWatches }, 24),
    moving.map(parts => parts.flat()),
  ),
});

/** However busy the machine is, no Lease runs out. A replica that crashes has its place given up for it. */
const timings = { leaseMs: 600_000, renewDeadlineMs: 500_000, retryMs: 10_000 };
const backoff = { firstMs: 10, maxMs: 10 };
const requeueAfterMs = 3_600_000;
/** It is the first to move. */
const shard = 255;
const leases = { group: "coordination.k8s.io", version: "v1", kind: "Lease", plural: "leases" };
const tableOf = lease => JSON.parse(lease?.metadata.annotations?.["keelson.dev/shards"] ?? "[]");

test.concurrent.for(seedsUpTo(12))(
  "in history %i, no move loses any work",
  async (seed, { rig, cluster, expect, onTestFinished }) => {
    const [{ steps, ...setting }] = fc.sample(history, { seed, numRuns: 1, unbiased: true });
    const { sharded, phases, resume, coalesce, hasChild, hasFinalizer } = setting;
    const { namespace, clock, api } = rig;
    let name = "a";
    for (let n = 0; crc32(`${namespace}/${name}`) % 256 !== shard; n++) name = `a${n}`;
    const at = { namespace, name };
    const story = [JSON.stringify(setting)];
    const [faults, replicas, saved] = [[], [], new Map()];
    const alive = () => replicas.filter(({ isGone }) => !isGone);
    const hasHeir = replica => alive().some(other => other !== replica && !other.isLeaving);
    /** By uid: what has been stored, and what runs have done about it. */
    const objects = new Map();
    const known = uid => objects.get(uid) ?? objects.set(uid, { v: 1, written: 0, failures: 0 }).get(uid);
    let [counter, isOver, hasRestarted] = [1, false, false];
    let run, lastHandled;

    // A holder that goes without handing over makes a restart, as does any change of leader.
    const table = new Watcher({ client: rig.client, kind: leases, namespace });
    table.subscribe(({ object, previous }) => {
      const holder = tableOf(previous).find(({ holds }) => holds.includes(shard));
      hasRestarted ||= holder && !tableOf(object).some(({ id }) => id === holder.id);
    });

    async function puppet(by, phase, { metadata: { uid, annotations }, data }, context) {
      const [object, written, { signal }] = [known(uid), Number(annotations?.written ?? 0), context];
      story.push(`  ${by.identity} ${phase} ${uid.slice(0, 4)} ${JSON.stringify({ v: data?.v, written })}`);
      if (run) faults.push("two runs at once");
      if (phase !== "DELETED" && written < object.written) faults.push("saw the past");
      object.isMet = true;
      const child = hasChild && context.get(a.Secret, name);
      const does = AsyncResource.bind(work => work());
      const result = isOver
        ? undefined
        : await new Promise((resolve, reject) => (run = { by, uid, phase, does, resolve, reject }));
      signal.throwIfAborted();
      if (phase === "clean-up") return void (object.isCleanedUp = true);
      lastHandled = uid;
      if (phase === "DELETED") return void (object.isMourned = true);
      const sawChild = (await child)?.metadata?.annotations.n;
      Object.assign(object, { handled: Number(data.v), sawChild, isDue: result !== undefined });
      return result;
    }
    function end(how, value?) {
      // A deletion that keeps failing may give way to a namesake.
      if (how === "reject" && run?.phase === "DELETED" && ++known(run.uid).failures >= 5)
        known(run.uid).isMourned = true;
      run?.[how](value);
      run = undefined;
    }

    async function join() {
      const identity = `r${replicas.length}`;
      const link = await createLink(cluster);
      const client = new Client({ kubeconfig: link.kubeconfig });
      const controller = rig.controller({ client, checkpoints: () => memoryCheckpoints(saved) });
      const cleanUp = (object, context) => puppet(replica, "clean-up", object, context);
      controller.reconcile({
        ...{ ...rig.route("x"), phases, resume, coalesce, backoff, owns: hasChild ? [a.Secret] : [] },
        handler: (object, phase, context) => puppet(replica, phase, object, context),
        finalizer: hasFinalizer ? { name: "example.com/tidy", run: cleanUp } : undefined,
      });
      const options = { client, namespace, name: "lead", identity, ...timings };
      const hooks = { beforeGiving: async () => replica.gates.giving, beforeTaking: async () => replica.gates.taking };
      const lease = sharded ? new Sharding({ ...options, ...hooks, controller }) : new Election(options);
      const replica = { identity, link, client, controller, lease, gates: {} };
      if (!sharded) lease.on("leading", () => controller.activate({ takingOver: true }));
      lease.on(
        "shards",
        ({ change, shards }) => shards.includes(shard) && story.push(`  ${identity} has ${change} it`),
      );
      replicas.push(replica);
      await rig.start(controller, { standby: true });
      lease.start();
    }
    const holds = ({ lease, identity }) =>
      sharded ? lease.find({ group: "", kind: "ConfigMap", ...at }).holder === identity : lease.leading;
    /** With `signal` aborted, it does not wait for its run. */
    async function stop(replica, signal?) {
      if (replica.isStopping) return;
      replica.isStopping = replica.isLeaving = true;
      hasRestarted ||= !sharded;
      await replica.controller.stop({ signal, handOverMs: 1000 });
      if (run?.by === replica) actions.fail();
      await replica.lease.stop();
      replica.isGone = true;
      story.push(`  ${replica.identity} has gone`);
    }

    async function edit() {
      const stored = await unlessGone(rig.set(name, ++counter));
      if (stored) known(stored.metadata.uid).v = counter;
      else known((await rig.create(name)).metadata.uid);
    }
    async function editChild() {
      const { uid } = (await rig.get(name))?.metadata ?? {};
      if (!uid || !hasChild) return;
      const ownerReferences = [{ apiVersion: "v1", kind: "ConfigMap", name, uid, controller: true }];
      const metadata = { name, ownerReferences, annotations: { n: (known(uid).child = String(++counter)) } };
      const secrets = `/api/v1/namespaces/${namespace}/secrets`;
      if (!(await unlessGone(api("PATCH", `${secrets}/${name}`, { metadata }))))
        await api("POST", secrets, { metadata });
    }
    /** The write is refused if the run has been aborted, or its object has gone. */
    const asRun = send => run?.does(() => send(run.by.client, run.uid)).catch(() => {});
    const actions = {
      succeed: () => end("resolve"),
      requeue: () => end("resolve", { requeueAfterMs }),
      fail: () => end("reject", new Error("refused")),
      write: () =>
        asRun(async (client, uid) => {
          await client.patch(a.ConfigMap, at, { metadata: { uid, annotations: { written: String(++counter) } } });
          known(uid).written = counter;
        }),
      deleteOwn: () => asRun((client, uid) => client.delete(a.ConfigMap, at, { preconditions: { uid } })),
      endBackoff: () => clock.advance(backoff.maxMs),
      // After 15 s, a move may drop what it waits for.
      second: () => clock.monotonic() < 8000 && clock.advance(1000),
      ...{ edit, editChild, remove: () => unlessGone(rig.remove(name)) },
      join: () => alive().length < 3 && join(),
      leave(replica) {
        if (replica.isLeaving || !hasHeir(replica)) return;
        replica.isLeaving = true;
        void Promise.resolve(replica.lease.leave?.()).then(() => stop(replica));
      },
      quit: replica => !holds(replica) && actions.crash(replica),
      crash: replica => hasHeir(replica) && stop(replica, AbortSignal.abort()),
      holdGiving: ({ gates }) => void (gates.giving ??= gate()),
      holdTaking: ({ gates }) => void (gates.taking ??= gate()),
      release(replica) {
        for (const each of Object.values(replica.gates)) each.open();
        replica.gates = {};
      },
      holdWatch: ({ link }) => link.delay(Infinity, { match: ({ watch, path }) => watch && !path.includes("/leases") }),
      releaseWatch: ({ link }) => link.heal(),
      relist: ({ controller }) => controller.watchers[0].relist(),
    };

    const activity = (counts = Boolean) =>
      story.length + replicas.flatMap(({ link }) => link.requests).filter(counts).length;
    /** Any timing must do. This one lets most steps meet what the last has caused. */
    async function pace() {
      for (let before = -1, turns = 0; before !== activity() && turns < 10; turns++) {
        before = activity();
        for (let trips = 0; trips < 3; trips++) await api("GET", `/api/v1/namespaces/${namespace}`);
      }
    }
    function isShared() {
      if (alive().some(({ isLeaving }) => isLeaving)) return false;
      if (!sharded) return alive().some(({ controller }) => controller.hasBegun);
      return alive().every(
        ({ lease: { stats } }) => !stats.moving && Math.abs(stats.working - 256 / alive().length) < 1,
      );
    }
    async function settle() {
      let last;
      await until(async () => {
        const before = last;
        if (alive().some(({ controller }) => controller.stats.depth > 0) && clock.monotonic() % requeueAfterMs < 14_000)
          await actions.endBackoff();
        if (!isShared()) return (last = undefined);
        for (const { controller } of alive()) await rig.caughtUp(controller);
        last = activity(({ method }) => method !== "GET");
        return last === before && alive().every(({ controller: { stats } }) => stats.depth + stats.running === 0);
      });
    }
    onTestFinished(async () => {
      for (const { link, lease, client } of replicas) {
        link.heal();
        await lease.stop();
        await client.close();
        await link.close();
      }
    });

    table.start();
    await edit();
    await Promise.all([join(), table.synced()]);
    await until(isShared);
    for (const object of objects.values()) object.isMet = true;
    for (const { does, pick } of steps) {
      const replica = alive()[pick % alive().length];
      story.push(does in ofRuns || does in ofUsers || does === "join" ? does : `${does} ${replica.identity}`);
      await actions[does](replica);
      await pace();
    }

    story.push("the faults end");
    isOver = true;
    actions.succeed();
    for (const replica of replicas) for (const does of ["release", "releaseWatch"]) actions[does](replica);
    await settle();
    await clock.advance(requeueAfterMs);
    await settle();
    await table.fresh({ timeoutMs: 600_000 });
    await table.stop();

    const last = await rig.get(name);
    const keepsWakes = resume || phases.includes("ADDED");
    if (last?.metadata.deletionTimestamp) faults.push("kept the finalizer");
    for (const [uid, object] of objects) {
      // What no replica has met may have come to it as a net difference.
      const keepsEvents = (resume || !hasRestarted) && object.isMet;
      if (uid !== last?.metadata.uid) {
        if (phases.includes("DELETED") && keepsEvents && !object.isMourned) faults.push("lost a deletion");
        if (hasFinalizer && object.handled && !object.isCleanedUp) faults.push("lost a clean-up");
        continue;
      }
      const owesEdit = phases.includes("MODIFIED") && (phases.includes("ADDED") || (keepsEvents && object.v > 1));
      if (owesEdit && object.handled !== object.v) faults.push("lost an edit");
      if (phases.includes("ADDED") && lastHandled !== uid) faults.push("ended with a namesake's run");
      if (keepsWakes && object.isDue) faults.push("lost a requeue");
      if (keepsWakes && object.child && object.sawChild !== object.child) faults.push("lost a child's change");
    }
    expect(faults, story.join("\n")).toEqual([]);
  },
);
