// One object, edited by a user and by its own runs, while the watch falls behind, replies are lost and lists stand in.
import { kind } from "@keelson/client";
import { WatchPool } from "@keelson/watch";
import fc from "fast-check";
import { seedsUpTo, weighted } from "../../../tools/test-support/src/histories.js";
import { stageFor } from "./stage.js";
import { test, unlessGone, until } from "./rig.js";

const annotation = {
  patch: on => ({ annotations: { todo: on ? "1" : null } }),
  isOn: metadata => metadata.annotations?.todo === "1",
};
/** The ways for a route to ask for an object: its options, a patch that asks or stops asking, and a test of an object. */
const marks = {
  label: {
    route: scope => ({ scope: { ...scope, labels: { todo: "1" } } }),
    patch: on => ({ labels: { todo: on ? "1" : null } }),
    isOn: metadata => metadata.labels?.todo === "1",
  },
  "absent label": {
    route: scope => ({ scope: { ...scope, withoutLabels: ["done"] } }),
    patch: on => ({ labels: { done: on ? null : "1" } }),
    isOn: metadata => !metadata.labels?.done,
  },
  filter: { ...annotation, route: () => ({ filter: ({ metadata }) => annotation.isOn(metadata) }) },
  "filter of metadata": { ...annotation, route: () => ({ filterMetadata: annotation.isOn }) },
};

const ofRuns = { write: 2, writeStatus: 2, writeUnmarking: 3, succeed: 4, fail: 2, endBackoff: 2, pause: 1, resume: 2 };
const ofUsers = { edit: 4, mark: 3, unmark: 1, remove: 1 };
const ofWatches = { holdWatch: 3, releaseWatch: 1, relist: 2, read: 2 };
const stepsOf = (weights, length) => {
  const step = fc.record({ does: weighted(weights), losesReply: fc.constantFrom(false, false, true) });
  return fc.array(step, { minLength: length, maxLength: length });
};
const just = (...names) => fc.constant(names.map(does => ({ does })));
/** A later edit would make up for one that is lost, so here the last is followed only by what could hide it. */
const hiding = fc.tuple(
  just("edit", "holdWatch"),
  stepsOf({ writeUnmarking: 4, unmark: 1 }, 1),
  stepsOf({ ...ofRuns, succeed: 20, read: 2 }, 2),
  just("mark"),
  stepsOf({ ...ofRuns, read: 20 }, 2),
  just("relist"),
);
const history = fc.record({
  by: fc.constantFrom(...Object.keys(marks)),
  hasWiderReader: fc.boolean(),
  hasFinalizer: fc.constantFrom(false, false, true),
  when: fc.constantFrom(undefined, "generation", "generation"),
  coalesce: fc.constantFrom(false, false, true),
  steps: fc.oneof(
    stepsOf({ ...ofRuns, ...ofUsers, ...ofWatches }, 25),
    hiding.map(parts => parts.flat()),
  ),
});

function numbersOf({ metadata, status }) {
  return { written: Number(metadata.annotations?.written ?? 0), status: status.currentHealthy };
}

test.concurrent.for(seedsUpTo(40))(
  "in history %i, no run sees the past and no edit is lost",
  async (seed, { rig, expect }) => {
    const [{ steps, ...setting }] = fc.sample(history, { seed, numRuns: 1, unbiased: true });
    const { by, hasWiderReader, hasFinalizer, when, coalesce } = setting;
    const { link, budgets, client } = rig;
    const mark = marks[by];
    const at = { namespace: rig.namespace, name: "a" };
    const stage = stageFor(rig, () => controller);
    const { story } = stage;
    story.push(JSON.stringify(setting));
    const faults = [];
    /** By uid: the last numbers that runs have stored, and the last specs that one has been shown and has handled. */
    const objects = {};
    const known = uid => (objects[uid] ??= { written: 0, status: 0, shown: 0, handled: 0 });
    const lookUps = [];
    let counter = 1;
    let hasFailed = false;

    async function handler(object, phase, context) {
      const { uid } = object.metadata;
      const { written, status } = numbersOf(object);
      const spec = object.spec.minAvailable;
      story.push(`  run ${phase} ${JSON.stringify({ spec, written, status })}`);
      if (written < known(uid).written || status < known(uid).status) faults.push("saw the past");
      if (spec < known(uid).shown) faults.push("went back to an older spec");
      // A filter does not end retries.
      if (!mark.isOn(object.metadata) && (by.includes("label") || !hasFailed)) faults.push("was not asked for");
      known(uid).shown = spec;
      hasFailed = true;
      await stage.untilEnded({ uid, context });
      hasFailed = false;
      known(uid).handled = spec;
    }
    function cleanUp({ metadata }) {
      story.push("  clean-up");
      known(metadata.uid).handled = 0;
    }
    const pool = new WatchPool({ client });
    if (hasWiderReader) pool.feed(kind.PodDisruptionBudget, rig.scope);
    const controller = rig.controller({ pool });
    controller.reconcile({
      ...{ ...rig.budgetRoute("x"), ...mark.route(rig.scope), phases: ["ADDED", "MODIFIED"], when, coalesce, handler },
      finalizer: hasFinalizer ? { name: "example.com/tidy", run: cleanUp } : undefined,
    });

    async function write(send, losesReply) {
      if (!stage.run) return;
      const { uid, does } = stage.run;
      if (losesReply) link.dropReply({ match: ({ method }) => method === "PATCH" && losesReply });
      await does(send).catch(() => {});
      losesReply = false;
      const stored = await budgets.get("a");
      if (stored?.metadata.uid === uid) Object.assign(known(uid), numbersOf(stored));
    }
    function patchOwn({ labels, annotations }) {
      const metadata = { uid: stage.run.uid, labels, annotations: { ...annotations, written: String(++counter) } };
      return client.patch(kind.PodDisruptionBudget, at, { metadata }, { retry: false });
    }
    async function edit(patch) {
      if (await unlessGone(budgets.patch("a", patch))) return;
      await budgets.create("a");
      await budgets.patch("a", { metadata: mark.patch(true) });
    }
    const actions = {
      ...stage.actions,
      edit: () => edit({ spec: { minAvailable: ++counter } }),
      mark: () => edit({ metadata: mark.patch(true) }),
      unmark: () => edit({ metadata: mark.patch(false) }),
      // Once the object has gone, no look-up can tell what became of a write.
      remove: () => Promise.all(lookUps).then(() => unlessGone(budgets.remove("a"))),
      write: losesReply => write(() => patchOwn({}), losesReply),
      writeUnmarking: losesReply => write(() => patchOwn(mark.patch(false)), losesReply),
      writeStatus: losesReply => write(() => stage.run.context.status({ currentHealthy: ++counter }), losesReply),
      async pause() {
        let isPaused = false;
        void controller.pause().then(() => (isPaused = true));
        await until(() => (actions.fail(), isPaused));
      },
      resume: () => controller.activate({ continued: true }),
    };

    controller.start();
    pool.start();
    client.onWrite(sent => void lookUps.push(pool.taken(sent)));
    await controller.synced();
    await actions.edit();
    await until(() => stage.run);
    for (const { does, losesReply } of steps) {
      story.push(losesReply && does.includes("write") ? `${does}, reply lost` : does);
      await actions[does](losesReply);
      await stage.pace();
    }

    actions.resume();
    await stage.finish();
    await pool.stop();
    const last = await budgets.get("a");
    if (last && mark.isOn(last.metadata) && known(last.metadata.uid).handled !== last.spec.minAvailable)
      faults.push("lost an edit");
    expect(faults, story.join("\n")).toEqual([]);
  },
);
