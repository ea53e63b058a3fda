import { defaultBudgetBytes } from "@keelson/store";
import type { Definition } from "../plan/definition.js";

/**
 * Splits a module's budget for etcd among its databases, by name. The parts are fixed, so that none starves another,
 * and so that admission replicas, which may open only the first, agree with the watcher.
 */
export function budgetsOf({ names, entries, capabilities }: Definition, mib: number | undefined): Map<string, number> {
  const bytes = mib === undefined ? defaultBudgetBytes : mib * 1024 * 1024;
  const resumes = entries.some(entry => "options" in entry && entry.options.resume);
  const progress = resumes ? (bytes * 3) / 8 : 0;
  const schedule = capabilities.some(({ hasSchedule }) => hasSchedule) ? bytes / 16 : 0;
  return new Map([
    [names.store, bytes - progress - schedule],
    [names.progressStore, progress],
    [names.scheduleStore, schedule],
  ]);
}
