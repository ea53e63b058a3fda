export { PermanentError, TimeoutError } from "@keelson/queue";
export { Controller } from "./controller.js";
export { Contexts, type ReconcileContext } from "./context/contexts.js";
export { EventRecorder, type EventReport, type Reporter } from "./context/events.js";
export type { ChildOptions } from "./context/child.js";
export type { Condition } from "./context/conditions.js";
export type { Deeds } from "./context/facts.js";
export { Reply } from "./context/reply.js";
export { requeueIn } from "./loop/requeues.js";
export type { Cause } from "./events/causes.js";
export type { StatusUpdate } from "./context/status.js";
export { ensureCrds, type EnsureCrdsOptions } from "@keelson/kinds";
export { Election, type ElectionOptions } from "./ownership/election.js";
export { Sharding, type ShardingOptions, type ShardsChange, type Whereabouts } from "./ownership/sharding.js";
export { checkSchedule, readSchedule, type Schedule } from "./schedules/schedule.js";
export { Scheduler, type ScheduleRun, type ScheduleState } from "./schedules/scheduler.js";
export type {
  ControllerEvents,
  ControllerOptions,
  Failure,
  Finalizer,
  Handled,
  Pending,
  QueueBy,
  ReconcileRoute,
  Reference,
  Related,
  Relation,
  Route,
  WatchContext,
  WatchRoute,
} from "./types.js";
