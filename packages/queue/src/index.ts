export type { Clock } from "./clock.js";
export { isPermanent, PermanentError, TimeoutError } from "./errors.js";
export { Queue } from "./queue.js";
export type {
  AddOptions,
  Call,
  CallReport,
  Job,
  JobState,
  Outcome,
  QueuedCall,
  QueueOptions,
  QueueStats,
} from "./types.js";
