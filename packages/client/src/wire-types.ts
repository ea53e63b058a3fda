// The fields that the API server sends and the generated types lack. They are added to the library's own types, because
// the classes in `a` must stay the very ones that the fluent client exports. Nothing is taken away, so old code compiles.
// These therefore stay in the types and never arrive:
// - a HorizontalPodAutoscaler's `targetCPUUtilizationPercentage` and `currentCPUUtilizationPercentage`, for which it has
//   `metrics` and `currentMetrics`;
// - a NetworkPolicy's `_from` and a LimitRange's `_default`, which writes do accept;
// - a CRD's `_enum`, `_default`, `ref` and `x_kubernetes_…`, which are `enum`, `default`, `$ref` and `x-kubernetes-…`.
import type { V1NetworkPolicyPeer } from "@kubernetes/client-node/dist/gen/models/V1NetworkPolicyPeer.js";
import type { V1ValidationRule } from "@kubernetes/client-node/dist/gen/models/V1ValidationRule.js";
import type { V2HorizontalPodAutoscalerSpec as V2Spec } from "@kubernetes/client-node/dist/gen/models/V2HorizontalPodAutoscalerSpec.js";
import type { V2HorizontalPodAutoscalerStatus as V2Status } from "@kubernetes/client-node/dist/gen/models/V2HorizontalPodAutoscalerStatus.js";

// The class is that of autoscaling/v1, and is registered as autoscaling/v2.
declare module "@kubernetes/client-node/dist/gen/models/V1HorizontalPodAutoscalerSpec.js" {
  interface V1HorizontalPodAutoscalerSpec {
    metrics?: V2Spec["metrics"];
    behavior?: V2Spec["behavior"];
  }
}

declare module "@kubernetes/client-node/dist/gen/models/V1HorizontalPodAutoscalerStatus.js" {
  interface V1HorizontalPodAutoscalerStatus {
    currentMetrics?: V2Status["currentMetrics"];
    conditions?: V2Status["conditions"];
  }
}

// The generator respells these.
declare module "@kubernetes/client-node/dist/gen/models/V1NetworkPolicyIngressRule.js" {
  interface V1NetworkPolicyIngressRule {
    from?: V1NetworkPolicyPeer[];
  }
}

declare module "@kubernetes/client-node/dist/gen/models/V1LimitRangeItem.js" {
  interface V1LimitRangeItem {
    default?: Record<string, string>;
  }
}

declare module "@kubernetes/client-node/dist/gen/models/V1JSONSchemaProps.js" {
  interface V1JSONSchemaProps {
    $ref?: string;
    $schema?: string;
    default?: unknown;
    enum?: unknown[];
    "x-kubernetes-embedded-resource"?: boolean;
    "x-kubernetes-int-or-string"?: boolean;
    "x-kubernetes-list-map-keys"?: string[];
    "x-kubernetes-list-type"?: string;
    "x-kubernetes-map-type"?: string;
    "x-kubernetes-preserve-unknown-fields"?: boolean;
    "x-kubernetes-validations"?: V1ValidationRule[];
  }
}
