import { EventEmitter } from "node:events";
import type { AdmissionRequest, HandlerReport, ReviewReport } from "@keelson/admission";
import type { Cause, Deeds, Handled } from "@keelson/controller";
import type { Logger } from "pino";
import { metadataOf, nameIn } from "../plan/matcher.js";
import { Recent } from "./recent.js";
import { Starts } from "./starts.js";

/** One call of a `Watch`, `Reconcile` or `Finalize`. It holds names and paths, and never a value or an error's message. */
export interface RunRecord
  extends Deeds, Pick<Handled, "action" | "phase" | "kind" | "namespace" | "attempt" | "outcome"> {
  /** When it ended, in epoch milliseconds. */
  at: number;
  binding: string;
  name: string;
  causes: readonly Cause[];
  waitMs: number;
  durationMs: number;
  /** The error's name, and its HTTP status if it has one. */
  error?: string;
}

/** One review. A denial's message may quote the object, so that is only in the log, under the same `uid`. */
export interface ReviewRecord extends Pick<ReviewReport, "phase" | "allowed" | "durationMs"> {
  at: number;
  uid: string;
  operation: string;
  subResource: string | undefined;
  dryRun: boolean;
  user: string | undefined;
  bindings: ReviewedBinding[];
}

export interface ReviewedBinding {
  binding: string;
  outcome: HandlerReport["outcome"] | "skipped";
  /** Why it skipped the request. */
  reason?: string;
}

export interface Place {
  group: string;
  kind: string;
  plural: string;
  namespace?: string;
  name: string;
}

/** For runs, and again for reviews. */
const limits = { perKey: 20, count: 4000, bytes: 2 * 2 ** 20 };

/** What this process has lately done for each object. It emits each run's record. */
export class History extends EventEmitter<{ run: [RunRecord] }> {
  readonly #runs = new Recent(limits, runBytes);
  readonly #starts = new Starts();
  readonly #reviews = new Recent(limits, reviewBytes);
  readonly #skips = new WeakMap<AdmissionRequest, ReviewedBinding[]>();

  constructor(private readonly log: Logger) {
    super();
  }

  about({ group, kind, plural, namespace, name }: Place): { runs: RunRecord[]; reviews: ReviewRecord[] } {
    const starts = this.#starts.about(group, kind, namespace, name);
    const runs = [...starts, ...this.#runs.get(keyOf(group, kind, namespace, name))];
    return {
      runs: runs.sort((one, other) => one.at - other.at).slice(-limits.perKey),
      reviews: this.#reviews.get(keyOf(group, plural, namespace, name)),
    };
  }

  ran(handled: Handled, agoMs: number): void {
    const { name: binding, action, phase, group, kind, namespace, objectName: name, attempt, outcome } = handled;
    const at = Date.now() - Math.round(agoMs);
    const logs = this.log.isLevelEnabled("debug");
    const isHeard = logs || this.listenerCount("run") > 0;
    // Finding the changed paths costs more than most calls of a Watch do.
    const causes = handled.causes({ paths: isHeard || action !== "watch" });
    const isKept = this.#starts.take(handled, causes, at);
    if (isKept && !isHeard) return;
    const [waitMs, durationMs] = [Math.round(handled.waitMs), Math.round(handled.durationMs)];
    // prettier-ignore
    const record: RunRecord = { at, binding, action, phase, kind, namespace, name, attempt, causes, waitMs, durationMs, outcome };
    if (handled.did) Object.assign(record, handled.did);
    if (outcome !== "succeeded") record.error = nameOf(handled.error);
    if (!isKept) this.#runs.add(keyOf(group, kind, namespace, name), record);
    if (logs) this.log.debug(record, "Run");
    this.emit("run", record);
  }

  skipped(request: AdmissionRequest, binding: string, reason: string): void {
    const skips = this.#skips.get(request) ?? [];
    if (skips.push({ binding, outcome: "skipped", reason }) === 1) this.#skips.set(request, skips);
  }

  reviewed(
    request: AdmissionRequest,
    { phase, allowed, durationMs }: ReviewReport,
    handlers: readonly HandlerReport[],
  ): void {
    const { uid, operation, subResource, resource, dryRun = false, userInfo } = request;
    const bindings = handlers.map(({ name, outcome }): ReviewedBinding => ({ binding: name, outcome }));
    bindings.push(...(this.#skips.get(request) ?? []));
    this.#skips.delete(request);
    // With `generateName`, an object has no name until the mutations are over.
    const name = nameIn(request) || metadataOf(request)?.name;
    if (!name || !resource) return;
    const { group = "", resource: plural } = resource;
    const key = keyOf(group, plural, !group && plural === "namespaces" ? "" : request.namespace, name);
    const [at, user] = [Date.now(), userInfo?.username];
    this.#reviews.add(key, { at, uid, phase, operation, subResource, dryRun, user, allowed, durationMs, bindings });
  }
}

function keyOf(group: string, type: string, namespace: string | undefined, name: string): string {
  return `${group}/${type}/${namespace ?? ""}/${name}`;
}

function nameOf(thrown: unknown): string {
  try {
    const { name, status } = Object(thrown) as { name?: unknown; status?: unknown };
    const known = thrown instanceof Error && typeof name === "string" && /^\w{1,60}$/.test(name) ? name : "Error";
    return typeof status === "number" ? `${known} ${status}` : known;
  } catch {
    return "Error";
  }
}

// Estimates of the heap that a record holds. Names of bindings and kinds are shared, and count for nothing.
function textBytes(texts: readonly (string | undefined)[] | undefined): number {
  let bytes = 0;
  if (texts) for (const text of texts) bytes += 32 + (text?.length ?? 0);
  return bytes;
}

function runBytes({ name, causes, applied, unchanged, pruned, status, wrote }: RunRecord): number {
  let bytes = 400 + name.length;
  for (const each of causes) if (each.phase) bytes += 100 + textBytes([each.name, each.manager]);
  for (const { paths, taken } of causes) bytes += textBytes(paths) + textBytes(taken);
  return bytes + textBytes(applied) + textBytes(unchanged) + textBytes(pruned) + textBytes(status) + textBytes(wrote);
}

function reviewBytes({ uid, operation, subResource, user, bindings }: ReviewRecord): number {
  let bytes = 300 + textBytes([uid, operation, subResource, user]);
  for (const { reason } of bindings) bytes += 56 + (reason ? 100 + reason.length : 0);
  return bytes;
}
