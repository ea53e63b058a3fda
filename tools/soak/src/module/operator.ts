import { setTimeout as sleep } from "node:timers/promises";
import { a, PermanentError, type Capability, type KubernetesObject } from "keelson";
import type { Call, Outcome, Phase, Recorder, Route } from "../history.js";
import { namespaces } from "../names.js";
import { Site } from "./kinds.js";

type Subject = KubernetesObject & { data?: Record<string, string> };

/** The watcher role's bindings. Each object says how long its handler takes, and how it fails. */
export function addOperator({ When, OnSchedule, ScheduleStore }: Capability, record: Recorder): void {
  const begin = (route: Route, { metadata, data }: Subject, phase: string): Call => {
    const { name = "", uid = "" } = metadata ?? {};
    const call = { route, name, uid, phase: phase as Phase, seq: Number(data?.seq ?? 0) };
    record("call", call);
    return call;
  };
  const run = async (call: Call, signal: AbortSignal, work: () => Promise<void>): Promise<void> => {
    let outcome: Outcome = "succeeded";
    try {
      await work();
    } catch (error) {
      outcome = error instanceof PermanentError ? "permanent" : "failed";
      throw error;
    } finally {
      record("return", { ...call, outcome: signal.aborted ? "aborted" : outcome });
    }
  };
  const attempts = new Map<string, number>();
  const failFirst = (times: number, { uid, seq }: Call): void => {
    const key = `${uid}/${seq}`;
    const attempt = (attempts.get(key) ?? 0) + 1;
    attempts.set(key, attempt);
    if (attempt <= times) throw new Error("A planned failure");
    attempts.delete(key);
  };

  for (const event of ["IsCreatedOrUpdated", "IsDeleted"] as const) {
    const notes = When(a.ConfigMap)[event];
    notes()
      .InNamespace(namespaces.notes)
      .Watch((note, phase) => begin("watch", note, phase));
    notes()
      .InNamespace(namespaces.notes)
      .Alias(`resume-${event}`)
      .Watch((note, phase) => begin("resume", note, phase), { resume: true });
    notes()
      .InNamespace(namespaces.notes)
      .Reconcile((note, phase, _log, { signal }) => {
        const call = begin("reconcile", note, phase);
        return run(call, signal, async () => {
          await sleep(Number(note.data?.workMs));
          if (call.phase === "DELETED") return;
          if (note.data?.failures === "permanent") throw new PermanentError("A planned permanent failure");
          failFirst(Number(note.data?.failures), call);
        });
      });
  }

  When(Site)
    .IsCreatedOrUpdated()
    .InNamespace(namespaces.sites)
    .Owns(a.ConfigMap)
    .Reconcile(
      (site, phase, _log, context) =>
        run(begin("site", site, phase), context.signal, async () => {
          if (site.metadata.deletionTimestamp) return;
          const { text } = site.spec;
          await context.apply(a.ConfigMap, { metadata: { name: site.metadata.name }, data: { text } });
          await context.status({ text });
        }),
      { coalesce: true },
    )
    .Finalize((site, _log, context) => {
      const call = begin("cleanUp", site, "MODIFIED");
      return run(call, context.signal, async () => {
        await sleep(400);
        failFirst(site.spec.failures, call);
        await context.prune();
      });
    });

  OnSchedule({
    name: "tick",
    every: 10,
    unit: "seconds",
    run() {
      const { since } = JSON.parse(ScheduleStore.getItem("tick") ?? "{}") as { since?: unknown };
      record("scheduled", { due: String(since) });
    },
  });
}
