import { a, Client, type Clock, systemClock, withWriteScope } from "@keelson/client";
import type { Link, LinkRequest } from "@keelson/control-plane";
import { createLink } from "@keelson/control-plane";
import { Election } from "@keelson/controller";
import { describe, expect, vi } from "vitest";
import { test as base, foreignWebhook, serviceAccount, patience } from "../../../tools/test-support/src/index.js";
import { ManualClock } from "../../../tools/test-support/src/manual-clock.js";
import { holdWatchesOpen } from "../../../tools/test-support/src/watches.js";

vi.setConfig({ maxConcurrency: 8 });

/** On a manual clock, the default timings are stretched sevenfold, so that they can be told from the watch's. */
const s = (seconds: number) => Math.round(seconds * 7_000);
const stretched = { leaseMs: s(15), renewDeadlineMs: s(10), retryMs: s(2) };

class ElectionClock extends ManualClock {
  /** For the clients, so that no request times out unless the test says so. */
  readonly deadlines = new ManualClock();

  get awaitsServer() {
    return this.deadlines.pending.some(ms => ms % s(1) === 0);
  }
}

interface Candidate {
  election: Election;
  client: Client;
  events: string[];
  /** On the candidate's monotonic clock, one for each event. */
  times: number[];
}
type Join = (identity: string, kubeconfig: string, clock: Clock, namespace?: string) => Candidate;

const test = base.extend<{ join: Join; path: string; clock: ElectionClock }>({
  path: ({ namespace }, use) => use(`/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases/lead`),
  // eslint-disable-next-line no-empty-pattern
  clock: ({}, use) => use(new ElectionClock()),
  async join({ namespace: home, clock: { deadlines } }, use) {
    const candidates: Candidate[] = [];
    await use((identity, kubeconfig, clock, namespace = home) => {
      const client = new Client({ kubeconfig, connections: 1, clock: clock === systemClock ? clock : deadlines });
      if (clock !== systemClock) holdWatchesOpen(client);
      const timings = clock === systemClock ? {} : stretched;
      const election = new Election({ client, namespace, name: "lead", identity, clock, ...timings });
      const candidate: Candidate = { election, client, events: [], times: [] };
      const note = (event: string) => void (candidate.events.push(event), candidate.times.push(clock.monotonic()));
      election.on("leading", ({ continued }) => note(continued ? "continued" : "leading"));
      election.on("paused", () => note("paused"));
      election.start();
      candidates.push(candidate);
      return candidate;
    });
    await Promise.all(candidates.map(({ election, client }) => election.stop().then(() => client.close())));
  },
});

const until = (condition: () => unknown) => vi.waitUntil(condition, patience);
const isWrite = ({ method }: LinkRequest) => method !== "GET";
const writes = (link: Link) => link.requests.filter(isWrite);
const reads = (link: Link) => link.requests.filter(({ method, path }) => method === "GET" && path.endsWith("/lead"));
const watching = (link: Link) => until(() => link.requests.some(({ watch, status }) => watch && status === 200));
const leads = ({ election }: Candidate) => until(() => election.leading);
const standsBy = ({ election }: Candidate) => until(() => election.waitingFor === undefined);
/** Lets time pass in small steps, for retries whose number does not matter. Requests take none, however slow they are. */
const passTimeUntil = (clock: ElectionClock, condition: () => unknown) =>
  until(async () => condition() || void (clock.awaitsServer || (await clock.advance(s(0.5)))));
/** Moves on to a standby's next look at an overdue Lease, and waits until it has planned the one after. */
async function nextLook(clock: ManualClock, link: Link) {
  const before = reads(link).length;
  await clock.advance(s(3));
  await until(() => reads(link).length > before && clock.pending.includes(s(3)));
}
const heldBy = (holderIdentity: string, renewTime = "2001-01-01T00:00:00.000000Z") => ({
  metadata: { name: "lead" },
  spec: { holderIdentity, leaseDurationSeconds: s(15) / 1_000, acquireTime: renewTime, renewTime },
});

describe.concurrent("in real time, at the default timings", () => {
  test("a standby whose connections froze takes over from a crashed leader, after that has paused", async ({
    join,
    cluster,
    link,
    onTestFinished,
  }) => {
    const standbyLink = await createLink(cluster);
    onTestFinished(() => standbyLink.close());
    const leader = join("a", link.kubeconfig, systemClock);
    await leads(leader);
    const standby = join("b", standbyLink.kubeconfig, systemClock);
    await Promise.all([watching(standbyLink), standsBy(standby)]);

    standbyLink.freeze();
    link.clearRequests();
    await until(() => writes(link).filter(({ status }) => status === 200).length >= 2);
    link.cut({ newConnections: true });
    await leads(standby);
    expect(leader.events).toEqual(["leading", "paused"]);
    expect(leader.times[1]).toBeLessThan(standby.times[0]!);
  });

  test("a frozen link does not cost the lead, even with the client's own pool stuck", async ({ join, link }) => {
    const leader = join("a", link.kubeconfig, systemClock);
    await leads(leader);
    link.freeze();
    link.delay(3_600_000, { match: ({ path }) => path === "/version" });
    void leader.client.request({ method: "GET", path: "/version" }).catch(() => {});
    link.clearRequests();
    // Six renewals span more than the deadline.
    await until(() => writes(link).filter(({ status }) => status === 200).length >= 6);
    expect(leader.events).toEqual(["leading"]);
  });
});

describe.concurrent("standbys", () => {
  test("one of three leads, and a clean stop hands over", async ({ join, cluster, clock, api, path }) => {
    let candidates = ["a", "b", "c"].map(identity => join(identity, cluster.kubeconfig, clock));
    for (let transitions = 0; transitions < 3; transitions++) {
      // Only a candidate that lost a race waits, for half a second, before it looks again.
      await passTimeUntil(clock, () => candidates.some(({ election }) => election.leading));
      await Promise.all(candidates.map(standsBy));
      const leaders = candidates.filter(({ election }) => election.leading);
      expect(leaders.map(({ events }) => events)).toEqual([["leading"]]);
      expect((await api("GET", path)).spec.leaseTransitions).toBe(transitions);
      await leaders[0]!.election.stop();
      candidates = candidates.filter(candidate => candidate !== leaders[0]);
    }
    expect((await api("GET", path)).spec).toMatchObject({ holderIdentity: "", leaseDurationSeconds: 1 });
    expect(clock.pending).toEqual([]);
  });

  test("learn of renewals and of the release from their watch", async ({ join, cluster, link, clock }) => {
    const leaderClock = new ManualClock();
    const leader = join("a", cluster.kubeconfig, leaderClock);
    await leads(leader);
    const standby = join("b", link.kubeconfig, clock);
    await watching(link);
    await until(() => reads(link)[0]?.status && clock.pending.includes(s(3)));
    for (let renewal = 0; renewal < 10; renewal++) {
      await clock.advance(s(1.9));
      await leaderClock.advance(s(2));
      await until(() => clock.pending.includes(s(3)) && leaderClock.pending.includes(s(10)));
    }
    await leader.election.stop();
    await leads(standby);
    expect(reads(link)).toHaveLength(1);
    expect(standby.times).toEqual([s(19)]);
  });

  test.for([
    ["far behind", "other", "2001-01-01T00:00:00.000000Z"],
    ["far ahead", "other", "2101-01-01T00:00:00.000000Z"],
    ["that of an earlier process with the same identity", "b", "2001-01-01T00:00:00.000000Z"],
  ])(
    "wait one duration on their own clock when the holder's is %s",
    async ([, holder, time], { join, link, clock, api, path }) => {
      await api("POST", path.replace(/\/lead$/, ""), heldBy(holder!, time));
      const standby = join("b", link.kubeconfig, clock);
      await until(() => clock.pending.includes(s(3)));
      for (let look = 0; look < 4; look++) {
        await api("PATCH", path, { metadata: { labels: { edit: `${look}` } } });
        await until(() => clock.pending.includes(s(3)));
        await clock.advance(s(2.5));
      }
      await passTimeUntil(clock, () => clock.monotonic() === s(15));
      await leads(standby);
      expect(standby.times).toEqual([s(15)]);
    },
  );

  test("read the Lease themselves when their watch is silent", async ({ join, link, clock, api, path }) => {
    link.delay(3_600_000, { match: ({ watch }) => watch });
    await api("POST", path.replace(/\/lead$/, ""), heldBy("a"));
    const standby = join("b", link.kubeconfig, clock);
    await until(() => link.requests.some(({ watch }) => watch) && clock.pending.includes(s(3)));
    await api("PATCH", path, { spec: { renewTime: "2001-01-01T00:00:02.000000Z" } });
    for (let look = 0; look < 5; look++) await nextLook(clock, link);
    expect(writes(link)).toEqual([]);
    await clock.advance(s(3));
    await leads(standby);
    expect(standby.times).toEqual([s(18)]);
  });

  test("take over within 20 s of a crash, even if their connections froze", async ({
    join,
    link,
    clock,
    api,
    path,
  }) => {
    link.delay(3_600_000, { match: ({ watch }) => watch });
    await api("POST", path.replace(/\/lead$/, ""), heldBy("a"));
    const standby = join("b", link.kubeconfig, clock);
    await until(() => link.requests.some(({ watch }) => watch) && clock.pending.includes(s(3)));

    link.freeze();
    await clock.advance(s(2));
    await api("PATCH", path, { spec: { renewTime: "2001-01-01T00:00:02.000000Z" } });
    const crashedAt = clock.monotonic();
    await clock.advance(s(1));
    await until(() => clock.deadlines.pending.includes(s(2)));
    await clock.advance(s(2));
    await clock.deadlines.advance(s(2));
    await passTimeUntil(clock, () => standby.election.leading);
    expect(standby.times[0]! - crashedAt).toBe(s(18));
  });

  test("wait a full duration after the Lease is deleted under its holder", async ({ join, link, clock, api, path }) => {
    await api("POST", path.replace(/\/lead$/, ""), heldBy("a"));
    const standby = join("b", link.kubeconfig, clock);
    await standsBy(standby);
    await api("DELETE", path);
    await passTimeUntil(clock, () => standby.election.leading);
    expect(standby.times[0]).toBeGreaterThanOrEqual(s(15));
  });
});

describe.concurrent("the leader", () => {
  test("pauses 10 s after sending its last renewal, however late the reply, and then continues", async ({
    join,
    link,
    clock,
  }) => {
    const leader = join("a", link.kubeconfig, clock);
    await leads(leader);
    link.delay(3_600_000, { match: isWrite });
    await clock.advance(s(2));
    await until(() => writes(link).length === 2);
    await clock.advance(s(1.5));
    link.heal();
    await until(() => clock.pending.includes(s(8.5)));
    link.cut({ newConnections: true });
    await clock.advance(s(60));
    expect([leader.events, leader.times]).toEqual([
      ["leading", "paused"],
      [0, s(12)],
    ]);

    link.heal();
    await passTimeUntil(clock, () => leader.election.leading);
    expect(leader.events).toEqual(["leading", "paused", "continued"]);
  });

  test("knows that it has stalled before any timer fires", async ({ join, cluster, clock }) => {
    let stalledMs = 0;
    const leader = join("a", cluster.kubeconfig, { ...clock, monotonic: () => clock.monotonic() + stalledMs });
    await leads(leader);
    stalledMs = s(10);
    expect(leader.election.leading).toBe(false);
    await clock.advance(s(2));
    await leads(leader);
    expect(leader.events).toEqual(["leading", "paused", "continued"]);
  });

  test("pauses after a stall in time to stop the first write", async ({ join, cluster, clock, namespace }) => {
    let stalledMs = 0;
    const leader = join("a", cluster.kubeconfig, { ...clock, monotonic: () => clock.monotonic() + stalledMs });
    await leads(leader);
    const run = new AbortController();
    leader.election.on("paused", () => run.abort(new Error("paused")));
    let farewell;
    leader.election.on("paused", () => {
      farewell = leader.client.K8s(a.ConfigMap).Apply({ metadata: { name: "farewell", namespace } });
    });
    const at = { name: "late", namespace };
    stalledMs = s(10);
    const write = withWriteScope({ signal: run.signal }, () => leader.client.K8s(a.ConfigMap).Apply({ metadata: at }));
    await expect(write).rejects.toThrow("paused");
    expect(await leader.client.find(a.ConfigMap, at)).toBeUndefined();
    await expect(farewell).resolves.toMatchObject({ metadata: { name: "farewell" } });
  });

  test("changes the Lease at each renewal even if its wall clock stands still", async ({
    join,
    cluster,
    clock,
    api,
    path,
  }) => {
    await leads(join("a", cluster.kubeconfig, { ...clock, now: () => 0 }));
    const before = await api("GET", path);
    await clock.advance(s(2));
    await until(() => clock.pending.includes(s(10)));
    expect((await api("GET", path)).spec.renewTime).not.toBe(before.spec.renewTime);
  });

  test("loses nothing when replies are lost", async ({ join, link, clock, api, path }) => {
    link.dropReply({ match: isWrite });
    const leader = join("a", link.kubeconfig, clock);
    await until(() => writes(link).length === 1 && clock.pending.includes(s(2)));
    await clock.advance(s(2));
    await leads(leader);

    link.dropReply({ match: isWrite, times: 2 });
    for (const waitMs of [s(2), s(0.5), s(0.5)]) {
      await until(() => clock.pending.includes(waitMs));
      await clock.advance(waitMs);
    }
    await until(() => clock.pending.includes(s(10)));
    expect(leader.events).toEqual(["leading"]);

    link.dropReply({ match: isWrite });
    await leader.election.stop();
    expect((await api("GET", path)).spec).toMatchObject({ holderIdentity: "", leaseTransitions: 0 });
  });

  test("releases the Lease over a frozen link", async ({ join, link, clock, api, path }) => {
    const leader = join("a", link.kubeconfig, clock);
    await leads(leader);
    link.freeze();
    const stopped = leader.election.stop();
    await until(() => clock.deadlines.pending.includes(s(1)));
    await clock.deadlines.advance(s(1));
    await stopped;
    expect((await api("GET", path)).spec.holderIdentity).toBe("");
  });

  test("pauses as soon as it sees another holder, and leaves that one's Lease alone", async ({
    join,
    cluster,
    clock,
    api,
    path,
  }) => {
    const leader = join("a", cluster.kubeconfig, clock);
    await leads(leader);
    await api("PATCH", path, heldBy("other"));
    await until(() => !leader.election.leading);
    expect(leader.events).toEqual(["leading", "paused"]);
    await leader.election.stop();
    expect((await api("GET", path)).spec.holderIdentity).toBe("other");
  });

  test("recreates a deleted Lease at once, as a new term", async ({ join, link, clock, api, path }) => {
    const leader = join("a", link.kubeconfig, clock);
    await Promise.all([leads(leader), watching(link)]);
    await api("DELETE", path);
    await until(() => leader.events.length === 3);
    expect(leader.events).toEqual(["leading", "paused", "leading"]);
  });

  test.for(["held and released by another", "taken by a namesake", "deleted", "restored from a copy"])(
    "does not continue if the Lease was meanwhile %s",
    async (what, { join, link, clock, api, path }) => {
      link.delay(3_600_000, { match: ({ watch }) => watch });
      const leader = join("a", link.kubeconfig, clock);
      await leads(leader);
      link.respondWith(503, { match: ({ watch }) => !watch });
      await clock.advance(s(16));

      const { spec } = await api("GET", path);
      if (what.startsWith("held")) await api("PATCH", path, heldBy(""));
      else if (what.startsWith("taken")) await api("PATCH", path, heldBy("a"));
      else await api("DELETE", path);
      if (what.startsWith("restored"))
        await api("POST", path.replace(/\/lead$/, ""), { metadata: { name: "lead" }, spec });
      link.heal();
      link.delay(3_600_000, { match: ({ watch }) => watch });
      await passTimeUntil(clock, () => leader.election.leading);
      expect(leader.events).toEqual(["leading", "paused", "leading"]);
      expect(writes(link).filter(({ status = 500 }) => status < 300)).toHaveLength(2);
      if (!what.startsWith("held")) expect(leader.times[2]).toBeGreaterThanOrEqual(s(31));
    },
  );
});

describe.concurrent("waitingFor", () => {
  const all = ["get", "list", "watch", "create", "patch"];

  test.for([
    ["get", "get"],
    ["create", "create"],
    ["patch", "patch"],
    ["watch", "list and watch"],
  ])(
    "names a missing permission to %s, until it is granted",
    async ([verb, named], { join, cluster, namespace, clock, api }) => {
      const rule = { apiGroups: ["coordination.k8s.io"], resources: ["leases"], verbs: all };
      const rules = [{ ...rule, verbs: all.filter(each => each !== verb) }];
      const { kubeconfig } = await serviceAccount(cluster, namespace, "operator", { rules });
      const { election } = join("a", kubeconfig, clock);
      const expected = `permission to ${named} leases.coordination.k8s.io in namespace ${namespace}`;
      await passTimeUntil(clock, () => election.waitingFor === expected);

      await api("PATCH", `/apis/rbac.authorization.k8s.io/v1/namespaces/${namespace}/roles/operator`, {
        rules: [rule],
      });
      await passTimeUntil(clock, () => election.leading && election.waitingFor === undefined);
      expect(election.waitingFor).toBeUndefined();
    },
  );

  test("names a policy that denies its renewals, until that ends", async ({
    join,
    cluster,
    namespace,
    clock,
    onTestFinished,
  }) => {
    let denial: number | undefined;
    await foreignWebhook({ cluster, namespace, onTestFinished }, "leases", () => denial);
    const candidate = join("a", cluster.kubeconfig, clock);
    const { election } = candidate;
    await leads(candidate);
    // A ValidatingAdmissionPolicy's default, and also the answer to a renewal of a term that is over.
    denial = 422;
    await passTimeUntil(clock, () => candidate.events.includes("paused"));
    expect(election.waitingFor).toContain("against policy");

    denial = undefined;
    await passTimeUntil(clock, () => election.leading && election.waitingFor === undefined);
  });

  test("names the Lease before it is read, and a missing namespace", async ({ join, cluster, clock }) => {
    const { election } = join("a", cluster.kubeconfig, clock, "no-such-namespace");
    expect(election.waitingFor).toBe("the Lease no-such-namespace/lead");
    await until(() => election.waitingFor === "the namespace no-such-namespace, to hold the Lease");
  });
});

test.for([
  [{ identity: "" }, "identity must be a non-empty string; received ''"],
  [{ retryMs: NaN }, "retryMs must be a number above 0; received NaN"],
  [{ leaseMs: 10_000 }, "leaseMs must be above renewDeadlineMs (10000); received 10000"],
  [{ retryMs: 5_000 }, "renewDeadlineMs must be above twice retryMs (5000); received 10000"],
] as const)("refuses %o", ([options, message], { cluster }) => {
  const client = new Client({ kubeconfig: cluster.kubeconfig });
  expect(() => new Election({ client, namespace: "n", name: "lead", identity: "a", ...options })).toThrow(message);
});
