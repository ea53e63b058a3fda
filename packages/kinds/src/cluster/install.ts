import { ApiError, retry, silentLogger, type Client, type Clock, type Logger } from "@keelson/client";
import { conversionPath, crdKind, needsConverter, versionOf, withConverter } from "../crd.js";
import type { ClientConfig, ConverterAddress, Crd } from "../crd.js";
import { protectionOf, withProtection } from "../protection.js";
import { firstDifference } from "./equality.js";
import { mergedSpec, withSharedFields } from "./merge.js";
import { asLatest, laterRelease, releasesAnnotation, type Release } from "./releases.js";

export interface EnsureCrdsOptions {
  client: Client;
  crds: readonly Crd[];
  /** Who declares them. With it, a lower version is known to be earlier even if the cluster has never seen it. */
  release?: Release;
  /** Where kinds with several versions are converted, unless their live CRD already says. */
  converter?: ConverterAddress;
  /** Someone else installs them: only wait until they are served, which needs no permission. */
  external?: boolean;
  /** Annotates them so that Helm, Argo CD and Flux never delete them, unless a CRD already says otherwise. */
  protect?: boolean;
  signal?: AbortSignal;
  logger?: Logger;
  clock?: Clock;
  /** Told what is being waited for whenever that changes, and `undefined` at the end. */
  onWaiting?(reason: string | undefined): void;
}

/**
 * Applies the CRDs that are missing or differ, and resolves once all are served. One that is up to date is only read.
 * It never removes a field or a version from a live CRD, and leaves a later release's declaration in force. It keeps
 * trying until `signal` aborts, and then rejects with its reason.
 *
 * A `spec` that cannot be updated holds it up; labels and annotations do not.
 */
export async function ensureCrds(options: EnsureCrdsOptions): Promise<void> {
  const { crds, signal, logger = silentLogger, clock, onWaiting } = options;
  for (const [index, crd] of crds.entries()) {
    if (!crd?.metadata?.name || !Array.isArray(crd.spec?.versions)) {
      throw new TypeError(`crds[${index}] must be a CustomResourceDefinition, with metadata.name and spec.versions`);
    }
    if (needsConverter(crd) && !options.converter && !options.external) {
      throw new TypeError(`${crd.metadata.name} has several versions, so give the address of its converter`);
    }
  }
  const applied = new Set<Crd>();
  let waiting = crds;
  let told: string | undefined;
  const round = async (): Promise<void> => {
    const obstacles = await Promise.all(waiting.map(crd => advance(crd, applied, options)));
    signal?.throwIfAborted();
    waiting = waiting.filter((_, index) => obstacles[index]);
    const reason = obstacles.flatMap(obstacle => obstacle?.reason ?? []).join("; ") || undefined;
    if (reason !== told) {
      const err = obstacles.find(obstacle => obstacle?.error)?.error;
      if (err) logger.warn({ err }, `Waiting for ${reason}`);
      onWaiting?.((told = reason));
    }
    if (reason) throw new Error(reason);
  };
  await retry(round, { firstMs: 50, maxMs: 5_000, signal, clock });
}

/** Takes one CRD as far as it will go now. Undefined once it is served. */
async function advance(
  crd: Crd,
  applied: Set<Crd>,
  options: EnsureCrdsOptions,
): Promise<{ reason: string; error?: unknown } | undefined> {
  const { client, signal, external } = options;
  const name = crd.metadata?.name ?? "";
  let need = `read the CRD ${name}`;
  try {
    if (!external) {
      let live = await client.find(crdKind(), { name }, { signal });
      if (live?.metadata?.deletionTimestamp) return { reason: `the deletion of the CRD ${name} to finish` };
      if (!live || !applied.has(crd)) {
        const { intent, changed, isNeeded } = nextWrite(crd, live, options);
        need = live ? `update the CRD ${name}, which differs at ${changed}` : `create the CRD ${name}`;
        try {
          if (changed) live = await client.apply(crdKind(), intent, { force: true, signal });
        } catch (error) {
          if (isNeeded || ![400, 403, 422].some(status => hasStatus(error, status))) throw error;
        }
        applied.add(crd);
        warnOfOthers(crd, live!, options);
      }
      const conditions = live?.status?.conditions ?? [];
      if (!conditions.some(({ type, status }) => type === "Established" && status === "True")) {
        const conflict = conditions.find(({ type, status }) => type === "NamesAccepted" && status === "False");
        return { reason: `the CRD ${name} to be established${conflict ? `: ${conflict.message}` : ""}` };
      }
    }
    need = `discover the CRD ${name}`;
    const { group, names, versions } = crd.spec;
    for (const { name: version, served } of versions) {
      if (served) await client.resolve({ group, version, kind: names.kind }, { signal });
    }
    return undefined;
  } catch (error) {
    if (hasStatus(error, 403)) return { reason: `permission to ${need}`, error };
    if (hasStatus(error, 404)) return { reason: `the CRD ${name} to be served` };
    if (hasStatus(error, 409)) return { reason: `another writer of the CRD ${name}` };
    return { reason: `the API server, to ${need}: ${(error as Error).message}`, error };
  }
}

/** `isNeeded` is false when the program can run without the write, which is then not worth holding up the start for. */
function nextWrite(
  crd: Crd,
  live: Crd | undefined,
  { release, converter, protect }: EnsureCrdsOptions,
): { intent: Crd; changed: string | undefined; isNeeded: boolean } {
  const { name, labels, annotations } = crd.metadata ?? {};
  const complete = (spec: Crd["spec"]): Crd["spec"] =>
    converter ? withConverter({ ...crd, spec }, converter).spec : spec;
  const isEarlier = laterRelease(crd, live, release) !== undefined;
  const record = isEarlier ? {} : asLatest(crd, live, release);
  const metadata = isEarlier
    ? { labels: live?.metadata?.labels, annotations: live?.metadata?.annotations }
    : { labels, annotations: { ...annotations, ...record } };
  // An installer that only creates CRDs never annotates one that it installed before.
  if (protect) {
    metadata.annotations = withProtection({ ...protectionOf(live?.metadata?.annotations), ...metadata.annotations });
  }
  // The version makes the write fail if another release has written since the read. No CRD that exists has version 1.
  const guarded = { ...metadata, name, resourceVersion: live?.metadata?.resourceVersion ?? "1" };
  if (!live) return { intent: { metadata: guarded, spec: complete(crd.spec) }, changed: "spec", isNeeded: true };

  const needed = complete(mergedSpec(crd, live, { isEarlier }));
  const agreeOnVersions = [crd, live].every(each => each.spec.versions.length === needed.versions.length);
  const spec = agreeOnVersions ? needed : withSharedFields(needed, live);
  const sameMetadata =
    includes(live.metadata?.labels, metadata.labels) && includes(live.metadata?.annotations, metadata.annotations);
  return {
    intent: { metadata: guarded, spec },
    changed: firstDifference(spec, live.spec) ?? (sameMetadata ? undefined : "metadata"),
    isNeeded: firstDifference(needed, live.spec) !== undefined,
  };
}

function warnOfOthers(crd: Crd, live: Crd, { release, logger }: EnsureCrdsOptions): void {
  const name = crd.metadata?.name;
  const later = laterRelease(crd, live, release);
  if (later && firstDifference(crd.spec, live.spec)) {
    logger?.warn({ crd: name, later }, `The CRD stays as a later release declared it; see its ${releasesAnnotation}`);
  }
  const versions = strandedVersions(crd, live);
  if (versions.length > 0) {
    logger?.warn(
      { crd: name, versions },
      "This release cannot convert some versions of the CRD. Run `keelson crd migrate` while one that can is running",
    );
  }
}

/** The versions that a defined kind's converter is still asked for, and that `crd` does not have. */
export function strandedVersions(crd: Crd, live: Crd): string[] {
  const path = (config?: ClientConfig): string => config?.service?.path ?? config?.url ?? "";
  if (!path(live.spec.conversion?.webhook?.clientConfig).endsWith(conversionPath(crd.metadata?.name ?? ""))) return [];
  return live.spec.versions
    .filter(({ name, served }) => !versionOf(crd, name) && (served || live.status?.storedVersions?.includes(name)))
    .map(({ name }) => name);
}

function hasStatus(error: unknown, status: number): boolean {
  return error instanceof ApiError && error.status === status;
}

function includes(all: Record<string, string> = {}, some: Record<string, string> = {}): boolean {
  return Object.entries(some).every(([key, value]) => all[key] === value);
}
