import { inspect, isDeepStrictEqual } from "node:util";
import {
  ApiError,
  copy,
  type Clock,
  type KindRef,
  type KubernetesObject,
  type Logger,
  type Operation,
  type PartialDeep,
} from "@keelson/client";
import { PermanentError } from "@keelson/queue";
import type { PooledFeed } from "@keelson/watch";
import { requestedConditions, withCondition, withoutTime, type Condition } from "./conditions.js";
import { isNewer } from "../objects.js";
import { describe, refOf, uidOf, type RunOptions, type StrictClient } from "./objects.js";

const ATTEMPTS = 10;

/** Any of the status's top-level fields. Conditions need only `type`, `status`, `reason` and `message`. */
export type StatusUpdate<T> = "status" extends keyof T
  ? unknown extends T["status"]
    ? Status
    : PartialDeep<NonNullable<T["status"]>>
  : Status;

type Status = { conditions?: Condition[]; [field: string]: unknown };
type Parent = KubernetesObject & { status?: Status };

/** One top-level field or one condition that a run sets. */
interface Part {
  key: string;
  field: string;
  value: unknown;
  read(status: Status): unknown;
  write(status: Status, now: number): Status;
}

interface Memory {
  /** The last reply, for a parent that no cache holds. */
  latest?: Parent;
  /** The state on which a write was sent that may have landed unanswered. Only a later one tells. */
  doubted?: Parent;
  /** Parts that the server stored otherwise than they were sent, because its schema prunes or defaults them. */
  altered: Map<string, { sent: unknown; stored: unknown }>;
}

interface StatusOptions {
  client: StrictClient;
  kind: KindRef;
  parents: PooledFeed<KubernetesObject> | undefined;
  logger: Logger;
  clock: Clock;
}

/** Writes the status of one binding's parents. */
export class StatusWriter {
  readonly #options: StatusOptions;
  readonly #memories = new Map<string, Memory>();

  constructor(options: StatusOptions) {
    this.#options = options;
  }

  /** Reads `update` at once, and writes it once `after` has settled. */
  async write(update: unknown, run: RunOptions, after: Promise<unknown> | undefined): Promise<KubernetesObject> {
    const { client, kind, parents, logger, clock } = this.#options;
    const { parent, signal } = run;
    const parts = partsOf(update, run);
    await after;
    const memory: Memory = this.#memories.get(uidOf(parent)) ?? { altered: new Map() };
    const cached = parents?.get(refOf(parent).name, parent.metadata?.namespace);
    const isCached = cached?.metadata.uid === uidOf(parent) && cached.detail === "whole";
    const latest = isCached ? cached.copy() : memory.latest;
    let current: Parent = latest && isNewer(latest, parent) ? latest : parent;
    // A cache shows no writes to a parent that has left its scope.
    const isKnown = (isCached || !parents) && (!memory.doubted || isNewer(current, memory.doubted));

    for (let attempt = 1; ; attempt++) {
      signal.throwIfAborted();
      const status = current.status ?? {};
      const changes = parts.filter(part => !isSettled(part, status, memory));
      if (changes.length === 0 && (isKnown || attempt > 1)) return copy(current);

      // The version keeps the write off a namesake, and off conditions that others have set meanwhile.
      const patch: Operation[] = [
        { op: "replace", path: "/metadata/resourceVersion", value: current.metadata?.resourceVersion },
        { op: "add", path: "/status", value: changes.reduce((next, part) => part.write(next, clock.now()), status) },
      ];
      this.#memories.set(uidOf(parent), { ...memory, doubted: current });
      try {
        const written: Parent = await client.patch(kind, refOf(parent), patch, { subresource: "status", signal });
        this.#remember(written, parts, { altered: memory.altered, latest: isCached ? undefined : written });
        run.onWrite(
          written,
          "status",
          changes.map(({ field }) => `/status/${field}`),
        );
        return copy(written);
      } catch (error) {
        if (!(error instanceof ApiError) || ![404, 409].includes(error.status) || attempt === ATTEMPTS) throw error;
        const found = await client.find(kind, refOf(parent), { signal });
        if (!found || uidOf(found) !== uidOf(parent)) {
          logger.debug({ object: describe(parent) }, "Status not written: the object is gone");
          return copy(current);
        }
        if (error.status === 404) {
          throw new Error(
            `Cannot write the status of ${describe(parent)}: its kind has no status subresource. ` +
              "For a custom resource, add `subresources: { status: {} }` to this version in the CRD",
            { cause: error },
          );
        }
        current = found;
      }
    }
  }

  forget(parentUid: string): void {
    this.#memories.delete(parentUid);
  }

  #remember(written: Parent, parts: readonly Part[], memory: Memory): void {
    for (const { key, value, read } of parts) {
      const stored = read(written.status ?? {});
      if (isDeepStrictEqual(stored, value)) memory.altered.delete(key);
      else memory.altered.set(key, { sent: value, stored });
    }
    if (memory.latest || memory.altered.size > 0) this.#memories.set(uidOf(written), memory);
    else this.forget(uidOf(written));
  }
}

function isSettled({ key, value, read }: Part, status: Status, { altered }: Memory): boolean {
  const stored = read(status);
  return isDeepStrictEqual(stored, value) || isDeepStrictEqual(altered.get(key), { sent: value, stored });
}

function partsOf(update: unknown, { parent, failing }: RunOptions): Part[] {
  const generation = parent.metadata?.generation;
  if (typeof update !== "object" || update === null || Array.isArray(update)) {
    throw new PermanentError(`A status must be an object; received ${inspect(update)}`);
  }
  const { conditions, ...fields } = update as Status;
  if (generation !== undefined && !failing) fields.observedGeneration = generation;
  return [
    ...Object.entries(fields).map(([name, value]) => fieldPart(name, value)),
    ...[...requestedConditions(conditions ?? [], generation).values()].map(conditionPart),
  ];
}

function fieldPart(name: string, given: unknown): Part {
  const value: unknown = JSON.parse(JSON.stringify(given) ?? "null") ?? undefined;
  return {
    key: `field ${name}`,
    field: name.replaceAll("~", "~0").replaceAll("/", "~1"),
    value,
    read: status => (Object.hasOwn(status, name) ? status[name] : undefined),
    write: status => ({ ...status, [name]: value }),
  };
}

function conditionPart(condition: Condition): Part {
  return {
    key: `condition ${condition.type}`,
    field: "conditions",
    value: condition,
    read(status) {
      const stored = status.conditions?.find(({ type }) => type === condition.type);
      return stored && withoutTime(stored);
    },
    write: (status, now) => ({ ...status, conditions: withCondition(status.conditions ?? [], condition, now) }),
  };
}
