import type { AdmissionRequest, Mode, Objection, Ruling } from "@keelson/admission";
import { isMissingKind, type KubernetesObject } from "@keelson/client";
import {
  exceptionFor,
  exceptionKeysFor,
  makersOf,
  modeDependsOnLabels,
  modeIn,
  type Candidate,
  type FindOwner,
} from "@keelson/policy";
import type { Logger } from "pino";
import { isNamespace } from "../plan/built-in.js";
import type { Definition } from "../plan/definition.js";
import type { Entry, EntryOf } from "../plan/entries.js";
import { metadataOf, nameIn, namespaceOf } from "../plan/matcher.js";
import { exceptable } from "../plan/rollout.js";
import { failurePolicyOf, zoneAt } from "../plan/zones.js";
import { goByLastLabels } from "./namespace-labels.js";

export interface RulingOptions {
  /**
   * The objects under review exist already. So namespaces and exceptions are taken from the cache as it is, and an
   * owner reference is believed whoever the user is.
   */
  stored?: boolean;
  /** The objects under review stand for what this workload's controller would make. */
  madeBy?: KubernetesObject;
  /** Reads the workloads that own them. Default: from the API server, or offline from the seeded objects. */
  findOwner?: FindOwner;
  /** The API server's time, where there is one. */
  serverNow?: () => number;
}

/**
 * Decides what becomes of a rule's objection: which mode holds in the namespace, and whether an exception lifts it.
 * The caches are confirmed only then, so a request to which no rule objects costs the API server nothing.
 */
export class Rulings {
  readonly #definition: Definition;
  readonly #options: RulingOptions;
  readonly #log: Logger;
  /** What a review has read already, for its other rules. */
  readonly #reads = new WeakMap<AdmissionRequest, Map<string, Promise<unknown>>>();

  constructor(definition: Definition, log: Logger, options: RulingOptions) {
    this.#definition = definition;
    this.#log = log;
    this.#options = options;
  }

  /** Undefined for a binding whose objections always stand as they are. */
  for(entry: Entry): ((objection: Objection) => Promise<Ruling>) | undefined {
    const isExceptable = this.#definition.rollout?.exceptions && exceptable([entry]).length > 0;
    if (!isExceptable && !entry.modes) return undefined;
    return async objection => {
      const mode = entry.action === "validate" ? await this.#confirmedMode(entry, objection) : undefined;
      return { mode, exception: isExceptable ? await this.#exception(entry, mode, objection) : undefined };
    };
  }

  /** As the cache has the namespace now. */
  modeOf(entry: EntryOf<"validate">, request: AdmissionRequest): Mode {
    if (!entry.modes) return entry.mode;
    const home = homeOf(entry, request);
    const labels = isNamespace(request.kind)
      ? metadataOf(request)?.labels
      : modeDependsOnLabels(entry.modes, home)
        ? this.#definition.rollout?.namespaces?.get(home)?.metadata?.labels
        : undefined;
    return modeIn(entry.modes, home, labels) ?? entry.mode;
  }

  async #confirmedMode(entry: EntryOf<"validate">, { request, timeoutMs }: Objection): Promise<Mode> {
    const name = homeOf(entry, request);
    if (entry.modes && modeDependsOnLabels(entry.modes, name) && !isNamespace(request.kind) && !this.#options.stored) {
      try {
        await this.#once(request, "namespace", () => this.#definition.rollout?.namespaces?.fresh({ name, timeoutMs }));
      } catch (cause) {
        goByLastLabels([entry], this.#definition, { uid: request.uid, namespace: name, err: cause }, this.#log);
      }
    }
    return this.modeOf(entry, request);
  }

  async #exception(entry: Entry, mode: Mode | undefined, objection: Objection): Promise<string | undefined> {
    const { request, timeoutMs } = objection;
    const exceptions = this.#definition.rollout!.exceptions!;
    const candidate = candidateOf(entry, request);
    const about = { uid: request.uid, binding: entry.name };
    let isInDoubt = false;
    // In audit mode the user gets the same answer either way.
    if (mode !== "audit" && !this.#options.stored) {
      try {
        await this.#once(request, "exceptions", () => exceptions.fresh({ timeoutMs }));
      } catch (err) {
        const zone = zoneAt(this.#definition, candidate.namespace);
        const failsClosed = entry.action === "validate" && failurePolicyOf({ ...entry, mode }, zone) === "Fail";
        // The view is empty once its watch has had this answer too.
        const honoursNone = failsClosed || isMissingKind((err as Error).cause);
        this.#log.warn(
          { ...about, err },
          honoursNone ? "Honouring no exception" : "Going by the last known exceptions",
        );
        if (honoursNone) return undefined;
        isInDoubt = true;
      }
    }
    const makers = (): Promise<Candidate[]> =>
      this.#makers(entry, objection).catch((err: unknown) => {
        // Nobody waits for this answer, and a wrong one would stand in a report until the next pass.
        if (this.#options.stored) throw err;
        this.#log.warn({ ...about, err }, "Cannot read the object's owner, so no exception for that counts");
        return [];
      });
    const find = async (): Promise<string | undefined> => {
      const near = exceptionKeysFor(entry.alias!, candidate.namespace).flatMap(key => exceptions.byIndex("key", key));
      // Either clock ends an exception: this one may be far behind, and the server's is known only to the second.
      const now = Math.max(Date.now(), this.#options.serverNow?.() ?? 0);
      return (await exceptionFor(near, candidate, makers, now))?.metadata?.name;
    };
    return isInDoubt ? this.#confirmedByName(find, objection) : find();
  }

  /** A read by name needs no watch, so it still shows a deletion or an edit when only the watch is late. */
  async #confirmedByName(
    find: () => Promise<string | undefined>,
    { request, timeoutMs }: Objection,
  ): Promise<string | undefined> {
    const exceptions = this.#definition.rollout!.exceptions!;
    for (const confirmed = new Set<string>(); ;) {
      const name = await find();
      if (name === undefined || confirmed.has(name)) return name;
      confirmed.add(name);
      try {
        await this.#once(request, `exception/${name}`, () => exceptions.fresh({ name, timeoutMs }));
      } catch {
        return name;
      }
    }
  }

  async #makers(entry: Entry, { request, timeoutMs, objectedBefore }: Objection): Promise<Candidate[]> {
    const { stored, madeBy, findOwner = this.#definition.rollout?.findOwner } = this.#options;
    if (!findOwner || !carriesObject(entry, request)) return [];
    return makersOf(request, {
      ...{ stored, madeBy, objectedBefore, isMutation: entry.action === "mutate" },
      findOwner: (kind, at) => this.#once(request, `${kind.kind}/${at.name}`, () => findOwner(kind, at, { timeoutMs })),
    });
  }

  #once<T>(request: AdmissionRequest, what: string, read: () => T | Promise<T>): Promise<T> {
    const reads = this.#reads.get(request) ?? new Map<string, Promise<unknown>>();
    this.#reads.set(request, reads);
    if (!reads.has(what)) reads.set(what, Promise.resolve().then(read));
    return reads.get(what) as Promise<T>;
  }
}

/** A Namespace is its own home, as it is to a webhook's selector. */
function homeOf(entry: Entry, request: AdmissionRequest): string {
  return isNamespace(request.kind) ? metadataOf(request)?.name || request.name || "" : namespaceOf(entry, request);
}

/** Not so for an eviction or an exec, whose metadata is whatever the client wrote. */
function carriesObject({ kind }: Entry, request: AdmissionRequest): boolean {
  return !request.subResource || request.kind.kind === kind.kind;
}

function candidateOf(entry: Entry, request: AdmissionRequest): Candidate {
  const isObject = carriesObject(entry, request);
  const { group, kind } = isObject ? request.kind : entry.kind;
  const { name, generateName, labels } = (isObject && metadataOf(request)) || {};
  return { group, kind, namespace: homeOf(entry, request), name: name || nameIn(request), generateName, labels };
}
