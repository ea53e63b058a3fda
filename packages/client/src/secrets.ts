import type { GroupVersionKind, KubernetesObject } from "kubernetes-fluent-client";
import { Secret } from "./built-in-kinds.js";
import type { Client } from "./client.js";
import { hasStatus, unlessMissing } from "./errors.js";
import type { ApplyOptions, ObjectRef } from "./options.js";
import { retry } from "./retry.js";

type Fields = Record<string, Record<string, object> | undefined>;
type Manager = NonNullable<NonNullable<KubernetesObject["metadata"]>["managedFields"]>[number];
type Send = (secret: Secret, how: { force: boolean | undefined; idempotent?: true }) => Promise<Secret>;

/** No object has this version, so an apply that names it can create an object and can never change one. */
export const CREATE_ONLY_VERSION = "1";
const REMEMBERED = 10_000;

export function isSecret({ group, kind }: Pick<GroupVersionKind, "group" | "kind">): boolean {
  return kind === "Secret" && !group;
}

/**
 * Applies Secrets so that a key which is left out goes. The server moves `stringData` into `data` only after it has
 * recorded who owns what, so a key that is applied there belongs to nobody, and stays for good. This sends `data`.
 *
 * A client's first apply of an existing Secret takes two more requests, to look for keys that its field manager once
 * sent as `stringData`, and a third if it finds any. The option `stored` saves those two. An apply with no keys at all
 * reads the Secret too. Without permission to get it, such old keys stay.
 */
export class SecretApplier {
  /** Secrets, each with a manager, of which it is known that the manager has no record under `stringData`. */
  readonly #settled = new Set<string>();

  constructor(private readonly client: Client) {}

  async apply(given: Secret, at: ObjectRef, options: ApplyOptions<Secret>, send: Send): Promise<Secret> {
    const { force, dryRun, stored, fieldManager = this.client.fieldManager } = options;
    const { secret, moved } = withoutStringData(given);
    const key = JSON.stringify([fieldManager, at.namespace, at.name]);
    const settle = (result: Secret): Secret => {
      if (this.#settled.size >= REMEMBERED) this.#settled.clear();
      if (!dryRun) this.#settled.add(key);
      return result;
    };

    if (!dryRun && !this.#settled.has(key)) {
      // A new Secret, which has no past to read, takes one request this way.
      if (stored === undefined && !secret.metadata?.resourceVersion && !secret.metadata?.uid) {
        const metadata = Object.assign({}, secret.metadata, { resourceVersion: CREATE_ONLY_VERSION });
        try {
          return settle(await send({ ...secret, metadata }, { force, idempotent: true }));
        } catch (error) {
          if (!hasStatus(error, 409)) throw error;
        }
      }
      await this.#claimKeys(secret, at, { ...options, fieldManager });
    }
    if (Object.keys(secret.data ?? {}).length === 0) {
      // With a manager's last key the server drops all of `data`, and so the keys that others applied as `stringData`.
      const { managedFields = [] } = (await this.#read(at, options))?.metadata ?? {};
      if (managedFields.some(each => each.manager !== fieldManager && fieldsOf(each)["f:stringData"])) secret.data = {};
    }

    try {
      return settle(await send(secret, { force }));
    } catch (error) {
      // A key of `stringData` overwrites another manager's `data` without force, as the server has it.
      const causes = hasStatus(error, 409) ? (error.data?.details?.causes as { field?: string }[] | undefined) : [];
      if (!causes?.length || !causes.every(({ field }) => moved.some(key => field === `.data.${key}`))) throw error;
      return settle(await send(secret, { force: true }));
    }
  }

  /**
   * Rewrites the manager's record of an earlier `stringData` as one of `data`, so that the apply which follows removes
   * what it leaves out. If `secret` names a version, it writes only to that one, and then names the new one.
   */
  async #claimKeys(secret: Secret, at: ObjectRef, options: ApplyOptions<Secret>): Promise<void> {
    const { fieldManager, signal, timeoutMs } = options;
    const call = { fieldManager, signal, timeoutMs, retry: options.retry };
    const from = secret.metadata?.resourceVersion;
    let { stored } = options;
    const attempt = async (): Promise<void> => {
      const { resourceVersion, managedFields: all = [] } =
        (await this.#read(at, { ...options, stored }))?.metadata ?? {};
      stored = undefined;
      const managedFields = withKeysAsData(all, fieldManager!);
      if (!managedFields || (from && from !== resourceVersion)) return;
      const patch = { metadata: { resourceVersion, managedFields } };
      const patched = await unlessMissing(this.client.patch(Secret, at, patch, call));
      if (from && patched) secret.metadata = { ...secret.metadata, resourceVersion: patched.metadata?.resourceVersion };
    };
    await retry(attempt, { firstMs: 10, maxMs: 500, attempts: 5, when: error => hasStatus(error, 409), signal });
  }

  async #read(at: ObjectRef, { stored, signal, timeoutMs, retry }: ApplyOptions<Secret>): Promise<Secret | undefined> {
    if (stored !== undefined) return stored ?? undefined;
    try {
      return await this.client.find(Secret, at, { signal, timeoutMs, retry });
    } catch (error) {
      // A program may be allowed to write Secrets and not to read them.
      if (!hasStatus(error, 403)) throw error;
      return undefined;
    }
  }
}

function fieldsOf(manager: Manager | undefined): Fields {
  return (manager?.fieldsV1 ?? {}) as Fields;
}

/** What is not text stays where it is, for the server to refuse. */
function withoutStringData(given: Secret): { secret: Secret; moved: string[] } {
  const { stringData, ...secret } = given;
  if (typeof stringData !== "object" || Array.isArray(stringData)) return { secret: { ...given }, moved: [] };
  const entries = Object.entries(stringData ?? {}).filter(([, value]) => value !== undefined);
  const texts = entries.filter(([, value]) => typeof value === "string");
  const others = entries.filter(([, value]) => typeof value !== "string");
  const encoded = texts.map(([key, text]) => [key, Buffer.from(text).toString("base64")]);
  if (texts.length > 0) secret.data = Object.fromEntries([...Object.entries(secret.data ?? {}), ...encoded]);
  if (others.length > 0) (secret as Secret).stringData = Object.fromEntries(others);
  return { secret, moved: texts.map(([key]) => key) };
}

/** Undefined if there is nothing to rewrite. */
function withKeysAsData(all: readonly Manager[], manager: string): Manager[] | undefined {
  const own = all.find(each => each.manager === manager && each.operation === "Apply" && !each.subresource);
  const { "f:stringData": keys, ...fields } = fieldsOf(own);
  if (!keys) return undefined;
  const fieldsV1 = { ...fields, "f:data": { ...fields["f:data"], ...keys } };
  return all.map(each => (each === own ? { ...each, fieldsV1 } : each));
}
