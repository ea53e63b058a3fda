import { createHash } from "node:crypto";
import type { HandlerReport } from "@keelson/admission";
import type { KubernetesObject } from "@keelson/client";
import { results } from "./crds.js";

/** What one rule made of one object. Its message must hold no value of a Secret. */
export interface Finding extends Pick<HandlerReport, "outcome" | "message" | "exception"> {
  /** The capability's name. */
  policy: string;
  rule: string;
}

export interface Scope {
  apiVersion: string;
  kind: string;
  name: string;
  namespace?: string;
  uid: string;
}

/** An object, and what the rules made of it. */
export interface Judgement {
  scope: Scope;
  findings: readonly Finding[];
}

type Result = (typeof results)[number];

/** A PolicyReport or a ClusterPolicyReport, as Keelson writes it. */
export interface PolicyReport extends KubernetesObject {
  scope: Scope;
  summary: Record<Result, number>;
  results: {
    source: string;
    policy: string;
    rule: string;
    result: Result;
    message?: string;
    scored: boolean;
    timestamp: { seconds: number; nanos: number };
    /** `outcome` tells `denied` from `audited`, and `error` from `timeout`. `exception` names the one behind a `skip`. */
    properties?: { outcome: Finding["outcome"]; exception?: string };
  }[];
}

export const reporterLabel = "keelson.dev/reporter";
/** `<digest of the judgement>/<the report's generation once that was written>` */
const writtenAnnotation = "keelson.dev/written";

const resultOf: Record<Finding["outcome"], Result> = {
  ...{ allowed: "pass", unchanged: "pass", mutated: "pass" },
  ...{ denied: "fail", audited: "fail", warned: "warn" },
  ...{ excepted: "skip", error: "error", timeout: "error" },
};

export function isViolation({ outcome }: Finding): boolean {
  return resultOf[outcome] === "fail" || resultOf[outcome] === "warn";
}

export function isError({ outcome }: Finding): boolean {
  return resultOf[outcome] === "error";
}

/** Whether a report says this, and nobody has edited it since. Its metadata is enough, so no report need be cached whole. */
export function says(
  { annotations, generation = 0 }: KubernetesObject["metadata"] = {},
  judgement: Judgement,
): boolean {
  const [digest, written] = annotations?.[writtenAnnotation]?.split("/") ?? [];
  return digest === digestOf(judgement) && generation === Number(written);
}

/** @param generation That of the report which this replaces. */
export function reportOf(
  judgement: Judgement,
  { name, reporter, generation, now }: { name: string; reporter: string; generation: number; now: number },
): PolicyReport {
  const { scope, findings } = judgement;
  const { namespace, ...owner } = scope;
  const timestamp = { seconds: Math.floor(now / 1000), nanos: Math.floor(now % 1000) * 1e6 };
  const countOf = (result: Result): number => findings.filter(({ outcome }) => resultOf[outcome] === result).length;
  return {
    metadata: {
      ...{ name, namespace, ownerReferences: [owner] },
      labels: { "app.kubernetes.io/managed-by": "keelson", [reporterLabel]: reporter },
      annotations: { [writtenAnnotation]: `${digestOf(judgement)}/${generation + 1}` },
    },
    scope,
    summary: Object.fromEntries(results.map(result => [result, countOf(result)])) as PolicyReport["summary"],
    results: findings.map(({ policy, rule, outcome, message, exception }) => ({
      ...{
        source: reporter,
        policy,
        rule,
        result: resultOf[outcome],
        message,
        scored: outcome !== "warned",
        timestamp,
      },
      properties: outcome === "allowed" ? undefined : { outcome, exception },
    })),
  };
}

function digestOf({ scope: { apiVersion, uid }, findings }: Judgement): string {
  const rows = findings.map(({ policy, rule, outcome, message, exception }) => [
    policy,
    rule,
    outcome,
    message,
    exception,
  ]);
  return createHash("sha256")
    .update(JSON.stringify([apiVersion, uid, rows]))
    .digest("hex")
    .slice(0, 32);
}
