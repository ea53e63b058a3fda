import { oneLine } from "../output.js";

export interface Decision {
  pod: string;
  phase: "mutate" | "validate";
  allowed: boolean;
  uid?: string;
  operation?: string;
  kind?: string;
  namespace?: string;
  name: string;
  message?: string;
  warnings: string[];
  patch?: unknown;
}

interface Line extends Pick<Decision, "uid" | "operation" | "namespace"> {
  msg?: string;
  name?: string;
  kind?: string | { kind?: string };
  phase?: Decision["phase"];
  warnings?: string[];
  res?: { allowed?: boolean; patch?: string; patchType?: string; warnings?: string[]; status?: { message?: string } };
}

/** Reads Keelson's log line for a review, or Pepr's. Undefined for any other line, since modules log what they like. */
export function decisionIn(text: string, pod: string): Decision | undefined {
  if (!text.includes('"msg":"Check response"')) return undefined;
  try {
    const { msg, res, uid, operation, kind, namespace, name = "", phase, warnings } = JSON.parse(text) as Line;
    if (msg !== "Check response" || !res) return undefined;
    return {
      ...{ pod, uid, operation, namespace },
      phase: phase ?? (res.patchType || res.warnings ? "mutate" : "validate"),
      allowed: res.allowed === true,
      kind: typeof kind === "string" ? kind : kind?.kind,
      name: name.replace(/^\//, ""),
      message: res.status?.message,
      warnings: [...(warnings ?? res.warnings ?? [])],
      patch: res.patch ? JSON.parse(Buffer.from(res.patch, "base64").toString()) : undefined,
    };
  } catch {
    return undefined;
  }
}

export function formatDecision(decision: Decision): string {
  const { phase, allowed, operation, kind, namespace, name, uid, message, warnings, patch } = decision;
  const mark =
    phase === "mutate" ? (allowed ? "🔀  MUTATE  " : "🚫  MUTATE  ") : allowed ? "✅  VALIDATE" : "❌  VALIDATE";
  const subject = [operation, kind, [namespace, name].filter(Boolean).join("/"), uid && `(${uid})`].filter(Boolean);
  const details = [message, ...warnings.map(warning => `warning: ${warning}`), patch && JSON.stringify(patch)];
  const indented = details.flatMap(detail => (detail ? `    ${oneLine(String(detail))}` : []));
  return [`${mark}  ${oneLine(subject.join(" "))}`, ...indented].join("\n");
}
