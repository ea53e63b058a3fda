// This package also stands in for `pepr`. Pepr's exports stay plain names, so that `import`, `require()` and `vi.mock`
// all find them, and their types resolve in CommonJS under `moduleResolution` `node` and `node16`. With npm, a module
// can still import what Pepr brought along: kubernetes-fluent-client, @kubernetes/client-node, undici, pino, js-yaml
// and typescript. This entry loads neither the CLI nor the test helpers.
export {
  MutateRequest,
  MutateRequest as PeprMutateRequest,
  ValidateRequest,
  ValidateRequest as PeprValidateRequest,
} from "@keelson/admission";
export type { AdmissionRequest, Mode, MutateResponse, ValidateResponse, Verdict } from "@keelson/admission";
export { a, ApiError, GenericKind, kind, RegisterKind, WatchPhase } from "@keelson/client";
export type { GenericClass, GroupVersionKind, KubernetesObject, ObjectRef } from "@keelson/client";
export { fetch, fetchStatus, metricsCollector, PeprUtils, R } from "@keelson/compat";
export { PermanentError } from "@keelson/controller";
export type { Cause, Condition, ReconcileContext, Schedule } from "@keelson/controller";
export { defineKind } from "@keelson/kinds";
export type { DefinedKind, ServedKind, Stored, Timestamp, VersionClass, Written } from "@keelson/kinds";
export { Capability, ConfigurationError, K8s, Log, Module, Module as PeprModule, sdk } from "@keelson/module";
export type { CapabilityOptions, MetadataOnly, ModuleOptions, View, ViewOptions } from "@keelson/module";
export type { PolicyException } from "@keelson/policy";
export { Workloads } from "@keelson/policy";
export type { Container, PodMetadata, PodParts, PodSpec, Workload, WorkloadSet } from "@keelson/policy";
export { StoreError } from "@keelson/store";
export type { Store } from "@keelson/store";
export { WatchEvent } from "@keelson/watch";
export type { WatchCfg } from "@keelson/watch";
