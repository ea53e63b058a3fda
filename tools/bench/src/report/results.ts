import { availableParallelism, cpus, totalmem, type } from "node:os";
import type { Access } from "@keelson/control-plane";
import { api } from "../api.js";
import type { Samples, Scenario } from "../scenario.js";
import { scenarios } from "../scenarios/index.js";

/** By scenario name. */
export type Results = Record<string, { machine: string; samples: Samples }>;

type OfKind<K> = Extract<Scenario, { kind: K }>;

/** The scenarios of one kind that have results. */
export function measured<K extends Scenario["kind"]>(kind: K, results: Results): (OfKind<K> & { samples: Samples })[] {
  return scenarios
    .filter((scenario): scenario is OfKind<K> => scenario.kind === kind && scenario.name in results)
    .map(scenario => ({ ...scenario, samples: results[scenario.name]!.samples }));
}

export async function describeMachine(cluster: Access): Promise<string> {
  const { gitVersion } = await api<{ gitVersion: string }>(cluster, "GET", "/version");
  const hardware = `${availableParallelism()} cores (${cpus()[0]?.model.trim()}), ${Math.round(totalmem() / 2 ** 30)} GB`;
  return `${hardware}, ${type()} ${process.arch}, Node ${process.versions.node}, kube-apiserver ${gitVersion}`;
}
