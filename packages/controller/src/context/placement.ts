import { isDeepStrictEqual } from "node:util";
import { ApiError, CREATE_ONLY_VERSION, isMissingKind, type KindRef, type KubernetesObject } from "@keelson/client";
import { markOf, refuseIfLeaving, refuseIfTaken, referenceTo, type ChildOptions } from "./child.js";
import {
  controllerOf,
  describe,
  parentOf,
  refOf,
  uidOf,
  type OwnerReference,
  type RunOptions,
  type StrictClient,
} from "./objects.js";

const ATTEMPTS = 8;
/** A child that changes in every round trip would never be written, so later attempts rely on the read just before them. */
const GUARDED_ATTEMPTS = 4;

/** What is known to hold a child's name: the whole object, at least its metadata, or nothing. */
export type Occupant = { object: KubernetesObject; whole: boolean } | undefined;

/** Puts one child on the server, in place of whatever it may take the name from. */
export class Placement {
  constructor(
    private readonly client: StrictClient,
    private readonly kind: KindRef,
    private readonly child: KubernetesObject,
    private readonly run: RunOptions,
    private readonly options: ChildOptions,
  ) {}

  async apply(cached: Occupant): Promise<KubernetesObject> {
    const { client, kind, child, options } = this;
    const { signal, parent } = this.run;
    let occupant = cached;
    let admitted: KubernetesObject | undefined;
    for (let attempt = 1; ; attempt++) {
      const existing = occupant?.object;
      if (existing) await this.#checkClaim(existing);
      // The cache may be behind, and a child can change hands and keep its uid, so the server has to check its version.
      const { uid, resourceVersion } = existing?.metadata ?? { resourceVersion: CREATE_ONLY_VERSION };
      const guard = existing && attempt > GUARDED_ATTEMPTS ? { uid } : { uid, resourceVersion };
      const intent = { ...((existing && admitted) ?? child), metadata: { ...child.metadata, ...guard } };
      try {
        const stored = occupant ? (occupant.whole ? existing : undefined) : null;
        const result = await client.apply(kind, intent, { force: true, idempotent: true, signal, stored });
        return options.onDelete === "orphan" ? await this.#disown(result) : result;
      } catch (error) {
        if (!(error instanceof ApiError) || ![409, 422].includes(error.status) || attempt === ATTEMPTS) throw error;
        const found = await client.find(kind, refOf(child), { signal });
        occupant = found && { object: found, whole: true };
        if (error.status === 409 || found?.metadata?.uid !== uid) continue;

        const fields = found ? await this.#fieldsInTheWay(error) : [];
        if (!found || fields.length === 0) throw error;
        if (!admitted) {
          admitted = await this.#asAdmitted(found);
          continue;
        }
        if (!options.replace || parentOf(found)?.uid !== uidOf(parent)) throw explain(error, child, fields, options);
        await this.#delete(found);
        occupant = undefined;
      }
    }
  }

  /** An apply leaves a reference to the parent that another manager has set, such as a restore or an earlier operator. */
  async #disown(stored: KubernetesObject): Promise<KubernetesObject> {
    const { parent, signal } = this.run;
    const { resourceVersion, ownerReferences: all = [] } = stored.metadata!;
    const ownerReferences = all.filter(({ uid }) => uid !== uidOf(parent));
    if (ownerReferences.length === all.length) return stored;
    return this.client.patch(this.kind, refOf(stored), { metadata: { resourceVersion, ownerReferences } }, { signal });
  }

  async #checkClaim(existing: KubernetesObject): Promise<void> {
    const { child, options } = this;
    const { parent } = this.run;
    const holder = parentOf(existing);
    if (holder?.uid === uidOf(parent)) return;
    // A child that has outlived its parent is nobody's.
    if (holder && (controllerOf(existing) || (await this.#find(holder)))) refuseIfTaken(child, holder, parent);
    if (!options.adopt) {
      // The mark names no parent, and an orphaning deletion leaves it too, so it gives no right to take a child back.
      const past =
        !holder && markOf(existing) === markOf(child)
          ? "This binding applied it, but its owner reference has been removed. "
          : "";
      // Not permanent: its deletion wakes nobody, so only a retry would find the name free.
      throw new Error(
        `Cannot apply ${describe(child)} as a child of ${describe(parent)}: it exists already, and is nobody's child. ` +
          `${past}Choose another name, delete it, or pass { adopt: true } to take it over`,
      );
    }
    // An orphaned child's event can arrive before that of its parent's deletion, so only the server can say.
    refuseIfLeaving(child, await this.#find(referenceTo(parent)), true);
  }

  /** The owner as the server holds it now. Undefined once it is gone or replaced. */
  async #find(owner: OwnerReference): Promise<KubernetesObject | undefined> {
    const own = typeOf(referenceTo(this.run.parent));
    const named = typeOf(owner);
    const isOwn = named.group === own.group && named.kind === own.kind;
    const { name, uid } = owner;
    const at = { name, namespace: this.child.metadata?.namespace ?? this.run.parent.metadata?.namespace };
    const { signal } = this.run;
    // The reference may name a version that has been retired. Only another kind can have been uninstalled.
    const found = await this.client.find(isOwn ? own : named, at, { signal }).catch((error: unknown) => {
      if (isOwn || !isMissingKind(error)) throw error;
      return this.client.find({ ...named, version: undefined }, at, { signal, requireKind: false });
    });
    return found && uidOf(found) === uid ? found : undefined;
  }

  /** The fields for which the server refused the change, if it would accept the same child as a new one. */
  async #fieldsInTheWay({ data }: ApiError): Promise<string[]> {
    // A policy's denial names no field, and is nothing to get around.
    const fields = ((data?.details?.causes ?? []) as { field?: string }[]).flatMap(({ field }) => field || []);
    if (fields.length === 0) return [];
    try {
      await this.client.create(this.kind, this.child, { dryRun: true, signal: this.run.signal });
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      // The name is checked last.
      if (error.reason !== "AlreadyExists") return [];
    }
    return [...new Set(fields)];
  }

  /**
   * The child, with the stored values wherever a new object would get just those. A webhook may alter an immutable field
   * only on creation. The child's own value is then refused for ever, and each replacement would be as the last.
   */
  async #asAdmitted(stored: KubernetesObject): Promise<KubernetesObject> {
    const { client, kind, child } = this;
    // Under its own name, the server would not say what it makes of it.
    const metadata = { ...child.metadata, name: undefined, generateName: refOf(child).name };
    try {
      const fresh = await client.create(kind, { ...child, metadata }, { dryRun: true, signal: this.run.signal });
      return settled(child, fresh, stored) as KubernetesObject;
    } catch (error) {
      // Some kinds take no generated name. A passing failure is no reason to go on and delete.
      if (error instanceof ApiError && error.status < 429) return child;
      throw error;
    }
  }

  async #delete(old: KubernetesObject): Promise<void> {
    const { client, kind } = this;
    const { signal } = this.run;
    const { uid, resourceVersion, deletionTimestamp } = old.metadata ?? {};
    const options = { preconditions: { uid, resourceVersion }, propagationPolicy: "Background", signal } as const;
    if (!deletionTimestamp) await client.delete(kind, refOf(old), options);
    const lingering = await client.find(kind, refOf(old), { signal });
    if (lingering && uidOf(lingering) === uid) {
      throw new Error(`Cannot replace ${describe(this.child)} yet: the old one is still being deleted`);
    }
  }
}

type Fields = Record<string, unknown> | undefined;

/** `given`, but as `stored` wherever that agrees with `fresh`. A list is taken whole or not at all, since items can move. */
function settled(given: unknown, fresh: unknown, stored: unknown): unknown {
  if (isDeepStrictEqual(fresh, stored)) return stored ?? given;
  if (!given || typeof given !== "object" || Array.isArray(given)) return given;
  return Object.fromEntries(
    Object.entries(given).map(([key, value]) => [
      key,
      settled(value, (fresh as Fields)?.[key], (stored as Fields)?.[key]),
    ]),
  );
}

function typeOf({ apiVersion, kind }: OwnerReference): { group: string; version: string | undefined; kind: string } {
  const [version, group = ""] = apiVersion.split("/").reverse();
  return { group, version, kind };
}

function explain(error: ApiError, child: KubernetesObject, fields: string[], { replace }: ChildOptions): ApiError {
  const last = replace
    ? "delete the object, since { replace: true } deletes only the parent's own children"
    : "pass { replace: true } to apply, which deletes the child and creates it anew";
  const advice =
    `${describe(child)} would be valid as a new object, but the stored one cannot be changed to it (${fields.join(", ")}). ` +
    `If a default that no manager owns is in the way, remove it with a patch that makes the change. Otherwise ${last}`;
  const { status, data, reason } = error;
  return new ApiError(`${advice}. ${error.message}`, { status, data, reason, cause: error });
}
