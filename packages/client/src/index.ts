import * as kind from "./built-in-kinds.js";

export { kind, kind as a };
export { GenericKind, RegisterKind, WatchPhase } from "./fluent-client.js";
export type {
  GenericClass,
  GroupVersionKind,
  KubernetesListObject,
  KubernetesObject,
  Operation,
  PartialDeep,
} from "kubernetes-fluent-client";
export type { Filters } from "kubernetes-fluent-client/dist/fluent/shared-types.js";

export { unlessAborted } from "./abort.js";
export { atOnce, logThrownTo, shieldListeners } from "./callbacks.js";
export { Client, type Update } from "./client.js";
export { backoffMs, sleep, systemClock, type Clock } from "./clock.js";
export { asGiven, copy } from "./copy.js";
export { defaultClient, K8s, setDefaultClient } from "./default-client.js";
export { ApiError, isMissingKind, isMissingObject } from "./errors.js";
export { createK8s } from "./fluent/k8s.js";
export { selectorsOf } from "./fluent/selectors.js";
export type { K8sFunction, K8sInit, K8sOptions, K8sWithFilters } from "./fluent/types.js";
export type { Connection, StreamRequest } from "./http/stream.js";
export { parseJson, stringifyJson } from "./json.js";
export { kindOf, modelToGroupVersionKind, type KindRef } from "./kinds.js";
export { silentLogger, type Logger } from "./logger.js";
export { plainError, readable, shielded } from "./thrown.js";
export type * from "./options.js";
export type * from "./wire-types.js";
export { compareResourceVersions, resourcePath, type Resource } from "./resource.js";
export { retry, type RetryOptions } from "./retry.js";
export { CREATE_ONLY_VERSION } from "./secrets.js";
export { currentWriteScope, withWriteScope, type Write, type WriteScope } from "./scope.js";
export { inSpan, isTracing, type OpenSpan, type SpanOptions } from "./tracing.js";
