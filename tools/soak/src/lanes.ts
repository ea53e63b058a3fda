import { setTimeout as sleep } from "node:timers/promises";
import { byShard } from "./checks/by-shard.js";
import { converges, netted } from "./checks/converges.js";
import { replicaFaults, serverFaults } from "./faults.js";
import { factsOf, now, type History } from "./history.js";
import { Random } from "./random.js";
import type { Replica } from "./replica.js";
import type { Rig } from "./rig.js";
import { until } from "./wait.js";

type Sort = keyof typeof replicaFaults;
/** Whether a lane that is in this round should stop. */
type Over = (round: number) => boolean;

const brief: Sort[] = ["cut", "slow", "status429", "status500", "lostReply"];
const endings: Sort[] = ["killed", "terminated", "olderRelease"];
const everyRound: Sort[] = [...brief, ...brief, ...brief, "lostReply", "outage", "blackHole", "frozen"];

/**
 * Injects faults into one replica, one at a time, in shuffled rounds. Lanes run side by side, so faults overlap across
 * replicas and with the server's. Between them, the first rounds hold every sort.
 */
export async function replicaLane(rig: Rig, replica: Replica, index: number, over: Over): Promise<void> {
  const { seed, record, signal } = rig;
  for (let round = 0; !over(round); round++) {
    const dealer = new Random(seed, `${replica.name}/${round}`);
    const ending: Sort = endings[(index + round) % endings.length]!;
    // Either one can leave the module without a leader for 15 s, during which there is little to check.
    const grave: Sort = round > 0 && dealer.oneIn(2) ? "partition" : ending;
    const load: Sort[] = replica.role === "admission" ? ["overload"] : [];
    const sorts = dealer.shuffled<Sort>([
      ...everyRound,
      ...load,
      grave,
      ...(round + index === 0 ? ["partition" as const] : []),
    ]);
    for (const [position, sort] of sorts.entries()) {
      if (over(round)) return;
      const random = new Random(seed, `${replica.name}/${round}/${position}`);
      const at = now();
      const hit = await replicaFaults[sort]({ rig, replica, random });
      replica.heal();
      if (hit !== false) record("fault", { at, sort, target: replica.name });
      await sleep(random.between(0, 800), undefined, { signal });
    }
  }
}

/** Restarts the API server, with and without compacting its history. Both happen early on, and then less often. */
export async function serverLane(rig: Rig, replicas: Replica[], over: Over): Promise<void> {
  const { seed, plane, history, record, signal } = rig;
  const random = new Random(seed, "server");
  /** Notes change before their watches return, so that the next list has a net difference to find. */
  const withoutHistory = async (sort: string, lose: () => Promise<void> | void): Promise<number> => {
    const at = now();
    for (const replica of replicas) replica.notesWithheld = true;
    await lose();
    const downMs = now() - at;
    await sleep(random.between(2000, 4000), undefined, { signal });
    await until(() => changedTwice(history, at), { limitMs: 10_000, signal });
    for (const replica of replicas) replica.notesWithheld = false;
    record("historyLost", { at, until: now() });
    record("fault", { at, sort, target: "server" });
    return downMs;
  };
  // Unlike a restart, this is over too soon to cost the leader its Lease, however slow the machine is.
  const expire = (): void => {
    for (const replica of replicas.filter(({ role, servingPort }) => role === "watcher" && servingPort)) {
      replica.notesExpired = true;
      replica.link.cut();
    }
  };

  let downMs = 0;
  for (let round = 0; !over(round); round++) {
    for (const sort of random.shuffled(["restart", "compaction"] as const)) {
      // A leader that meets a net difference must outlive the loss, which the replicas' own faults can prevent.
      const soon = round === 0 || byShard(converges)(history).evidence[netted] === 0;
      const upMs = soon ? random.between(10_000, 20_000) : random.between(30_000, 60_000);
      // On a slow machine the server would otherwise be away too often for the module to do anything.
      const halfway = (): Promise<boolean> =>
        until(() => over(round), { limitMs: Math.max(upMs, 3 * downMs) / 2, signal });
      if (await halfway()) return;
      await withoutHistory("status410", expire);
      if (await halfway()) return;
      downMs = await withoutHistory(sort, plane[serverFaults[sort]]);
    }
  }
}

/** Now and then, the second API server hears from etcd late. */
export async function lagLane({ second, seed, record, signal }: Rig, over: Over): Promise<void> {
  const random = new Random(seed, "lag");
  for (let round = 0; second && !over(round); round++) {
    await sleep(random.between(3000, 12_000), undefined, { signal });
    const at = now();
    second.lag(random.between(200, 2500));
    await sleep(random.between(2000, 6000), undefined, { signal });
    second.lag(0);
    record("fault", { at, sort: "lag", target: "server" });
  }
}

/** Now and then, the API server can reach no admission replica. */
export async function webhookLane({ webhooks, seed, record, signal }: Rig, over: Over): Promise<void> {
  const random = new Random(seed, "webhooks");
  for (let round = 0; !over(round); round++) {
    await sleep(random.between(5000, 15_000), undefined, { signal });
    const at = now();
    await webhooks.interrupt(() => sleep(random.between(1000, 2500), undefined, { signal }));
    record("fault", { at, sort: "webhooksDown", target: "server" });
  }
}

function changedTwice(history: History, since: number): boolean {
  const uids = factsOf(history, "note").flatMap(({ at, uid }) => (at > since ? uid : []));
  return new Set(uids).size < uids.length;
}
