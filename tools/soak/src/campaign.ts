import { setMaxListeners } from "node:events";
import { writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { createLink, startControlPlane, type Snapshot } from "@keelson/control-plane";
import { judge, secondSighting } from "./checks/index.js";
import { Cluster } from "./cluster.js";
import { unusedSorts } from "./faults.js";
import { campaignName, factsOf, now, recorder, type Fact } from "./history.js";
import { lagLane, replicaLane, serverLane, webhookLane } from "./lanes.js";
import { LeakScanner } from "./leaks.js";
import type { Options } from "./options.js";
import { Random } from "./random.js";
import { Replica, type Role } from "./replica.js";
import { restoreEach } from "./restores.js";
import type { Rig } from "./rig.js";
import { startService } from "./service.js";
import { recordStalls, stallsIn } from "./stalls.js";
import { until } from "./wait.js";
import { notes } from "./workload/notes.js";
import { secrets, tickets } from "./workload/reviews.js";
import { tryRules } from "./workload/rules.js";
import { Sites } from "./workload/sites.js";

export interface CampaignOptions extends Options {
  /** Filled as the run goes, so that an interrupted one leaves what it has. */
  history: Fact[];
  /** Given each line of the replicas' output. */
  log(line: string): void;
  progress(line: string): void;
  signal: AbortSignal;
}

const roles: Role[] = ["admission", "admission", "watcher", "watcher", "watcher"];
/** How much longer faults go on while a check still lacks evidence. */
const overtimeMs = 120_000;
/** Room for a takeover, a request on a frozen connection, and a retry at the longest backoff. */
const settleMs = 120_000;

/** Runs the campaign. However it ends, its processes have gone by then. */
export async function runCampaign(options: CampaignOptions): Promise<void> {
  const { seed, sharding, history, log } = options;
  const ended = new AbortController();
  const signal = AbortSignal.any([options.signal, ended.signal]);
  setMaxListeners(0, signal);
  const record = recorder(campaignName, fact => history.push(fact));
  recordStalls(record);

  const plane = await startControlPlane({ signal });
  const replicas: Replica[] = [];
  try {
    const directory = dirname(plane.kubeconfig);
    const tlsFiles = { cert: join(directory, "webhook.crt"), key: join(directory, "webhook.key") };
    await Promise.all([writeFile(tlsFiles.cert, plane.tls.cert), writeFile(tlsFiles.key, plane.tls.key)]);
    const cluster = new Cluster(plane.access, signal);
    const second = options.twoServers ? await plane.addApiServer() : undefined;
    const ports = [plane, second].flatMap(server => (server ? Number(new URL(server.url).port) : []));
    const front = second ? { ...plane.access, url: (await startService(() => ports, signal)).url } : plane;
    const webhookPorts = (): number[] =>
      replicas.flatMap(({ role, servingPort }) => (role === "admission" && servingPort) || []);
    const rig: Rig = {
      webhooks: await startService(webhookPorts, signal),
      second,
      seed,
      sharding,
      plane,
      cluster,
      tlsFiles,
      history,
      record,
      leaks: new LeakScanner(record),
      log,
      signal,
    };
    for (const [index, role] of roles.entries()) {
      replicas.push(new Replica(`${role}-${index}`, role, await createLink(front), rig));
    }
    await cluster.prepare();
    await Promise.all(replicas.map(replica => replica.start()));
    await cluster.register(factsOf(history, "described")[0]!.description, rig.webhooks.url);

    const sites = new Sites(rig, new Random(seed, "sites"));
    const snapshots = await injectFaults(rig, replicas, sites, options);
    options.progress("The faults have ended; waiting for the module to converge");
    await settle(rig, replicas, sites);
    // Each restore then goes further back than the last.
    await restoreEach(rig, snapshots.reverse(), replicas, sites);
  } finally {
    ended.abort();
    await Promise.all(replicas.map(replica => replica.stop("SIGKILL")));
    await Promise.all([plane.stop(), ...replicas.map(({ link }) => link.close())]);
  }
}

async function injectFaults(
  rig: Rig,
  replicas: Replica[],
  sites: Sites,
  options: CampaignOptions,
): Promise<Snapshot[]> {
  const { seed, history, leaks, signal } = rig;
  const startedAt = now();
  let stage: "running" | "finishing" | "failed" = "running";
  let working = true;
  // Unless the run has failed, first rounds are finished, so that even the shortest one has every sort of fault.
  const over = (round: number): boolean => stage === "failed" || (stage === "finishing" && round > 0);

  const referee = async (): Promise<void> => {
    const endsAt = startedAt + options.minutes * 60_000;
    const confirm = secondSighting();
    while (working && stage !== "failed") {
      leaks.report();
      const verdicts = judge(history);
      const hasEvidence = verdicts.every(({ lacking }) => lacking.length === 0) && unusedSorts(history).length === 0;
      const cause = confirm(verdicts);
      if (cause !== undefined) {
        stage = "failed";
        rig.record("stoppedEarly", { cause });
      } else if (now() > endsAt + (hasEvidence ? 0 : overtimeMs)) stage = "finishing";
      // Judging takes longer as the history grows.
      await until(() => !working, { limitMs: 4000 + history.length / 20, signal });
    }
  };
  const repeat = async (step: () => Promise<void>, pauseMs: number): Promise<void> => {
    while (working) {
      await step();
      await sleep(pauseMs, undefined, { signal });
    }
  };
  const snapshots: Snapshot[] = [];
  const takeSnapshots = async (): Promise<void> => {
    while (snapshots.length < options.restores && stage !== "failed") {
      await until(() => stage === "failed", { limitMs: (options.minutes * 60_000) / (options.restores + 1), signal });
      snapshots.push(await rig.plane.snapshot());
    }
  };
  const faults = Promise.all([
    takeSnapshots(),
    lagLane(rig, over),
    webhookLane(rig, over),
    serverLane(rig, replicas, over),
    ...replicas.map((replica, index) => replicaLane(rig, replica, index, over)),
  ]);
  const reporter = setInterval(() => {
    options.progress(`${Math.round((now() - startedAt) / 1000)} s: ${factsOf(history, "fault").length} faults`);
  }, 30_000);
  await Promise.all([
    faults.finally(() => (working = false)),
    referee(),
    repeat(notes(rig, new Random(seed, "notes")), 0),
    repeat(sites.step, 400),
    repeat(tickets(rig, new Random(seed, "tickets")), 400),
    repeat(() => tryRules(rig), 700),
    repeat(secrets(rig, new Random(seed, "secrets")), 1000),
  ]).finally(() => clearInterval(reporter));
  return factsOf(history, "stoppedEarly").length > 0 ? [] : snapshots;
}

/** Waits until nothing that must happen in the end is outstanding. */
async function settle(
  { cluster, history, record, leaks, signal }: Rig,
  replicas: Replica[],
  sites: Sites,
): Promise<void> {
  const confirm = secondSighting();
  const settled = async (): Promise<boolean> => {
    const laggards: string[] = [];
    for (const replica of replicas) if (!(await replica.hasCaughtUp())) laggards.push(replica.process);
    const staleSites = await sites.stale();
    const at = now();
    const store = await cluster.withStore(({ keys, getItem }) =>
      Object.fromEntries(keys().map(key => [key, getItem(key) ?? ""])),
    );
    record("ending", { at, until: now(), store, staleSites, laggards });
    leaks.report();
    const verdicts = judge(history);
    // A run that has failed already need not wait for the rest.
    return (
      confirm(verdicts) !== undefined || verdicts.every(each => each.pending.length + each.violations.length === 0)
    );
  };
  const from = now();
  const processes = [campaignName, ...replicas.map(({ process }) => process)];
  const patienceLeft = (): boolean => {
    const stalled = stallsIn(history);
    return now() - from - Math.max(...processes.map(name => stalled([name], from, now()))) < settleMs;
  };
  let done = false;
  const ended = async (): Promise<boolean> => (done = await settled()) || !patienceLeft();
  await until(ended, { limitMs: 5 * settleMs, everyMs: 2000, signal });
  if (!done) record("outOfPatience", {});
}
