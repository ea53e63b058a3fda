import { inspect } from "node:util";
import { asGiven, kindOf, type a, type GroupVersionKind, type KindRef, type KubernetesObject } from "@keelson/client";
import { mutating, validating, type DraftHandler } from "./handlers.js";
import { workloadKinds, type TemplatePlace } from "./kinds.js";

export type Workload =
  | a.Pod
  | a.PodTemplate
  | a.ReplicationController
  | a.Deployment
  | a.ReplicaSet
  | a.StatefulSet
  | a.DaemonSet
  | a.Job
  | a.CronJob;

export interface JoinOptions {
  /** Its template cannot change once the object exists, as a Job's cannot. */
  immutable?: boolean;
  /** Objects without a template are skipped. Otherwise creating one fails the rule, which reveals a wrong path. */
  optional?: boolean;
}

/** Kinds that `When` takes as one, giving its handlers `PodSpec` and `PodMetadata`. */
export interface WorkloadSet<T extends KubernetesObject = Workload> {
  readonly members: readonly { kind: GroupVersionKind; place: TemplatePlace }[];
  /** A new set that also has `kind`, whose pod template is at `path`, such as `"spec.template"`. */
  with<Joined extends KubernetesObject>(
    kind: KindRef<Joined>,
    path: string,
    options?: JoinOptions,
  ): WorkloadSet<T | Joined>;
  /** For `When`. The set brings this code along, so that a module without workload rules does not hold it. */
  adapt(action: "mutate" | "validate", place: TemplatePlace, handler: DraftHandler): DraftHandler;
}

function setOf<T extends KubernetesObject>(members: WorkloadSet["members"]): WorkloadSet<T> {
  return {
    members,
    adapt: (action, place, handler) => (action === "mutate" ? mutating : validating)(place, handler),
    with(model, path, options = {}) {
      const kind = asGiven(kindOf(model));
      const group = kind.group ?? "";
      if (typeof path !== "string" || !/^[\w-]+(\.[\w-]+)*$/.test(path)) {
        refuse("The path", 'keys with dots between them, such as "spec.template"', path);
      }
      if (members.some(({ place }) => place.group === group && place.kind === kind.kind)) {
        refuse("The kind", "one that the set does not have yet", kind.kind);
      }
      const { immutable = false, optional = false, ...unknown } = options;
      if (typeof immutable !== "boolean" || typeof optional !== "boolean" || Object.keys(unknown).length > 0) {
        refuse("The options", "immutable and optional, each true or false", options);
      }
      const place = { group, kind: kind.kind, template: path.split("."), immutable, optional };
      return setOf([...members, { kind, place }]);
    },
  };
}

function refuse(what: string, expected: string, value: unknown): never {
  throw new TypeError(`${what} given to Workloads.with must be ${expected}; received ${inspect(value)}`);
}

function builtIn(): WorkloadSet {
  return setOf(
    workloadKinds.map(({ version, plural, ...place }) => ({
      kind: { group: place.group, version, kind: place.kind, plural },
      place,
    })),
  );
}

/** Pods, and every built-in kind that has a pod template. */
export const Workloads: WorkloadSet = /* @__PURE__ */ builtIn();
