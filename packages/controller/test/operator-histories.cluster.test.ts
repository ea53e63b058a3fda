// A level-triggered operator against random edits and faulty watches. Any later run would repair a lost wake, so a history
// is many short rounds, each of which must converge unaided. A seed fixes the steps, though not how they race.
import { a } from "@keelson/client";
import { WatchPool } from "@keelson/watch";
import fc from "fast-check";
import { vi } from "vitest";
import { seedsUpTo } from "../../../tools/test-support/src/histories.js";
import { patience } from "../../../tools/test-support/src/until.js";
import { relist, test, type Rig } from "./rig.js";

const seeds = seedsUpTo(5);
const until = (check: () => unknown) => vi.waitUntil(check, { ...patience, interval: 5 });

const kinds = { parents: a.PodDisruptionBudget, children: a.ConfigMap, secrets: a.Secret };
const plurals = { parents: "poddisruptionbudgets", children: "configmaps", secrets: "secrets" };
type Kind = keyof typeof kinds;
const allKinds = Object.keys(kinds) as Kind[];
const slots = ["free", "held"];
const HELD = "example.com/held";

const oneOf = fc.constantFrom;
/** Most of a round's steps are about one child, so that they meet. `other` picks the second parent, slot or Secret. */
const other = oneOf(false, false, false, false, false, false, true);
const editsOf = {
  parents: ["bump", "toggleSlot", "refer", "toggleLabel", "toggleLabel", "toggleParent", "dropStatus", "freshParent"],
  children: [
    "deleteChild",
    "replaceChild",
    "dropField",
    "dropChildLabel",
    "toggleOwner",
    "toggleOwner",
    "toggleNote",
    "freshChild",
  ],
  secrets: ["editSecret", "toggleSecret", "freshSecret"],
};
const edit = (choices: string[]) =>
  fc.record({
    do: oneOf(...choices),
    otherParent: other,
    otherSlot: other,
    /** "midRun" is between a run's reads and its writes, and "unanswered" between a write and its reply. */
    at: oneOf("once", "rest", "rest", "rest", "midRun", "unanswered"),
  });
/** Anything, then a reason for the operator to write, and then edits that its late watches may hide. */
const round = oneOf<Kind[]>([], ["children"], ["children"], ["children"], ["parents"], ["secrets"], allKinds).chain(
  late => {
    const any = Object.values(editsOf).flat();
    const some = (choices: string[], minLength: number) => fc.array(edit(choices), { minLength, maxLength: 2 });
    return fc.record({
      late: fc.constant(late),
      slot: oneOf(0, 0, 1),
      end: oneOf("release", "cut", "expire", "expire", "expire", "expire"),
      trouble: oneOf("none", "none", "none", "none", "none", "throwEarly", "throwLate", "loseReply"),
      edits: fc
        .tuple(
          some(any, 0),
          edit(["bump", "renew", "renew", "toggleSlot"]),
          some(late.length === 1 ? editsOf[late[0]!] : any, 1),
        )
        .map(parts => parts.flat()),
    });
  },
);
const history = fc.record({
  coalesce: fc.boolean(),
  byGeneration: fc.boolean(),
  stamps: fc.boolean(),
  rounds: fc.array(round, { minLength: 8, maxLength: 8 }),
});

const specOf = parent => parent.spec.selector.matchLabels;
const childOf = (parent, slot: string, edition = specOf(parent).edition) =>
  `${parent.metadata.name}-${slot}${slot === "free" ? edition : ""}`;
const ownerOf = child => child?.metadata.ownerReferences?.[0]?.uid;
const reportOf = parent => parent.status?.conditions?.[0]?.message;
const versionOf = object => Number(object.metadata.resourceVersion);

/** Everyone but the operator. It goes around the link, and an edit that loses a race is dropped. */
function outsiders({ api, namespace }: Rig, fresh: (kind: Kind, name: string) => Promise<void>) {
  let serial = 0;
  const call = (method: string, kind: Kind, name = "", body?: object) => {
    const path = `/${kind === "parents" ? "apis/policy" : "api"}/v1/namespaces/${namespace}/${plurals[kind]}/${name}`;
    // One manager's edits within a second look alike, which is a stated limit.
    return api(method, method === "GET" ? path : `${path}?fieldManager=user-${++serial}`, body).catch(error =>
      [404, 409].includes(error.status) ? undefined : Promise.reject(error),
    );
  };
  const create = (kind: Kind, name: string, body = {}, labels = {}) =>
    call("POST", kind, "", { metadata: { name, labels }, ...body });
  const createParent = (name: string) =>
    create(
      "parents",
      name,
      { spec: { selector: { matchLabels: { v: "0", edition: "0", ref: "s", free: "y", held: "y" } } } },
      { on: "y" },
    );

  async function perform(what: string, name: string, slot: string, secret: string) {
    const parent = await call("GET", "parents", name);
    if (!parent) return createParent(name);
    const childName = childOf(parent, slot);
    const child = await call("GET", "children", childName);
    const value = String(++serial);
    const setSpec = (matchLabels: object) => call("PATCH", "parents", name, { spec: { selector: { matchLabels } } });
    const setChild = (metadata: object, data?: object) =>
      child &&
      call("PATCH", "children", childName, {
        metadata: { ...metadata, resourceVersion: child.metadata.resourceVersion },
        data,
      });
    const secretData = { data: { v: btoa(value) } };
    const owner = { apiVersion: "policy/v1", kind: parent.kind, name, uid: parent.metadata.uid, controller: true };
    const edits = {
      bump: () => setSpec({ v: value }),
      renew: () => setSpec({ edition: value, [slot]: "y" }),
      toggleSlot: () => setSpec({ [slot]: specOf(parent)[slot] ? null : "y" }),
      refer: () => setSpec({ ref: specOf(parent).ref === "s" ? "t" : "s" }),
      toggleLabel: () =>
        call("PATCH", "parents", name, { metadata: { labels: { on: parent.metadata.labels?.on ? null : "y" } } }),
      // Without the precondition, the server can delete an object that gets its first finalizer meanwhile.
      toggleParent: () =>
        call("DELETE", "parents", name, { preconditions: { resourceVersion: parent.metadata.resourceVersion } }),
      freshParent: () => fresh("parents", name),
      freshChild: () => fresh("children", childName),
      freshSecret: () => fresh("secrets", secret),
      dropStatus: () => call("PATCH", "parents", `${name}/status`, { status: { conditions: null } }),
      deleteChild: () => call("DELETE", "children", childName),
      replaceChild: () => call("DELETE", "children", childName).then(() => create("children", childName)),
      dropField: () => setChild({}, { v: null }),
      dropChildLabel: () => setChild({ labels: { on: null } }),
      toggleOwner: () => setChild({ ownerReferences: ownerOf(child) ? null : [owner] }),
      // What happens to nobody's child need wake nobody.
      toggleNote: () =>
        ownerOf(child) === owner.uid &&
        setChild({ annotations: { note: child.metadata.annotations?.note ? null : value } }),
      editSecret: async () =>
        (await call("PATCH", "secrets", secret, secretData)) ?? create("secrets", secret, secretData),
      toggleSecret: async () => (await call("DELETE", "secrets", secret)) ?? create("secrets", secret, secretData),
    };
    await edits[what]();
  }

  const list = async (kind: Kind) => (await call("GET", kind)).items.filter(each => each.metadata.name !== "barrier");
  /** The control plane has no garbage collector. */
  async function collect() {
    const [children, parents] = [await list("children"), await list("parents")];
    for (const child of children) {
      if (!ownerOf(child) || parents.some(({ metadata }) => metadata.uid === ownerOf(child))) continue;
      await call("PATCH", "children", child.metadata.name, { metadata: { finalizers: null } });
      await call("DELETE", "children", child.metadata.name, { preconditions: { uid: child.metadata.uid } });
    }
  }
  const mark = (kind: Kind) => call("PATCH", kind, "barrier", { metadata: { annotations: { at: String(++serial) } } });
  return { create, createParent, perform, list, collect, mark };
}

/** Two children that copy the spec and a Secret, a status that reports the children's notes, and a thing outside. */
function operator(rig: Rig, { coalesce, byGeneration, stamps }, faults: string[], hook: (point: string) => unknown) {
  const provisioned = new Set<string>();
  const generations = new Map<string, number>();
  const written = new Map<string, number>();
  const K8s = (kind, { metadata: { name } }) => rig.client.K8s(kind, { name, namespace: rig.namespace });

  /** Lets go of the held child if it is terminating. True while the parent still has it. */
  async function release({ metadata }, get) {
    const child = await get(a.ConfigMap, `${metadata.name}-held`);
    if (ownerOf(child) !== metadata.uid || !child.metadata.deletionTimestamp) return false;
    await K8s(a.ConfigMap, child).Patch([
      { op: "test", path: "/metadata/uid", value: child.metadata.uid },
      { op: "add", path: "/metadata/finalizers", value: [] },
    ]);
    return true;
  }

  async function handler(parent, phase, { get, apply, prune, status }) {
    const { name, uid, generation, deletionTimestamp, annotations } = parent.metadata;
    if (phase === "DELETED" || deletionTimestamp) return;
    if (generation < generations.get(uid)!) faults.push(`${name} went back to generation ${generation}`);
    generations.set(uid, generation);
    provisioned.add(uid);
    await hook("throwEarly");
    const spec = specOf(parent);
    const secret = (await get(a.Secret, spec.ref))?.data.v ?? "";
    const found = await Promise.all(slots.map(slot => get(a.ConfigMap, childOf(parent, slot))));
    await hook("midRun");
    const notes = {};
    for (const [at, slot] of slots.entries()) {
      const old = found[at];
      if (old && versionOf(old) < written.get(old.metadata.name)!) faults.push(`${old.metadata.name} is from the past`);
      if (!spec[slot]) continue;
      const finalizers = slot === "held" && !old?.metadata.deletionTimestamp ? [HELD] : undefined;
      const metadata = { name: childOf(parent, slot), labels: { on: "y" }, finalizers };
      const child = await apply(a.ConfigMap, { metadata, data: { v: spec.v, secret } });
      written.set(metadata.name, versionOf(child));
      // It was deleted while it was nobody's child, which only the reply tells.
      if (finalizers && child.metadata.deletionTimestamp) return { requeueAfterMs: 1 };
      notes[slot] = (child.metadata.uid === old?.metadata.uid && old.metadata.annotations?.note) || "";
    }
    await prune();
    if (!spec.held) await release(parent, get);
    const message = JSON.stringify({ secret, notes });
    await status({ conditions: [{ type: "Ready", status: "True", reason: "Ready", message }] });
    if (stamps && annotations?.seen !== spec.v) {
      await K8s(a.PodDisruptionBudget, parent).Patch([
        { op: "test", path: "/metadata/uid", value: uid },
        { op: "add", path: "/metadata/annotations", value: { seen: spec.v } },
      ]);
    }
    await hook("throwLate");
  }

  async function cleanUp(parent, { get, prune }) {
    await hook("throwEarly");
    await prune();
    await hook("midRun");
    if (await release(parent, get)) return false;
    provisioned.delete(parent.metadata.uid);
  }

  const route = {
    ...rig.budgetRoute("parents"),
    scope: { ...rig.scope, labels: { on: "y" } },
    owns: [a.ConfigMap],
    references: [{ kind: a.Secret, names: parent => specOf(parent).ref }],
    finalizer: { name: "example.com/tidy", run: cleanUp },
    when: byGeneration ? ("generation" as const) : undefined,
    coalesce,
    handler,
  };

  /** How the cluster differs from what the operator wants. */
  function differences(parents, children, secrets): string[] {
    const wrong: string[] = [];
    const compare = (what: string, actual: unknown, wanted: unknown) => {
      const [is, should] = [actual, wanted].map(each => JSON.stringify(each));
      if (is !== should) wrong.push(`${what} is ${is}, not ${should}`);
    };
    const live = parents.filter(({ metadata }) => metadata.labels?.on && !metadata.deletionTimestamp);
    compare("provisioned", [...provisioned].sort(), live.map(({ metadata }) => metadata.uid).sort());
    for (const parent of parents) {
      const { name, uid, finalizers, annotations } = parent.metadata;
      compare(`${name}'s finalizer`, Boolean(finalizers), live.includes(parent));
      if (!live.includes(parent)) continue;
      const spec = specOf(parent);
      const secret = secrets.find(({ metadata }) => metadata.name === spec.ref)?.data.v ?? "";
      const notes = {};
      const wanted = slots.filter(slot => spec[slot]);
      const extra = children
        .filter(child => ownerOf(child) === uid && child.metadata.annotations?.["keelson.dev/applied-by"])
        .map(({ metadata }) => metadata.name)
        .filter(child => !wanted.some(slot => childOf(parent, slot) === child));
      compare(`what ${name} has yet to prune`, extra, []);
      for (const slot of wanted) {
        const child = children.find(({ metadata }) => metadata.name === childOf(parent, slot));
        const { labels, deletionTimestamp, annotations } = child?.metadata ?? {};
        notes[slot] = annotations?.note ?? "";
        const actual = child && { owned: ownerOf(child) === uid, labels, deletionTimestamp, data: child.data };
        compare(`${name}-${slot}`, actual, { owned: true, labels: { on: "y" }, data: { secret, v: spec.v } });
      }
      // With `when`, a status that someone removed gets no run.
      if (reportOf(parent) || !byGeneration)
        compare(`${name}'s status`, reportOf(parent), JSON.stringify({ secret, notes }));
      if (stamps) compare(`${name}'s stamp`, annotations?.seen, spec.v);
    }
    return wrong;
  }
  return { route, differences };
}

/** Mirrors a feed, and notes each event that may not follow the one before. */
function mirrorOf(feed, faults: string[]) {
  const present = new Map<string, { uid: string; resourceVersion: string }>();
  const versions = new Map<string, number>();
  feed.subscribe(({ type, object }) => {
    const { name, uid } = object.metadata;
    const [step, known] = [versionOf(object) - (versions.get(uid) ?? 0), present.get(name)];
    const isLegal = type === "ADDED" ? !known : known?.uid === uid;
    if (!isLegal || step < (type === "MODIFIED" ? 1 : 0))
      faults.push(`${type} ${name} at ${versionOf(object)} is illegal`);
    versions.set(uid, versionOf(object));
    if (type === "DELETED") present.delete(name);
    else present.set(name, object.metadata);
  });
  return present;
}

test.concurrent.for(seeds)("seed %i converges after each round", async (seed, { rig, expect, onTestFinished }) => {
  const [{ rounds, ...style }] = fc.sample(history, { seed, numRuns: 1, unbiased: true });
  const { link } = rig;
  const users = outsiders(rig, (kind, name) => readerOf(kind).view.fresh({ name, timeoutMs: patience.timeout }));
  const faults: string[] = [];
  const story: string[] = [JSON.stringify(style)];
  const midRun: (() => Promise<unknown>)[] = [];
  let trouble = "none";
  const { route, differences } = operator(rig, style, faults, async point => {
    if (point === "midRun") await midRun.shift()?.();
    if (point !== trouble) return;
    trouble = "none";
    throw new Error("refused");
  });

  const pool = new WatchPool({ client: rig.client });
  onTestFinished(() => pool.stop());
  const controller = rig.controller({ pool });
  controller.reconcile(route);
  controller.on("handled", ({ name, outcome }) => story.push(`    ${name} ${outcome}`));
  const readers = allKinds.flatMap(kind =>
    [{}, { on: "y" }].map(labels => {
      const feed = pool.feed(kinds[kind], { ...rig.scope, labels }, { metadataOnly: true });
      return { kind, labelled: "on" in labels, view: feed.view(), mirror: mirrorOf(feed, faults) };
    }),
  );
  const readerOf = (kind: Kind) => readers.find(each => each.kind === kind)!;
  await Promise.all([...allKinds.map(kind => users.create(kind, "barrier")), users.createParent("p")]);
  controller.start();
  pool.start();
  await controller.synced();

  const isWatch = (of: Kind[]) => request => request.watch && of.some(kind => request.path.endsWith(plurals[kind]));
  const isChildWrite = ({ method, path }) => method !== "GET" && path.includes("/configmaps/");
  const writes = () => link.requests.filter(isChildWrite).filter(({ status }) => status).length;
  const isIdle = () => controller.stats.running === 0;
  /** Resolves once these watches have brought every change so far. `fresh()` need not wait for what came and went. */
  const passed = (of: Kind[]) =>
    Promise.all(
      of.map(async kind => {
        const version = versionOf(await users.mark(kind));
        await until(() => Number(readerOf(kind).mirror.get("barrier")?.resourceVersion) >= version);
      }),
    );

  async function converge() {
    const activity = () => rig.handled.length + link.requests.filter(({ method }) => method !== "GET").length;
    for (let before = -1, turns = 0; before !== activity() || !isIdle() || controller.stats.depth > 0; turns++) {
      expect(turns, `never rests:\n${story.join("\n")}\n${rig.logs.at(-1)}`).toBeLessThan(30);
      await until(isIdle);
      before = activity();
      await users.collect();
      await rig.clock.advance(60_000);
      await passed(allKinds);
    }
    const lists = await Promise.all(allKinds.map(users.list));
    for (const { kind, labelled, mirror } of readers) {
      const stored = lists[allKinds.indexOf(kind)]
        .map(({ metadata }) => metadata)
        .filter(({ labels }) => !labelled || labels?.on);
      const line = all =>
        [...all]
          .flatMap(each => (each.name === "barrier" ? [] : each.resourceVersion))
          .sort()
          .join();
      if (line(stored) !== line(mirror.values())) faults.push(`a reader of ${kind} differs from the server`);
    }
    const wrong = [...faults, ...differences(lists[0], lists[1], lists[2])];
    expect(wrong.join("\n"), `${story.join("\n")}\n${wrong.join("\n")}\n`).toBe("");
    story.length = 1;
  }

  await converge();
  for (const { slot, late, end, edits, ...round } of rounds) {
    story.push(`late: ${late}; then: ${end}; trouble: ${(trouble = round.trouble)}`);
    const prompt = allKinds.filter(kind => !late.includes(kind));
    link.delay(Infinity, { match: isWatch(late) });
    if (trouble === "loseReply") link.dropReply({ match: isChildWrite });

    for (const [index, { do: what, otherParent, otherSlot, at }] of edits.entries()) {
      const [name, child, secret] = [otherParent ? "q" : "p", slots[slot ^ Number(otherSlot)]!, otherSlot ? "t" : "s"];
      const perform = async () => {
        story.push(`  ${what} ${name} ${child} (${at})`);
        await users.perform(what, name, child, secret);
      };
      if (at === "midRun") {
        midRun.push(perform);
        continue;
      }
      // The next edit then comes after a write that this one causes, and before its reply.
      const holds = edits[index + 1]?.at === "unanswered";
      const before = writes();
      if (holds) link.delay(Infinity, { match: isChildWrite });
      await perform();
      if (at === "once" && !holds) continue;
      const isLast = index === edits.length - 1;
      if (at === "unanswered" && isLast) break;
      if (!holds) link.delay(0, { match: isChildWrite });
      await passed(prompt);
      await until(() => isIdle() || (holds && (writes() > before || at === "unanswered")));
    }

    if (end === "cut") link.cut();
    if (end === "expire") {
      // As after a 410. The cut that one needs would fail the runs too, and their retries repair much.
      const streams = pool.watchers.filter(({ resource }) => late.some(kind => plurals[kind] === resource!.plural));
      await Promise.all(streams.map(relist));
    }
    link.heal();
    await passed(allKinds);
    await until(isIdle);
    trouble = "none";
    midRun.length = 0;
    await converge();
  }
});
