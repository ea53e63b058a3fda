export { PermanentError, TimeoutError } from "@keelson/queue";
export { Controller } from "./controller.js";
export * from "./parts.js";
export type {
  ControllerEvents,
  ControllerOptions,
  Finalizer,
  Handled,
  QueueBy,
  ReconcileRoute,
  Related,
  Route,
  WatchRoute,
} from "./types.js";
