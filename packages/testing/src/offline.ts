import { inEffect, type AdmissionRequest } from "@keelson/admission";
import type { HandlerReport, Phase } from "@keelson/admission";
import type { KubernetesObject } from "@keelson/client";
import { admissionOf, findingsAtStart, Log, unjudgedBy, type Definition, type Unjudged } from "@keelson/module";
import { attachMemory } from "@keelson/store";
import { useNoCluster } from "./default-client.js";
import { definitionOf, type ModuleParts } from "./definition.js";
import { fixViews } from "./fixed-view.js";
import { homeOf, placedIn, unplaced } from "./home.js";
import { Memory } from "./memory.js";
import { reconcileOffline, type Reconciled, type ReconcileOptions } from "./reconcile.js";
import { checkTyped, requestFor, type AdmitOptions } from "./request.js";
import { Reviews } from "./reviews.js";
import { seedRollout } from "./rollout.js";
import { asStored, Seeded } from "./stored.js";

export interface Seeds {
  /**
   * What views and `context.get` find. Each takes the objects of its own kind, namespace and labels. Namespaces,
   * PolicyExceptions and the workloads that own pods are found here too.
   */
  objects?: readonly KubernetesObject[];
  /** What the stores hold: by capability name, keys and values. */
  store?: Record<string, Record<string, string>>;
  /** For Keelson's own lines and those of the handlers' logger. Default `silent`. */
  logLevel?: string;
}

export interface Admitted<T> {
  allowed: boolean;
  /** Why it was denied. */
  message: string | undefined;
  warnings: string[];
  /** A copy, after the mutations. If it was given without a namespace, it comes back without one. */
  object: T;
  /** The bindings that ran, in order, and how each ended. */
  handled: Pick<HandlerReport, "phase" | "name" | "outcome" | "exception" | "message" | "mode" | "warnings">[];
  /** The bindings that a cluster might also run, and that cannot be run without one. Absent if there are none. */
  unjudged?: Unjudged[];
}

export interface OfflineModule {
  /**
   * Mutates, then validates the result, as the API server would. Its checks are absent, and its defaults but for defined kinds.
   * Unless `partial` is set, it rejects rather than allow an object that some binding could not judge.
   */
  admit<T extends KubernetesObject>(object: T, options?: AdmitOptions<T>): Promise<Admitted<T>>;
  /**
   * Gives what the matching `Reconcile` bindings would apply, prune and report, or for a terminating object its
   * `Finalize`. It rejects with what a handler throws. Children stay for later calls, which can read or prune them.
   */
  reconcile<T extends KubernetesObject>(object: T, options?: ReconcileOptions): Promise<Reconciled<T>>;
}

/** A module's policies with no cluster. It takes over the capabilities' views, and seeds their stores anew. */
export function offline(parts: ModuleParts & Seeds): OfflineModule {
  useNoCluster();
  const definition = definitionOf(parts);
  findingsAtStart(definition);
  return offlineFrom(definition, parts);
}

/** As `offline`, for the `definition` of a module that has been constructed in the build role. */
export function offlineFrom(definition: Definition, seeds: Seeds = {}): OfflineModule {
  const { objects = [], store = {}, logLevel = "silent" } = seeds;
  const { capabilities } = definition;
  const stranger = Object.keys(store).find(name => !capabilities.some(capability => capability.name === name));
  if (stranger !== undefined) {
    const names = capabilities.map(({ name }) => name).join(", ");
    throw new RangeError(`Each key of store must be a capability's name (${names}); received "${stranger}"`);
  }
  objects.forEach((object, index) => checkTyped(`objects[${index}]`, object));
  const seeded = new Seeded(definition, objects);
  seedRollout(definition, seeded.objects);
  const log = Log.child({}, { level: logLevel });
  for (const { name, Store, ScheduleStore } of capabilities) {
    attachMemory(Store, Object.hasOwn(store, name) ? store[name] : {});
    attachMemory(ScheduleStore);
  }
  const takeViewsBack = fixViews(definition, seeded, log);

  const reviews = new Reviews(definition);
  const unjudgedIn = (phase: Phase, request: AdmissionRequest, objected?: string[]): Unjudged[] =>
    reviews.isSent(phase, request) ? unjudgedBy(definition, phase, request, objected) : [];
  let reconciling: Parameters<typeof reconcileOffline>[0] | undefined;
  return {
    reconcile(object, options = {}) {
      takeViewsBack();
      reconciling ??= { definition, log, memory: new Memory(definition, seeded), seen: new Map() };
      return reconcileOffline(reconciling, object, options);
    },
    async admit<T extends KubernetesObject>(object: T, options: AdmitOptions<T> = {}): Promise<Admitted<T>> {
      takeViewsBack();
      const handled: Admitted<T>["handled"] = [];
      const admission = admissionOf(definition, {
        log,
        stored: options.stored,
        madeBy: options.madeBy,
        onHandled: ({ phase, name, outcome, exception, message, mode, warnings }) =>
          handled.push({
            phase,
            name,
            outcome,
            ...(exception && { exception }),
            ...(options.explain && { message, mode, ...(warnings && { warnings }) }),
          }),
      });
      checkTyped("The object", object);
      const namespace = homeOf(definition, object, options);
      const received = (given: T): T => placedIn(namespace, asStored(definition, given));
      const request = requestFor(definition, received(object), {
        ...options,
        namespace,
        oldObject: options.oldObject && received(options.oldObject),
      });
      const { responses, mutated: sent, validated } = await reviews.run(admission, request, options);
      const mutated = sent && inEffect({ ...request, object: sent }).object;
      const denial = responses.find(({ allowed }) => !allowed);
      const objected = handled
        .filter(each => each.phase === "validate" && !["allowed", "excepted"].includes(each.outcome))
        .map(({ name }) => name);
      const all = [
        ...(options.asIs ? [] : unjudgedIn("mutate", inEffect(request))),
        ...unjudgedIn("validate", inEffect(validated), objected),
      ];
      // The actions of one chain share their alias.
      const unjudged = [...new Map(all.map(each => [`${each.name} ${each.lacks}`, each])).values()];
      if (unjudged[0] && !denial && !options.partial) {
        const fix = "pass { partial: true } to go by the other bindings, or use runModule";
        throw new Error(`The ${object.kind} was not judged by ${unjudged[0].name}: ${unjudged[0].reason}; ${fix}`);
      }
      return {
        allowed: denial === undefined,
        message: denial?.status?.message,
        warnings: responses.flatMap(({ warnings = [] }) => warnings),
        object: asStored(definition, mutated ? unplaced(object, namespace, mutated as T) : object),
        handled,
        ...(unjudged.length > 0 && { unjudged }),
      };
    },
  };
}
