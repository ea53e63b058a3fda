import { setImmediate as nextTurn } from "node:timers/promises";
import { kind } from "@keelson/client";
import fc from "fast-check";
import { uniqueName } from "../../../tools/test-support/src/index.js";
import { memoryCheckpoints, test, until, type ConfigMap } from "./rig.js";

const name = fc.constantFrom("a", "b", "c");
const history = fc.record({
  backlog: fc.constantFrom(1, 3, 1000),
  queueBy: fc.constantFrom("kindNsName" as const, "global" as const),
  failures: fc.array(fc.boolean(), { minLength: 30, maxLength: 30 }),
  steps: fc.array(
    fc.oneof(
      { weight: 4, arbitrary: fc.record({ do: fc.constantFrom("write", "write", "delete", "toggle"), name }) },
      fc.record({ do: fc.constantFrom("pause", "continue", "takeOver", "tick"), name }),
    ),
    { minLength: 20, maxLength: 30 },
  ),
});

// Each route mirrors what it is told into a map, which must end up equal to the cluster, with nothing left stuck.
test.concurrent.for(fc.sample(history, { seed: 20_260_302, numRuns: 6 }))(
  "history %#, with failures, pauses and takeovers, converges",
  async ({ backlog, queueBy, failures, steps }, { rig, expect }) => {
    const stores = new Map<string, ReturnType<typeof memoryCheckpoints>>();
    const checkpoints = (id: string) => stores.get(id) ?? stores.set(id, memoryCheckpoints()).get(id)!;
    const controller = rig.controller({ backlog, queueBy, checkpoints });
    const scope = { ...rig.scope, labels: { on: "" } };
    const mirrors = { watch: new Map(), every: new Map(), latest: new Map() };
    const provisioned = new Set<unknown>();
    const busy = new Set<unknown>();
    let overlaps = 0;
    let calls = 0;

    const attempt = () => {
      if (failures[calls++]) throw new Error("refused");
    };
    const alone = async ({ metadata }: ConfigMap, work: () => void) => {
      if (busy.has(metadata?.name)) overlaps++;
      busy.add(metadata?.name);
      await nextTurn();
      busy.delete(metadata?.name);
      attempt();
      work();
    };
    const mirror = (into: Map<unknown, unknown>, { metadata, data }: ConfigMap, phase: string) =>
      phase === "DELETED" ? into.delete(metadata?.name) : into.set(metadata?.name, data?.v);

    controller.watch({
      ...rig.route("watch"),
      scope,
      resume: true,
      handler: (map, phase) => (attempt(), mirror(mirrors.watch, map, phase)),
    });
    for (const id of ["every", "latest"] as const) {
      controller.reconcile({
        ...rig.route(id),
        scope,
        resume: true,
        coalesce: id === "latest",
        handler: (map, phase) => alone(map, () => mirror(mirrors[id], map, phase)),
      });
    }
    controller.reconcile({
      ...rig.route("finalizing"),
      scope,
      phases: ["ADDED", "MODIFIED"],
      handler: map => alone(map, () => provisioned.add(map.metadata?.uid)),
      finalizer: { name: "example.com/clean", run: map => alone(map, () => provisioned.delete(map.metadata?.uid)) },
    });
    await rig.start(controller);

    for (const step of steps) {
      const existing = await rig.get(step.name);
      const gone = (error: { status: number }) => expect(error.status).toBe(404);
      if (step.do === "pause") await controller.pause();
      else if (step.do === "continue") controller.activate({ continued: true });
      else if (step.do === "takeOver") controller.activate();
      else if (step.do === "tick") await rig.clock.advance(1000);
      else if (!existing) await rig.create(step.name, { labels: { on: "1" } });
      else if (step.do === "write") await rig.patch(step.name, { data: { v: uniqueName("v") } }).catch(gone);
      else if (step.do === "delete") await rig.remove(step.name).catch(gone);
      else await rig.label(step.name, { on: existing.metadata.labels?.on ? null : "1" }).catch(gone);
    }
    controller.activate({ continued: true });
    const ticking = setInterval(() => void rig.clock.advance(60_000), 20);
    // After a takeover the routes first confirm their cache, and until then the controller looks idle.
    await rig.create("marker", { labels: { on: "1" } });
    await until(() => Object.values(mirrors).every(mirror => mirror.has("marker")))
      .then(() => rig.quiet(controller))
      .finally(() => clearInterval(ticking));
    await controller.stop();

    const { items } = await rig.client.list(kind.ConfigMap, { namespace: rig.namespace });
    const matching = items.filter(({ metadata }) => metadata?.labels?.on);
    const uids = new Set(matching.map(({ metadata }) => metadata?.uid));
    const state = new Map(matching.map(({ metadata, data }) => [metadata?.name, data?.v]));
    expect(mirrors).toEqual({ watch: state, every: state, latest: state });
    expect([provisioned, overlaps]).toEqual([uids, 0]);
    expect(items.filter(({ metadata }) => metadata?.finalizers)).toEqual(matching);
    expect(items.filter(({ metadata }) => metadata?.deletionTimestamp)).toEqual([]);
    for (const store of stores.values()) expect(new Set(store.keys())).toEqual(uids);
  },
);
