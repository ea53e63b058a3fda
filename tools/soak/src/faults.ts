import { setTimeout as sleep } from "node:timers/promises";
import type { LinkRequest } from "@keelson/control-plane";
import { paths } from "./cluster.js";
import { factsOf, now, type History } from "./history.js";
import { overload } from "./overload.js";
import type { Random } from "./random.js";
import type { Replica } from "./replica.js";
import type { Rig } from "./rig.js";
import { until } from "./wait.js";

export interface Scene {
  rig: Rig;
  replica: Replica;
  random: Random;
}

/** Resolves once the fault may be healed. `false` means that it met no request, and does not count. */
type Fault = (scene: Scene) => Promise<boolean | void>;

/** Twice the deadline, so that a starved process can be told from one that never notices. */
const silenceLimitMs = 30_000;
const hitLimitMs = 3000;

function hold({ rig: { signal }, random }: Scene, leastMs: number, mostMs: number): Promise<void> {
  return sleep(random.between(leastMs, mostMs), undefined, { signal });
}

/** Keeps an interception in force for a while, and then until it has met a request. */
async function intercept(scene: Scene, begin: (hit: () => true) => void): Promise<boolean> {
  let hits = 0;
  begin(() => (hits++, true));
  await hold(scene, 200, 1200);
  return until(() => hits > 0, { limitMs: hitLimitMs, signal: scene.rig.signal });
}

function refuse(status: number, headers?: Record<string, string>): Fault {
  return scene =>
    intercept(scene, match => {
      scene.replica.link.respondWith(status, { match, headers });
      // Only a new watch can be refused.
      if (scene.random.oneIn(3)) scene.replica.link.cut();
    });
}

/** Freezes the open connections, and times how long each watch takes to come back. */
async function freeze({ rig: { record, signal }, replica: { link, process } }: Scene): Promise<void> {
  // Calls of fresh() list the grants all the time, which could not be told from their watch's return.
  const silent = new Set(
    link.requests.filter(({ watch, path }) => watch && path !== paths.grants).map(({ path }) => path),
  );
  const before = new Set<LinkRequest>(link.requests);
  link.freeze();
  const at = now();
  const allReplaced = (): boolean => {
    for (const request of link.requests) {
      const { method, path } = request;
      if (before.has(request) || method !== "GET" || !silent.delete(path)) continue;
      record("silence", { at, process, path, until: now(), replaced: true });
    }
    return silent.size === 0;
  };
  await until(allReplaced, { limitMs: silenceLimitMs, signal });
  for (const path of silent) record("silence", { at, process, path, until: now(), replaced: false });
}

function outage(leastMs: number, mostMs: number): Fault {
  return async scene => {
    const { replica, rig } = scene;
    replica.link.cut({ newConnections: true });
    await hold(scene, leastMs, mostMs);
    if (replica.servingPort === undefined) return;
    const allBehind = async (): Promise<boolean> => {
      const staleness = await replica.staleness();
      return staleness.length > 0 && staleness.every(seconds => seconds > 0);
    };
    const behind = await until(allBehind, { limitMs: 15_000, everyMs: 500, signal: rig.signal });
    const healthy = (await replica.get("/healthz")).status === 200;
    const ready = (await replica.get("/readyz")).status === 200;
    rig.record("outage", { process: replica.process, behind, healthy, ready, admission: replica.role === "admission" });
  };
}

function replace(signal: "SIGKILL" | "SIGTERM", { older = false } = {}): Fault {
  return async ({ replica, random }) => {
    await replica.stop(signal);
    // A slow load leaves time to ask for a verdict before it has finished.
    replica.link.delay(random.between(100, 400));
    await replica.start({ older });
  };
}

export const replicaFaults = {
  frozen: freeze,
  async blackHole(scene) {
    scene.replica.link.freeze({ newConnections: true });
    await hold(scene, 500, 4000);
  },
  async cut(scene) {
    scene.replica.link.cut();
    await hold(scene, 200, 800);
  },
  outage: outage(500, 2500),
  /** Long enough for a leader to pause, and often to be replaced. */
  partition: outage(10_500, 18_000),
  async slow(scene) {
    scene.replica.link.delay(scene.random.between(100, 1500));
    if (scene.random.oneIn(2)) scene.replica.link.fragment(scene.random.between(50, 500));
    await hold(scene, 500, 2000);
  },
  status429: refuse(429, { "retry-after": "1" }),
  status500: refuse(500),
  lostReply: scene =>
    intercept(scene, hit => {
      const times = scene.random.between(1, 4);
      scene.replica.link.dropReply({ times, match: ({ method }) => method !== "GET" && hit() });
    }),
  overload,
  killed: replace("SIGKILL"),
  terminated: replace("SIGTERM"),
  olderRelease: replace("SIGTERM", { older: true }),
} satisfies Record<string, Fault>;

export const serverFaults = { restart: "restartApiServer", compaction: "loseHistory" } as const;

export const faultSorts = [...Object.keys(replicaFaults), "webhooksDown", "status410", ...Object.keys(serverFaults)];

export function unusedSorts(history: History): string[] {
  const used = new Set(factsOf(history, "fault").map(({ sort }) => sort));
  return faultSorts.filter(sort => !used.has(sort));
}
