// A parent, its children and the Secret that it names, while the steps decide when a run makes each of its calls.
import { setImmediate as nextTurn } from "node:timers/promises";
import { a } from "@keelson/client";
import fc from "fast-check";
import { seedsUpTo, weighted } from "../../../tools/test-support/src/histories.js";
import { relist, test, unlessGone, until } from "./rig.js";

const plurals = ["poddisruptionbudgets", "configmaps", "secrets"];
const slots = ["x", "y"];

const ofRuns = { call: 4, send: 4, run: 6, fail: 1, endBackoff: 2 };
const ofParents = { flip: 2, toggleSlot: 2, refer: 1, toggleLabel: 2, renewParent: 1 };
const ofOthers = {
  drift: 1,
  note: 1,
  disown: 2,
  deleteChild: 1,
  replaceChild: 1,
  hold: 1,
  editSecret: 1,
  toggleSecret: 1,
};
const ofWatches = { holdWatch: 2, releaseWatches: 1, relist: 3, read: 2 };
const stepsOf = (weights, length) => {
  const step = fc.record({
    does: weighted(weights),
    slot: fc.constantFrom("x", "x", "y"),
    plural: fc.constantFrom(...plurals, "configmaps"),
    losesReply: fc.constantFrom(false, false, true),
  });
  return fc.array(step, { minLength: length, maxLength: length });
};
/** Any later run would repair a lost wake, so each short round must come to rest unaided. */
const round = fc.tuple(
  stepsOf({ flip: 2, toggleSlot: 1 }, 1),
  stepsOf({ call: 2, holdWatch: 1 }, 4),
  stepsOf({ ...ofRuns, ...ofParents, ...ofOthers, ...ofWatches }, 7),
);
const history = fc.record({
  adopt: fc.boolean(),
  coalesce: fc.boolean(),
  when: fc.constantFrom(undefined, "generation"),
  metadataOnly: fc.constantFrom(false, false, true),
  immutable: fc.constantFrom(false, false, true),
  byWatches: fc.constantFrom(false, false, true),
  rounds: fc.array(round, { minLength: 4, maxLength: 4 }),
});

const isWrite = ({ method }) => method !== "GET";
const specOf = parent => parent.spec.selector.matchLabels;
const ownerOf = child => child?.metadata.ownerReferences?.[0]?.uid;
const noteOf = child => child?.metadata.annotations?.note ?? "";
const reportOf = parent => parent.status?.conditions?.[0]?.message;

test.concurrent.for(seedsUpTo(10))("in history %i, children and status end up right", async (seed, { rig, expect }) => {
  const [{ rounds, ...setting }] = fc.sample(history, { seed, numRuns: 1, unbiased: true });
  const { adopt, coalesce, when, metadataOnly, immutable, byWatches } = setting;
  const { api, link, budgets, namespace } = rig;
  const secrets = `/api/v1/namespaces/${namespace}/secrets`;
  const story = [JSON.stringify(setting)];
  const faults: string[] = [];
  /** By name, the uids of ConfigMaps that are nobody's children. */
  const strays = new Map<string, string>();
  const held = new Set<string>();
  let waiting: { resolve(): void; reject(error: Error): void } | undefined;
  let [isFree, isCalling, serial] = [true, false, 0];

  async function turn(what: string) {
    isCalling = false;
    if (!isFree) await new Promise<void>((resolve, reject) => (waiting = { resolve, reject }));
    story.push(`    ${what}`);
  }
  async function reconcile(parent, { get, apply, prune, status }) {
    const spec = specOf(parent);
    async function report(message: string) {
      await turn(`status ${message}`);
      await status({ conditions: [{ type: "Ready", status: "True", reason: "Ready", message }] });
      const stored = await budgets.get("a");
      if (stored?.metadata.uid === parent.metadata.uid && reportOf(stored) !== message) faults.push("skipped a status");
    }
    await turn(`read for ${JSON.stringify(spec)}`);
    const secret = (await get(a.Secret, spec.ref))?.data.v ?? "";
    const old = await get(a.ConfigMap, "x");
    let note = "";
    await report("busy");
    for (const name of slots.filter(slot => spec[slot])) {
      await turn(`apply ${name}`);
      const wanted = { metadata: { name }, immutable, data: { v: spec.v, secret } };
      const child = await apply(a.ConfigMap, wanted, { replace: true });
      if (child.metadata.uid === old?.metadata.uid) note = noteOf(old);
    }
    await turn("prune");
    await prune();
    await report(`${secret} ${note}`);
    await turn("return");
  }
  const controller = rig.controller();
  controller.reconcile({
    ...{ ...rig.budgetRoute("x"), phases: ["ADDED", "MODIFIED"], adopt, coalesce, when },
    scope: { ...rig.scope, withoutLabels: ["off"] },
    owns: [{ kind: a.ConfigMap, metadataOnly }],
    references: byWatches ? [] : [{ kind: a.Secret, names: parent => specOf(parent).ref }],
    watches: byWatches ? [{ kind: a.Secret, scope: rig.scope, toParents: () => ({ name: "a" }) }] : [],
    handler: (parent, _phase, context) => reconcile(parent, context).finally(() => (isCalling = false)),
  });
  controller.on("handled", ({ outcome, error }) => story.push(`    ${outcome} ${error?.message ?? ""}`));

  /** Has the last call answered, and lets the run make its next. */
  async function call({ losesReply = false, holdsReply = false } = {}) {
    link.delay(0, { match: isWrite });
    await until(() => !isCalling);
    if (!waiting) return;
    const writes = () => link.requests.filter(isWrite).filter(({ status }) => status).length;
    const before = writes();
    if (losesReply) link.dropReply({ match: request => isWrite(request) && losesReply });
    if (holdsReply) link.delay(Infinity, { match: isWrite });
    isCalling = true;
    waiting.resolve();
    waiting = undefined;
    await until(() => !isCalling || (holdsReply && writes() > before));
    losesReply = false;
  }
  const createParent = () =>
    api("POST", budgets.path, {
      metadata: { name: "a" },
      spec: { selector: { matchLabels: { v: "0", ref: "s", x: "y", y: "y" } } },
    });
  const editSpec = async edit =>
    budgets.patch("a", { spec: { selector: { matchLabels: edit(specOf(await budgets.get("a"))) } } });
  // One manager's edits within a second look alike, which is a stated limit.
  const editChild = (name, patch) => unlessGone(rig.patch(`${name}?fieldManager=user-${++serial}`, patch));
  const createSecret = name => api("POST", secrets, { metadata: { name }, data: { v: btoa(`${++serial}`) } });
  const stray = child => child && strays.set(child.metadata.name, child.metadata.uid);
  async function deleteChild({ slot }) {
    strays.delete(slot);
    await editChild(slot, { metadata: { finalizers: null } });
    await unlessGone(rig.remove(slot));
  }
  const watcherOf = plural => controller.watchers.find(({ resource }) => resource.plural === plural);
  const actions = {
    call,
    send: () => call({ holdsReply: true }),
    async run() {
      for (let calls = 0; calls < 6; calls++) await call();
    },
    fail: () => (waiting?.reject(new Error("refused")), (waiting = undefined)),
    endBackoff: () => rig.clock.advance(60_000),
    flip: () => editSpec(({ v }) => ({ v: v === "0" ? "1" : "0" })),
    toggleSlot: ({ slot }) => editSpec(spec => ({ [slot]: spec[slot] ? null : "y" })),
    refer: () => editSpec(({ ref }) => ({ ref: ref === "s" ? "t" : "s" })),
    toggleLabel: async () =>
      budgets.patch("a", { metadata: { labels: { off: (await budgets.get("a")).metadata.labels ? null : "y" } } }),
    renewParent: () => budgets.remove("a").then(createParent),
    drift: ({ slot }) => immutable || editChild(slot, { data: { v: serial % 2 ? "wrong" : null } }),
    async note() {
      const child = await rig.get("x");
      if (ownerOf(child)) await editChild("x", { metadata: { annotations: { note: noteOf(child) ? null : "n" } } });
    },
    disown: async ({ slot }) =>
      stray(await editChild(slot, { metadata: { ownerReferences: null, annotations: { note: null } } })),
    deleteChild,
    replaceChild: ({ slot }) => deleteChild({ slot }).then(async () => stray(await rig.create(slot))),
    hold: ({ slot }) => editChild(slot, { metadata: { finalizers: ["example.com/held"] } }).catch(() => {}),
    editSecret: () => unlessGone(api("PATCH", `${secrets}/s`, { data: { v: btoa(`${++serial}`) } })),
    toggleSecret: async () => (await unlessGone(api("DELETE", `${secrets}/s`))) ?? createSecret("s"),
    holdWatch({ plural }) {
      held.add(plural);
      link.delay(Infinity, { match: ({ watch, path }) => watch && path.endsWith(plural) });
    },
    releaseWatches: () => (link.heal(), held.clear()),
    relist: ({ plural }) => relist(watcherOf(plural)),
    read: ({ plural, slot }) =>
      watcherOf(plural).fresh({
        name: { configmaps: slot, secrets: "s" }[plural] ?? "a",
        namespace,
        timeoutMs: 60_000,
      }),
  };

  async function checkStrays() {
    for (const [name, uid] of strays) {
      const child = await rig.get(name);
      if (child?.metadata.uid === uid && !ownerOf(child)) continue;
      strays.delete(name);
      if (!adopt) faults.push(`${name} was nobody's, and has been ${child ? "taken" : "pruned"}`);
    }
  }
  /** Ends the faults, clears what rightly holds the handler up, and waits until nothing is left to do. */
  async function rest() {
    isFree = true;
    await call();
    actions.releaseWatches();
    for (let before = -1, turns = 0; before !== story.length || controller.stats.depth > 0; turns++) {
      expect(turns, `never rests:\n${story.join("\n")}`).toBeLessThan(20);
      await rig.caughtUp(controller);
      await until(() => controller.stats.running === 0);
      before = story.length;
      await checkStrays();
      const { uid } = (await budgets.get("a")).metadata;
      for (const slot of slots) {
        const child = await rig.get(slot);
        // The control plane has no garbage collector.
        const isGarbage = ownerOf(child) ? ownerOf(child) !== uid : !adopt || immutable;
        if (!child || !(isGarbage || child.metadata.deletionTimestamp)) continue;
        story.push(`collect ${slot}`);
        await deleteChild({ slot });
      }
      await actions.endBackoff();
      await rig.caughtUp(controller);
    }
  }
  async function differences() {
    const [parent, ...children] = await Promise.all([budgets.get("a"), ...slots.map(rig.get)]);
    if (parent.metadata.labels) return [];
    const spec = specOf(parent);
    const secret = (await unlessGone(api("GET", `${secrets}/${spec.ref}`)))?.data.v ?? "";
    const pairs = slots.map((slot, at) => [
      slot,
      ownerOf(children[at]) === parent.metadata.uid ? JSON.stringify(children[at].data) : undefined,
      spec[slot] && JSON.stringify({ secret, v: spec.v }),
    ]);
    pairs.push(["the status", reportOf(parent), `${secret} ${spec.x ? noteOf(children[0]) : ""}`]);
    return pairs.flatMap(([what, is, wanted]) => (is === wanted ? [] : `${what} is ${is}, not ${wanted}`));
  }

  await Promise.all([createParent(), createSecret("s")]);
  await rig.start(controller);
  await rest();
  for (const steps of rounds) {
    [isFree, story.length] = [false, 1];
    for (const each of steps.flat()) {
      const { does, slot, plural, losesReply } = each;
      const detail = /Watch$|relist|read/.test(does)
        ? `${plural} ${slot}`
        : does === "call"
          ? losesReply && "reply lost"
          : slot;
      story.push(`${does} ${detail || ""}`);
      await actions[does](each);
      await checkStrays();
      // Any timing must do. This one lets most steps meet the run that the last has caused.
      for (const watcher of controller.watchers)
        if (!held.has(watcher.resource.plural)) await watcher.fresh({ timeoutMs: 60_000 });
      for (let turns = 0; turns < 3; turns++) await nextTurn();
    }
    story.push("rest");
    await rest();
    faults.push(...(await differences()));
    expect(faults.join(), `${story.join("\n")}\n`).toBe("");
  }
});
