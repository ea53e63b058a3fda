import { ApiError, compareResourceVersions, isMissingObject, retry, sleep } from "@keelson/client";
import type { Client, Clock, GroupVersionKind, KubernetesObject, Logger } from "@keelson/client";
import { crdKind, storageOf, versionOf, type Crd } from "../crd.js";
import { laterRelease, type Release } from "./releases.js";

export interface MigrateOptions {
  client: Client;
  /** As it is declared. Objects go to its storage version. */
  crd: Crd;
  release?: Release;
  /** How many objects are rewritten a second, at most. Default 20. */
  perSecond?: number;
  /** How long API servers are given to learn of the new storage version. Default 5,000. */
  settleMs?: number;
  signal?: AbortSignal;
  logger?: Logger;
  clock?: Clock;
}

/** On a CRD: `<uid>/<generation>/<resourceVersion>`. Objects that are newer than that are in its storage version. */
const progressAnnotation = "keelson.dev/migrating";

/** Migrates as a running program does: it keeps trying, and leaves the choice of a later release alone. */
export async function migrateObjects(options: MigrateOptions): Promise<void> {
  const { client, crd, release, signal, logger, clock } = options;
  checkRate(options);
  const name = crd.metadata?.name ?? "";
  let hasSwitched = false;
  const attempt = async (): Promise<void> => {
    let live = await client.get(crdKind(), { name }, { signal });
    // If the storage version has moved again since, somebody is rolling back.
    if (storageOf(live) !== storageOf(crd) && (hasSwitched || laterRelease(crd, live, release))) return;
    live = await switchStorage(live, storageOf(crd) ?? "", options);
    hasSwitched = true;
    await rewriteObjects(live, options);
  };
  const onRetry = (err: unknown, failures: number): void => {
    // The first attempts are expected to fail, while the converter starts.
    if (failures >= 5) logger?.warn({ err, crd: name }, "The migration is held up; retrying");
  };
  await retry(attempt, { firstMs: 250, maxMs: 60_000, onRetry, signal, clock });
}

export function checkRate({ perSecond = 1 }: MigrateOptions): void {
  if (!(perSecond > 0)) throw new RangeError(`perSecond must be above 0; received ${perSecond}`);
}

export async function switchStorage(live: Crd, version: string, options: MigrateOptions): Promise<Crd> {
  if (storageOf(live) === version) return live;
  // From here on every write needs the converter, so first see that it can convert every object.
  await eachObject(kindIn(live, version), options, () => undefined);
  const versions = live.spec.versions.map(each => ({ ...each, storage: each.name === version }));
  return patchCrd(live, { spec: { versions } }, options);
}

/** Stores every object in the CRD's storage version, and trims `storedVersions`. Gives the CRD as it is then. */
export async function rewriteObjects(found: Crd, options: MigrateOptions): Promise<Crd> {
  const { client, perSecond = 20, settleMs = 5000, signal, logger, clock } = options;
  const [name = "", version = ""] = [found.metadata?.name, storageOf(found)];
  if (found.status?.storedVersions?.every(stored => stored === version)) return found;
  const kind = kindIn(found, version);
  let live = found;

  const era = `${live.metadata?.uid}/${live.metadata?.generation}/`;
  let progress = live.metadata?.annotations?.[progressAnnotation];
  if (!progress?.startsWith(era)) {
    await sleep(settleMs, { signal, clock });
    for await (const { resourceVersion } of client.pages(kind, { metadataOnly: true, pageSize: 1, signal })) {
      progress = era + resourceVersion;
      break;
    }
    await client.patch(
      crdKind(),
      { name },
      { metadata: { annotations: { [progressAnnotation]: progress } } },
      { signal },
    );
  }
  const since = progress!.slice(era.length);

  logger?.info({ crd: name, version }, "Migrating objects to the stored version");
  // The server stores anew whatever it is asked to patch. Through `status`, rules about the object do not get a say.
  const subresource = versionOf(live, version)?.subresources?.status && "status";
  let rewritten = 0;
  await eachObject(kind, options, async ({ name = "", namespace, resourceVersion = "" }) => {
    if ((compareResourceVersions(resourceVersion, since) ?? 0) > 0) return;
    await sleep(1000 / perSecond, { signal, clock });
    await client.patch(kind, { name, namespace }, {}, { subresource, signal });
    rewritten++;
  });

  live = await client.get(crdKind(), { name }, { signal });
  if (era !== `${live.metadata?.uid}/${live.metadata?.generation}/`) {
    // Its storage version may have been another for a while. This is a conflict like any other, and worth a new start.
    throw new ApiError(`The CRD ${name} changed during the migration`, { status: 409 });
  }
  await patchCrd(live, { status: { storedVersions: [version] } }, options, "status");
  logger?.info({ crd: name, version, rewritten }, "Every object is in the stored version");
  return client.patch(crdKind(), { name }, { metadata: { annotations: { [progressAnnotation]: null } } }, { signal });
}

export function kindIn({ spec: { group, names } }: Crd, version: string): GroupVersionKind {
  return { group, version, kind: names.kind, plural: names.plural };
}

/** It fails if the CRD has changed since `live` was read. */
export function patchCrd(
  live: Crd,
  patch: { metadata?: object; spec?: object; status?: object },
  { client, signal }: Pick<MigrateOptions, "client" | "signal">,
  subresource?: string,
): Promise<Crd> {
  const { name = "", resourceVersion } = live.metadata ?? {};
  const guarded = { ...patch, metadata: { ...patch.metadata, resourceVersion } };
  return client.patch(crdKind(), { name }, guarded, { subresource, signal });
}

type Metadata = NonNullable<KubernetesObject["metadata"]>;

/** An object that fails does not hold up the others. It throws at the end, unless that object has just gone. */
export async function eachObject(
  kind: GroupVersionKind,
  { client, signal }: Pick<MigrateOptions, "client" | "signal">,
  visit: (metadata: Metadata) => unknown,
  pick: (metadata: Metadata) => Metadata | undefined = ({ name, namespace, resourceVersion }) => ({
    name,
    namespace,
    resourceVersion,
  }),
): Promise<void> {
  // Listed first, since a list's snapshot expires sooner than a slow pass over it would end.
  const all: Metadata[] = [];
  for await (const { items } of client.pages(kind, { metadataOnly: true, signal })) {
    all.push(...items.flatMap(({ metadata = {} }) => pick(metadata) ?? []));
  }
  const failures: Error[] = [];
  for (const metadata of all) {
    try {
      await visit(metadata);
    } catch (error) {
      signal?.throwIfAborted();
      if (!isMissingObject(error)) failures.push(error as Error);
    }
  }
  const [first] = failures;
  if (first) throw new Error(`${failures.length} of ${all.length} objects were not rewritten. ${first.message}`);
}
