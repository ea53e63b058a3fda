import { a, type GenericClass, type GroupVersionKind, type KindRef, type KubernetesObject } from "@keelson/client";
import { readSchedule, type Schedule } from "@keelson/controller";
import type { ServedKind } from "@keelson/kinds";
import type { WorkloadSet } from "@keelson/policy";
import { Store } from "@keelson/store";
import { ConfigurationError, dnsLabel, listOf, nonEmptyText, section, text } from "../config/refuse.js";
import type { Binding } from "./binding.js";
import { startChain } from "./chain.js";
import type { When } from "./chain-types.js";
import { isDefinedKind, readCrd, type Crd } from "./crd.js";
import { declareKinds } from "./declared-kind.js";
import { declareView, viewOf, type DeclaredView, type DeclareView, type View } from "./view.js";

export interface CapabilityOptions {
  /** It names the capability's stored data and finalizer, so keep it once the module has run. */
  name: string;
  description?: string;
  /** When not empty, bindings match only objects in these namespaces, and these Namespaces themselves. */
  namespaces?: readonly string[];
  /** The kinds that it owns, from `defineKind` or as CustomResourceDefinitions. They are installed before watches start. */
  crds?: readonly object[];
}

const running = new WeakSet<Capability>();

/** From now on a new binding, view or schedule is refused, since nothing would ever run it. */
export function seal(capability: Capability): void {
  running.add(capability);
}

/** A named list of bindings, with its views, schedules and store. Its members survive destructuring. */
export class Capability {
  readonly name: string;
  readonly description: string;
  readonly namespaces: string[];
  readonly crds: readonly Crd[];
  /** Those of `crds` that were given as defined kinds. */
  readonly kinds?: readonly ServedKind[];
  readonly bindings: Binding[] = [];
  /** The chains that have no action so far. Absent where a library of capabilities brings an earlier Keelson. */
  readonly unfinished?: Set<{ written: string }> = new Set();
  readonly views: DeclaredView[] = [];
  readonly schedules: Schedule[] = [];
  /** Strings that every replica shares and that survive restarts. Not for secrets. */
  readonly Store: Store;
  /** The state of this capability's schedules. Admission replicas load it only with a `pepr` block. */
  readonly ScheduleStore: Store;
  #namespaceView: View<KubernetesObject> | undefined;

  constructor(options: CapabilityOptions) {
    const { name, description, namespaces, crds } = section("A capability's options", options);
    this.name = nonEmptyText("A capability's name", name);
    this.description = text(`The description of capability ${this.name}`, description ?? "");
    this.namespaces = listOf(`In capability ${this.name}, namespaces`, namespaces, dnsLabel);
    this.crds = listOf(`In capability ${this.name}, crds`, crds, readCrd);
    this.kinds = options.crds?.filter(isDefinedKind);
    this.Store = new Store(this.name);
    this.ScheduleStore = new Store(this.name);
  }

  get hasSchedule(): boolean {
    return this.schedules.length > 0;
  }

  /** Starts a binding on a kind, on each of a list of kinds, or on `Workloads`. */
  readonly When = ((models: GenericClass | readonly GenericClass[] | WorkloadSet, kind?: GroupVersionKind) =>
    startChain(declareKinds(models, kind), {
      add: binding => this.#add(this.bindings, binding),
      unfinished: this.unfinished!,
      namespaceView: () => (this.#namespaceView ??= this.View(a.Namespace, { metadataOnly: true })),
    })) as When;

  /** Declares a cache of `kind`, which every process loads before it is ready. */
  readonly View = ((kind: KindRef<unknown>, options?: unknown) => {
    const declared = declareView(kind, options);
    this.#add(this.views, declared);
    return viewOf(declared);
  }) as DeclareView;

  /** Runs a job at an interval or on a cron pattern, on one replica, keeping its cadence across restarts. */
  readonly OnSchedule = (schedule: Schedule): void => {
    schedule = readSchedule(schedule);
    if (this.schedules.some(({ name }) => name === schedule.name)) {
      throw new ConfigurationError(`Capability ${this.name} has two schedules named "${schedule.name}"; rename one`);
    }
    this.#add(this.schedules, schedule);
  };

  #add<T>(list: T[], item: T): void {
    if (running.has(this)) {
      throw new ConfigurationError(
        `Capability ${this.name} is already running; call When, View and OnSchedule before constructing the module`,
      );
    }
    list.push(item);
  }
}
