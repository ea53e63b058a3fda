import type { KindRef, KubernetesObject } from "@keelson/client";
import type { DraftHandler } from "@keelson/policy";
import { failurePolicies, modes, reinvocationPolicies } from "../config/config.js";
import { callback, ConfigurationError, knownKeys, oneOf, text } from "../config/refuse.js";
import { operationsOf } from "../plan/requests.js";
import type { Action, Binding, BindingEvent, MutateOptions, Owned, Referenced, Related, Subject } from "./binding.js";
import { Branches, type Branch } from "./branches.js";
import { operationOfSubResource, wholeObject } from "./sub-resources.js";
import { declareOwned, declareSelected, type ChainKind } from "./declared-kind.js";
import { FilterSteps } from "./filters.js";
import { readReconcileOptions, readWatchOptions } from "./run-options.js";
import type { View } from "./view.js";

type Of<Name extends Action["action"]> = Extract<Action, { action: Name }>;

const advice = {
  CREATE: "a CREATE; use IsCreated()",
  UPDATE: "an UPDATE; use IsUpdated()",
  CONNECT: "a CONNECT; use IsConnected()",
};

const events = {
  IsCreated: "CREATE",
  IsUpdated: "UPDATE",
  IsCreatedOrUpdated: "CREATEORUPDATE",
  IsDeleted: "DELETE",
  IsConnected: "CONNECT",
} satisfies Record<string, BindingEvent>;

/** The capability, as a chain needs it. */
interface Owner {
  add(binding: Binding): void;
  unfinished: Set<{ written: string }>;
  namespaceView(): View<KubernetesObject>;
}

/**
 * What `When` returns, without its types: `chain-types.ts` says which step may follow which, and what each means.
 * A filter changes the chain it is called on, and an action takes the filters given so far.
 */
export function startChain(kinds: readonly ChainKind[], owner: Owner): object {
  const names = kinds.map(({ kind }) => kind.kind).join(", ");
  const start = { written: `When(${kinds[0]?.workloads ? "Workloads" : names})` };
  owner.unfinished.add(start);
  const on = (method: string, event: BindingEvent) => (): object => {
    const started = { written: `${start.written}.${method}()` };
    owner.unfinished.add(started).delete(start);
    return chain(kinds, event, owner, () => owner.unfinished.delete(started));
  };
  return Object.fromEntries(Object.entries(events).map(([method, event]) => [method, on(method, event)]));
}

function chain(kinds: readonly ChainKind[], event: BindingEvent, owner: Owner, onAction: () => void): object {
  const filters = new FilterSteps();
  const branches = new Branches();
  let alias: string | undefined;
  const owns: Owned[] = [];
  const references: Referenced[] = [];
  const watches: Related[] = [];

  const bind = <A extends Action>(branch: Branch, method: string, action: A): (Subject & A)[] => {
    callback(`The handler given to ${method}`, action.handler);
    onAction();
    const inherited = branches.end(branch);
    return kinds.map(({ workloads, ...declared }) => {
      const subject: Subject = { ...declared, event, alias, ...filters.take(inherited) };
      refuseUnmatchable(method, subject, owns.length + references.length + watches.length > 0);
      if (subject.filters.namespaceLabels) subject.namespaceView = owner.namespaceView();
      const binding = { ...subject, ...(kinds.length > 1 && { sharesChain: true }), ...action };
      if (workloads && subject.workload) {
        const phase = action.action as "mutate" | "validate";
        Object.assign(binding, { handler: workloads.adapt(phase, subject.workload, action.handler as DraftHandler) });
      }
      owner.add(binding);
      return binding;
    });
  };

  const finalizable = (bindings: Of<"watch" | "reconcile">[]): object => ({
    Finalize(handler: Of<"watch">["finalize"]): void {
      for (const binding of bindings) binding.finalize = callback("The handler given to Finalize", handler);
    },
  });

  const stepsAfter = (branch: Branch): object => {
    const step =
      <Args extends unknown[]>(change: (...args: Args) => unknown) =>
      (...args: Args): object => {
        change(...args);
        return steps;
      };
    const filter =
      (method: string, change: (args: unknown[]) => unknown) =>
      (...args: unknown[]): object => {
        change(args);
        return stepsAfter(branches.extend(branch, method, args));
      };
    const steps: object = {
      ...Object.fromEntries(Object.entries(filters.steps).map(([name, change]) => [name, filter(name, change)])),
      Alias: step((name: string) => (alias = text("The name given to Alias", name) || undefined)),
      Owns: step((kind: KindRef<unknown>, given?: unknown) => owns.push(declareOwned(kind, given))),
      References: step((kind: KindRef<unknown>, toNames: Referenced["toNames"], given?: unknown) => {
        const selected = declareSelected("References", kind, given);
        references.push({ ...selected, toNames: callback("The function given to References", toNames) });
      }),
      Watches: step((kind: KindRef<unknown>, toParents: Related["toParents"], given?: unknown) => {
        const selected = declareSelected("Watches", kind, given);
        watches.push({ ...selected, toParents: callback("The toParents given to Watches", toParents) });
      }),

      Mutate: step((handler: Of<"mutate">["handler"], given?: unknown) => {
        const options = knownKeys("the options given to Mutate", given, ["failurePolicy", "reinvocationPolicy"]);
        bind(branch, "Mutate", { action: "mutate", handler, ...readPolicies("Mutate", options) });
      }),
      Validate: step((handler: Of<"validate">["handler"], given?: unknown) => {
        const options = knownKeys("the options given to Validate", given, ["mode", "failurePolicy"]);
        const mode = oneOf("The mode given to Validate", options.mode === undefined ? "enforce" : options.mode, modes);
        bind(branch, "Validate", { action: "validate", handler, mode, ...readPolicies("Validate", options) });
      }),
      Watch: (handler: Of<"watch">["handler"], options?: unknown) =>
        finalizable(bind(branch, "Watch", { action: "watch", handler, options: readWatchOptions(options) })),
      Reconcile: (handler: Of<"reconcile">["handler"], given?: unknown) => {
        const relations = { owns: [...owns], references: [...references], watches: [...watches] };
        return finalizable(
          bind(branch, "Reconcile", {
            action: "reconcile",
            handler,
            options: readReconcileOptions(given),
            ...relations,
          }),
        );
      },
    };
    return steps;
  };
  return stepsAfter(new Map());
}

/** A policy that can never match looks like protection and gives none, so it is refused rather than ignored. */
function refuseUnmatchable(method: string, { kind, event, filters, workload }: Subject, isParent: boolean): void {
  const fail = (problem: string): never => {
    throw new ConfigurationError(`When(${workload ? "Workloads" : kind.kind}): ${problem}`);
  };
  const { subResource, labels, annotations, deletionTimestamp } = filters;
  if (workload && (method === "Watch" || method === "Reconcile")) {
    fail(`it selects admission requests, so it cannot end in ${method}; give When a list of kinds`);
  }
  if (workload && (subResource || event === "CONNECT")) {
    fail("subresources and connections differ from kind to kind; name the kind, as in When(a.Pod)");
  }
  if (event === "CONNECT" && method !== "Validate") fail(`IsConnected() can only be validated, not end in ${method}`);
  if (subResource && (method === "Watch" || method === "Reconcile")) {
    fail(`SubResource("${subResource}") selects admission requests, so it cannot end in ${method}`);
  }
  const ofRequest = filters.notUsers
    ? "NotByUser"
    : filters.notGroups
      ? "NotByGroup"
      : filters.oldOrNewLabels && "WithOldOrNewLabel";
  if (ofRequest && (method === "Watch" || method === "Reconcile")) {
    fail(`${ofRequest} selects admission requests, so it cannot end in ${method}`);
  }
  if (isParent && method === "Watch") fail("References, Owns and Watches need Reconcile, not Watch");

  const carriesObject = event !== "CONNECT" && (!subResource || wholeObject.includes(subResource));
  const keys = [
    ...Object.keys({ ...labels, ...annotations, ...filters.oldOrNewLabels }),
    ...(filters.withoutLabels ?? []),
  ];
  if (!carriesObject && (deletionTimestamp || keys.length > 0)) {
    fail(`a request for ${subResource ?? "a connection"} does not carry the object; filter by namespace or name only`);
  }
  if (subResource === "log") fail("the API server sends no request for log to a webhook, since it is a read");
  const operation = subResource && operationOfSubResource.get(subResource);
  if (operation && !operationsOf[event].includes(operation)) {
    fail(`a request for ${subResource} is ${advice[operation]}`);
  }
}

function readPolicies(method: string, { failurePolicy, reinvocationPolicy }: Record<string, unknown>): MutateOptions {
  const key = (name: string): string => `The ${name} given to ${method}`;
  return {
    ...(failurePolicy !== undefined && { failurePolicy: oneOf(key("failurePolicy"), failurePolicy, failurePolicies) }),
    ...(reinvocationPolicy !== undefined && {
      reinvocationPolicy: oneOf(key("reinvocationPolicy"), reinvocationPolicy, reinvocationPolicies),
    }),
  };
}
