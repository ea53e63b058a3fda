import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import jsonPatch, { type Operation } from "fast-json-patch";
import { apiPath, ready } from "../contenders.js";
import { load, type Exchange, type Load, type LoadOptions } from "../load.js";
import { podOf, reviewOf, username, type Pod } from "../pod.js";
import type { Program } from "../program.js";
import type { Comparison, Growth } from "../scenario.js";
import type { Side, Stage } from "../stage.js";

type Phase = "mutate" | "validate";

export interface Response {
  uid: string;
  allowed: boolean;
  patch?: string;
  status?: { message?: string };
}

export interface Work {
  side: Side;
  phase: Phase;
  bytes: number;
  /** None of the pods is one that must be denied. */
  allPass?: boolean;
  connections: number;
  /** Every side gets this many reviews first, in which V8 optimises its code. */
  warmUp: number;
  atLeast: LoadOptions["atLeast"];
}

export const podReviews = { bytes: 6000, connections: 16, warmUp: 8000, atLeast: { reviews: 2000, durationMs: 3000 } };

function mutated(original: Pod): Pod {
  const pod = structuredClone(original);
  pod.metadata.labels.team = pod.metadata.namespace;
  pod.metadata.annotations["example.com/created-by"] = username;
  pod.metadata.annotations["policy.pepr.dev/policy"] = "succeeded";
  pod.spec.securityContext = { runAsNonRoot: true, runAsUser: 1000 };
  for (const container of pod.spec.containers) {
    container.securityContext = { allowPrivilegeEscalation: false };
    container.imagePullPolicy = "Always";
  }
  return pod;
}

/** Throws unless the response is what fixtures/modules/policy.js should make of the pod. */
export function checkAnswer(phase: Phase, pod: Pod, { allowed, patch = "", status }: Response): void {
  if (phase === "mutate") {
    const operations = JSON.parse(Buffer.from(patch, "base64").toString() || "[]") as Operation[];
    assert.deepEqual([allowed, jsonPatch.applyPatch(pod, operations, true, false).newDocument], [true, mutated(pod)]);
  } else {
    const denial = pod.spec.hostNetwork ? "the pod uses the host's network" : "";
    assert.deepEqual([allowed, status?.message ?? ""], [!denial, denial]);
  }
}

/** Eight pods, of which one must be denied. */
async function checkedExchanges(
  server: Program,
  path: string,
  { side, phase, bytes, allPass }: Work,
): Promise<Exchange[]> {
  const exchanges: Exchange[] = [];
  for (let index = 0; index < 8; index++) {
    const uid = randomUUID();
    const pod = podOf(`shop-${index}`, `team-${index}`, bytes);
    if (index === 7 && !allPass) pod.spec.hostNetwork = true;
    const review = reviewOf(uid, pod);
    const { status, text } = await server.fetch(path, review);
    assert.equal(status, 200, text);
    const { response } = JSON.parse(text) as { response: Response };
    assert.equal(response.uid, uid);
    if (side !== "bare") checkAnswer(phase, pod, response);
    exchanges.push({ body: JSON.stringify(review), answer: text });
  }
  return exchanges;
}

export async function review(stage: Stage, server: Program, work: Work): Promise<Load & { cpuUs: number }> {
  const path = `/${work.phase}/${apiPath}?timeout=10s`;
  const exchanges = await checkedExchanges(server, path, work);
  const options = { ...work, path, exchanges, port: await server.port(), ca: stage.cluster.tls.ca };
  await load({ ...options, atLeast: { reviews: work.warmUp, durationMs: 0 } });
  const before = await server.usage();
  const result = await load(options);
  return { ...result, cpuUs: (((await server.usage()).cpuMs - before.cpuMs) * 1000) / result.count };
}

export async function startPolicy(stage: Stage, side: Side, env?: NodeJS.ProcessEnv): Promise<Program> {
  const server = await stage.start(side, side === "bare" ? "bare-server" : "policy", { env });
  await (side === "bare" ? server.answers("/") : ready(side, server));
  return server;
}

export const reviews: Comparison = {
  kind: "comparison",
  name: "reviews",
  sides: ["pepr", "keelson", "bare"],
  rows: [
    { label: "Reviews, 5 mutations", figure: "mutateRate", unit: "/s", target: 8, ofBare: 0.65 },
    { label: "Reviews, 5 mutations: p99", figure: "mutateP99", unit: "ms", target: 1 },
    { label: "Reviews, 5 mutations: CPU each", figure: "mutateCpu", unit: "µs" },
    { label: "Reviews, 10 validations", figure: "validateRate", unit: "/s", target: 8, ofBare: 0.65 },
    { label: "Reviews, 10 validations: p99", figure: "validateP99", unit: "ms", target: 1 },
    { label: "Reviews, 10 validations: CPU each", figure: "validateCpu", unit: "µs" },
    { label: "Reviews: peak memory", figure: "peak", unit: "MB" },
  ],
  async measure(stage, side) {
    const server = await startPolicy(stage, side);
    const work = { ...podReviews, side };
    const mutate = await review(stage, server, { ...work, phase: "mutate" });
    const validate = await review(stage, server, { ...work, phase: "validate" });
    return {
      ...{ mutateRate: mutate.perSecond, mutateP99: mutate.p99Ms, mutateCpu: mutate.cpuUs },
      ...{ validateRate: validate.perSecond, validateP99: validate.p99Ms, validateCpu: validate.cpuUs },
      peak: (await server.usage()).peakMb,
    };
  },
};

export const bindings: Growth = {
  kind: "growth",
  name: "bindings",
  title: "15 and 150 bindings on other kinds",
  // They add no work to a pod's review, so the limit allows only for noise.
  rows: [{ label: "CPU for a pod's review", figure: "cpu", unit: "µs", limit: 1.5 }],
  async measure(stage, size) {
    const server = await startPolicy(stage, "keelson", { OTHER_BINDINGS: size === "small" ? "15" : "150" });
    const work = { ...podReviews, side: "keelson", phase: "validate" } as const;
    return { cpu: (await review(stage, server, work)).cpuUs };
  },
};

export const largeReview: Growth = {
  kind: "growth",
  name: "large-review",
  title: "A review of 100 kB and of 1 MB",
  rows: [
    { label: "Time for 5 mutations", figure: "time", unit: "ms", limit: 10 },
    { label: "Peak memory added by them", figure: "peak", unit: "MB", limit: 10 },
  ],
  async measure(stage, size) {
    const server = await startPolicy(stage, "keelson");
    const idle = await server.usage();
    const bytes = size === "small" ? 1e5 : 1e6;
    const work = {
      side: "keelson",
      phase: "mutate",
      bytes,
      connections: 1,
      warmUp: 40,
      atLeast: { reviews: 40, durationMs: 500 },
    } as const;
    const { medianMs } = await review(stage, server, work);
    return { time: medianMs, peak: (await server.usage()).peakMb - idle.peakMb };
  },
};
