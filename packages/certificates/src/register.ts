import { a, ApiError, retry, sleep, type KindRef, type KubernetesObject, type ObjectRef } from "@keelson/client";
import { withAuthorities } from "./certificate.js";
import {
  digestOn,
  fieldManager,
  isEnforcing,
  kinds,
  ownEntries,
  ownership,
  pathsIn,
  phases,
  probeName,
  registrationAnnotation,
  registrationDigest,
  rollCallAnnotation,
  type Configuration,
  type Phase,
  type Registration,
} from "./configurations.js";
import { sharedSecretOf, type Context } from "./options.js";
import { probeEntry, probePath, whyUnreachable } from "./probe.js";
import { decode, encode, type State } from "./state.js";

/** An installer that once listed a configuration would otherwise delete it, now that its manifests do not. */
const keep = {
  "helm.sh/resource-policy": "keep",
  "argocd.argoproj.io/sync-options": "Prune=false",
  "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
  "kustomize.toolkit.fluxcd.io/prune": "disabled",
};
const lastApplied = "kubectl.kubernetes.io/last-applied-configuration";

/** Writes one registration, once. What others change in the configurations afterwards stays. */
export class Registrar {
  readonly #context: Context;
  readonly #registration: Registration;
  readonly #state: () => State;
  /** Writes only what is missing, and nothing once another registration has taken this one's place. */
  readonly #restoring: boolean;

  constructor(context: Context, registration: Registration, state: () => State, { restoring }: { restoring: boolean }) {
    this.#context = context;
    this.#registration = registration;
    this.#state = state;
    this.#restoring = restoring;
  }

  /** Keeps trying, and rejects only when the identity stops. */
  async run(): Promise<void> {
    const { signal, clock, logger, name } = this.#context;
    let told: string | undefined;
    const onRetry = (error: unknown, failures: number): void => {
      const lost = error instanceof ApiError && error.status === 409;
      const reason = lost ? "another replica wrote first" : (error as Error).message;
      // The first attempts are expected to fail, while the Service learns of this replica.
      if (failures >= 8 && reason !== told) logger.warn({ name, reason: (told = reason) }, "Not enforcing yet");
    };
    await retry(() => this.#attempt(), { firstMs: 100, maxMs: 3000, onRetry, signal, clock });
    logger.info({ name }, "The webhooks are registered");
  }

  /** Throws, saying what is in the way. */
  async #attempt(): Promise<void> {
    const context = this.#context;
    const { client, name, signal, clock, trustDelayMs } = context;
    const read = (phase: Phase): Promise<Configuration | undefined> => client.find(kinds[phase], { name }, { signal });
    const found = await Promise.all(phases.map(read));
    const digest = registrationDigest(this.#registration);
    if (this.#restoring && found.some(live => isEnforcing(live, context) && digestOn(live) !== digest)) return;
    const entries = found.flatMap(live => ownEntries(live, context));
    const owned = await ownership(context);
    const first = phases.find(phase => this.#registration[phase]?.length);

    if (first && entries.every(entry => entry.name === probeName)) {
      const probe = { ...probeEntry(context), clientConfig: this.#clientConfig(probePath, "") };
      const intent = { metadata: { name, ...owned }, webhooks: [probe] };
      await client.apply(kinds[first], intent, { fieldManager, force: true, signal });
      const reason = await whyUnreachable(context);
      if (reason !== undefined) throw new Error(reason);
    }
    // The other replicas must hear of a new path before the API server does.
    if (pathsIn(entries).some(path => path !== this.#state().path)) await sleep(trustDelayMs, { signal, clock });

    // Removals come last, so that older replicas can tell them from an accident.
    const isWanted = (phase: Phase): number => Number(Boolean(this.#registration[phase]?.length));
    for (const phase of phases.toSorted((x, y) => isWanted(y) - isWanted(x))) {
      const live = await read(phase);
      if (!this.#restoring || !isEnforcing(live, context)) await this.#write(phase, live, owned);
    }
    await this.#own(a.Secret, { name: sharedSecretOf(name), namespace: context.namespace }, owned);
  }

  /**
   * A restore from a backup drops owner references, and a configuration that outlived its owner would block writes for
   * good. The webhooks work without one, so a failure holds nothing up.
   */
  async #own(
    kind: KindRef,
    at: ObjectRef,
    metadata: Configuration["metadata"],
    known?: KubernetesObject,
  ): Promise<void> {
    const { client, signal, logger } = this.#context;
    const [owner] = metadata?.ownerReferences ?? [];
    if (!owner) return;
    try {
      const live = known ?? (await client.get(kind, at, { signal }));
      if (live.metadata?.ownerReferences?.some(({ uid }) => uid === owner.uid)) return;
      await client.patch(kind, at, { metadata }, { fieldManager, signal });
    } catch (err) {
      signal.throwIfAborted();
      logger.warn({ err, ...at }, "Could not restore an owner reference");
    }
  }

  async #write(phase: Phase, found: Configuration | undefined, owned: Configuration["metadata"]): Promise<void> {
    const { client, name, signal } = this.#context;
    const { [phase]: wanted = [], labels, annotations } = this.#registration;
    if (wanted.length === 0 && ownEntries(found, this.#context).length === 0) return;
    // Unlike a create, an apply can be permitted for one name.
    const live =
      found ?? (await client.apply(kinds[phase], { metadata: { name, ...owned } }, { fieldManager, signal }));
    const own = ownEntries(live, this.#context);
    const others = (live.webhooks ?? []).filter(
      entry => !own.includes(entry) && !wanted.some(({ name }) => name === entry.name),
    );
    if (wanted.length + others.length === 0) {
      const preconditions = { resourceVersion: live.metadata?.resourceVersion };
      return void (await client.delete(kinds[phase], { name }, { preconditions, signal }));
    }

    const digest = registrationDigest(this.#registration);
    const path = `/${phase}/${this.#state().path}`;
    const isCurrent =
      digestOn(live) === digest &&
      own.length > 0 &&
      own.every(({ clientConfig }) => clientConfig.service?.path === path);
    if (isCurrent) return this.#own(kinds[phase], { name }, owned, live);

    const clientConfig = this.#clientConfig(path, own.map(entry => decode(entry.clientConfig.caBundle)).join("\n"));
    const marks = { [registrationAnnotation]: digest, [rollCallAnnotation]: digest };
    const metadata = {
      ...live.metadata,
      ...owned,
      labels: { ...live.metadata?.labels, ...labels },
      annotations: { ...live.metadata?.annotations, ...keep, ...annotations, ...marks },
    };
    // `kubectl apply --prune` deletes only objects that have it.
    Reflect.deleteProperty(metadata.annotations, lastApplied);
    const webhooks = [...wanted.map(entry => ({ ...entry, clientConfig })), ...others];
    await client.replace(kinds[phase], { ...live, metadata, webhooks }, { fieldManager, signal });
  }

  #clientConfig(path: string, bundle: string): NonNullable<Configuration["webhooks"]>[number]["clientConfig"] {
    const { name, namespace, clock } = this.#context;
    const { current, next } = this.#state();
    const caBundle = encode(withAuthorities(bundle, next ? [current, next] : [current], clock.now()));
    return { service: { name, namespace, path }, caBundle };
  }
}
