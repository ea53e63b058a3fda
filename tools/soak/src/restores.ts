import type { Snapshot } from "@keelson/control-plane";
import { paths } from "./cluster.js";
import { factsOf, now, type History, type Route } from "./history.js";
import type { Replica } from "./replica.js";
import type { Rig } from "./rig.js";
import { until } from "./wait.js";
import type { Sites } from "./workload/sites.js";

/** Room for a takeover, and for the audit with which a watch finds a restore that it has missed. */
const patienceMs = 120_000;

/**
 * Puts etcd back to each snapshot under the running replicas. That undoes acknowledged writes, so the other checks end
 * here. The module must arrive at the restored state, and then follow changes whose versions it has seen before.
 */
export async function restoreEach(rig: Rig, snapshots: Snapshot[], replicas: Replica[], sites: Sites): Promise<void> {
  const { plane, cluster, record, signal } = rig;
  for (const [index, snapshot] of snapshots.entries()) {
    record("restoring", {});
    await plane.restore(snapshot);
    record("fault", { sort: "restore", target: "server" });
    const since = now();
    let problems: string[] = [];
    const recover = async (routes: Route[]): Promise<boolean> => {
      const isOver = async (): Promise<boolean> =>
        (problems = await owed(rig, since, routes, replicas, sites)).length === 0;
      return until(isOver, { limitMs: patienceMs, everyMs: 1000, signal });
    };
    // A restored ledger rightly says that the restored states have been handled.
    if (await recover(["watch", "reconcile"])) {
      const text = String(1e6 + index);
      for (const { metadata } of await cluster.list(paths.notes))
        await cluster.insist("PATCH", `${paths.notes}/${metadata.name}`, { data: { seq: text } });
      for (const { metadata } of await sites.look())
        await cluster.insist("PATCH", `${paths.sites}/${metadata.name}`, { spec: { text } }, 404);
      await recover(["watch", "reconcile", "resume"]);
    }
    record("restored", { since, problems });
    if (problems.length > 0) return;
  }
}

async function owed(
  { cluster, history }: Rig,
  since: number,
  routes: Route[],
  replicas: Replica[],
  sites: Sites,
): Promise<string[]> {
  const notes = await cluster.list(paths.notes);
  const calls = factsOf(history, "call").sort((a, b) => a.at - b.at);
  const unseen = routes.flatMap(route => {
    const last = new Map(calls.filter(call => call.route === route).map(call => [call.name, call]));
    return notes.flatMap(({ metadata: { name, uid }, data }) => {
      const call = last.get(name);
      const isCurrent = call?.uid === uid && call.seq === Number(data?.seq) && call.phase !== "DELETED";
      return isCurrent ? [] : `no ${route} handler has the present state of ${name}`;
    });
  });
  const terminating = (await sites.look()).filter(({ metadata }) => metadata.deletionTimestamp);
  const problems = [
    ...unseen,
    ...terminating.map(({ metadata }) => `${metadata.name} is still terminating`),
    ...(await sites.stale()).map(name => `the child or status of ${name} is out of date`),
  ];
  for (const replica of replicas) {
    if (!(await replica.hasCaughtUp())) problems.push(`${replica.process} has not caught up`);
    if (!hasWritten(history, replica.process, since)) problems.push(`${replica.process} cannot write to the store`);
  }
  return problems;
}

function hasWritten(history: History, process: string, since: number): boolean {
  const own = factsOf(history, "acknowledged", "wroteAgain").filter(({ by, at }) => by === process && at > since);
  return own.filter(fact => fact.type === "wroteAgain" || fact.key === "counter").length >= 3;
}
