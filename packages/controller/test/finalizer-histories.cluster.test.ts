// Routes share a finalizer on one object, while the watch falls behind, replies are lost and the process is replaced.
import { kind } from "@keelson/client";
import { WatchPool } from "@keelson/watch";
import fc from "fast-check";
import { seedsUpTo, weighted } from "../../../tools/test-support/src/histories.js";
import { stageFor } from "./stage.js";
import { test, unlessGone, until } from "./rig.js";

const does = weighted({
  ...{ edit: 2, mark: 4, unmark: 3, remove: 2, create: 2 },
  ...{ write: 2, writeUnmarking: 1, succeed: 9, decline: 1, fail: 2, endBackoff: 2, loseReply: 2 },
  ...{ holdWatch: 3, releaseWatch: 1, relist: 2, read: 2, restart: 1 },
});
const history = fc.record({
  routes: fc.constantFrom(["x"], ["x", "y"]),
  by: fc.constantFrom("labels", "annotations"),
  when: fc.constantFrom(undefined, "generation"),
  coalesce: fc.boolean(),
  steps: fc.array(fc.record({ does, route: fc.constantFrom(0, 0, 1) }), { minLength: 8, maxLength: 30 }),
});

test.concurrent.for(seedsUpTo(20))(
  "in history %i, all that was set up is cleaned up",
  async (seed, { rig, expect }) => {
    const [{ steps, ...setting }] = fc.sample(history, { seed, numRuns: 1, unbiased: true });
    const { routes, by, when, coalesce } = setting;
    const { budgets, client } = rig;
    let pool, controller;
    const stage = stageFor(rig, () => controller);
    const { story } = stage;
    story.push(JSON.stringify(setting));
    const faults = [];
    /** Both by uid and route: the spec that it is set up for, and the last number that the route has stored in it. */
    const [provided, written] = [new Map(), new Map()];
    const excused = new Set();
    let counter = 1;
    const isOn = (metadata, id) => metadata[by]?.[id] === "1";
    const numberOf = ({ metadata }, id) => Number(metadata.annotations?.[`written-${id}`] ?? 0);

    async function call(id, what, object) {
      const { uid } = object.metadata;
      story.push(`  ${what} of ${id}`);
      if (numberOf(object, id) < written.get(uid + id)) faults.push(`a ${what} saw the past`);
      if (stage.run) faults.push("two runs overlapped");
      if (what === "reconcile") provided.set(uid + id, "in part");
      const result = await stage.untilEnded({ id, uid });
      if (what === "reconcile") return void provided.set(uid + id, object.spec.minAvailable);
      if (result !== false) provided.delete(uid + id);
      return result;
    }
    async function start() {
      pool = new WatchPool({ client });
      controller = rig.controller({ pool });
      for (const id of routes) {
        controller.reconcile({
          ...{ ...rig.budgetRoute(id), phases: ["ADDED", "MODIFIED"], when, coalesce },
          ...(by === "labels"
            ? { scope: { ...rig.scope, labels: { [id]: "1" } } }
            : { filterMetadata: each => isOn(each, id) }),
          handler: object => call(id, "reconcile", object),
          finalizer: { name: "example.com/tidy", run: object => call(id, "clean-up", object) },
        });
      }
      controller.start();
      pool.start();
      await controller.synced();
    }
    async function write(metadata) {
      if (!stage.run) return;
      const { uid, id, does } = stage.run;
      const annotations = { ...metadata.annotations, [`written-${id}`]: String(++counter) };
      const [at, patch] = [{ namespace: rig.namespace, name: "a" }, { metadata: { ...metadata, uid, annotations } }];
      await does(() => client.patch(kind.PodDisruptionBudget, at, patch, { retry: false })).catch(() => {});
      const stored = await budgets.get("a");
      if (stored?.metadata.uid === uid) written.set(uid + id, numberOf(stored, id));
    }
    // One manager's edits within a second look alike, which is a stated limit.
    const edit = patch => unlessGone(rig.api("PATCH", `${budgets.path}/a?fieldManager=user-${++counter}`, patch));
    const marked = { metadata: { name: "a", [by]: { x: "1" } }, spec: { minAvailable: 1 } };
    const actions = {
      ...stage.actions,
      create: async () => (await budgets.get("a")) ?? rig.api("POST", budgets.path, marked),
      edit: () => edit({ spec: { minAvailable: ++counter } }),
      mark: id => edit({ metadata: { [by]: { [id]: "1" } } }),
      unmark: id => edit({ metadata: { [by]: { [id]: null } } }),
      remove: () => unlessGone(budgets.remove("a")),
      write: () => write({}),
      writeUnmarking: id => write({ [by]: { [id]: null } }),
      loseReply: () => rig.link.dropReply({ match: ({ method }) => method === "PATCH" }),
      async restart() {
        await controller.stop({ signal: AbortSignal.abort() });
        await until(() => (actions.fail(), controller.stats.running === 0));
        await pool.stop();
        // A new process cannot tell that the object has left one route while another still matches.
        if (routes.length > 1) for (const key of provided.keys()) excused.add(key);
        await start();
      },
    };

    await start();
    await actions.create();
    await until(() => stage.run);
    for (const { does, route } of steps) {
      const id = routes[route] ?? "x";
      story.push(/mark/i.test(does) ? `${does} ${id}` : does);
      await actions[does](id);
      await stage.pace();
    }

    await stage.finish();
    // A clean-up that has declined waits for the next change.
    if (story.includes("decline")) await edit({ metadata: { annotations: { again: "1" } } }).then(stage.finish);
    await pool.stop();
    const last = await budgets.get("a");
    const wanting = routes.filter(id => last && isOn(last.metadata, id));
    if (last?.metadata.deletionTimestamp) faults.push("it is stuck");
    if (last && Boolean(last.metadata.finalizers) !== wanting.length > 0) faults.push("it has the wrong finalizers");
    for (const id of wanting) {
      if (provided.get(last.metadata.uid + id) !== last.spec.minAvailable) faults.push("it is not set up");
      provided.delete(last.metadata.uid + id);
    }
    if ([...provided.keys()].some(key => !excused.has(key))) faults.push("something is left");
    expect(faults, story.join("\n")).toEqual([]);
  },
);
