import { isDeepStrictEqual } from "node:util";
import { a, type Client, type Logger } from "@keelson/client";
import { PermanentError, Queue } from "@keelson/queue";
import { Watcher, type Change } from "@keelson/watch";

/** On a ConfigMap in the source namespace, asks for copies. On a namespace, asks to receive them. */
export const shareLabel = "example.keelson.dev/share";
/** Marks a copy, and names the namespace that it came from. */
export const copyLabel = "example.keelson.dev/copied-from";

export interface ReplicatorOptions {
  client: Client;
  /** The namespace that holds the originals. */
  source: string;
  logger: Logger;
}

interface Place {
  name: string;
  namespace: string;
}

/** Keeps a copy of each shared ConfigMap in every namespace that asks for them. */
export class Replicator {
  readonly #options: ReplicatorOptions;
  readonly #originals: Watcher<a.ConfigMap>;
  readonly #copies: Watcher<a.ConfigMap>;
  readonly #namespaces: Watcher<a.Namespace>;
  readonly #queue: Queue<Place>;

  constructor(options: ReplicatorOptions) {
    const { client, source, logger } = options;
    const labelSelector = `${shareLabel}=true`;
    this.#options = options;
    this.#originals = new Watcher({ client, logger, kind: a.ConfigMap, namespace: source, labelSelector });
    this.#copies = new Watcher({ client, logger, kind: a.ConfigMap, labelSelector: `${copyLabel}=${source}` });
    this.#namespaces = new Watcher({ client, logger, kind: a.Namespace, labelSelector, metadataOnly: true });
    this.#queue = new Queue({
      run: (place, { signal }) => this.#reconcile(place, signal),
      timeoutMs: 30_000,
      onSettled({ item, outcome, error }) {
        if (error) logger.warn({ ...item, outcome, err: error }, "Could not update a copy");
      },
    });
  }

  /** Resolves once the caches have loaded. No work starts sooner: a cache that is still empty would delete copies. */
  async start(signal?: AbortSignal): Promise<void> {
    await Promise.all([this.#originals, this.#copies, this.#namespaces].map(watcher => watcher.start().synced(signal)));

    // Replaying originals and copies finds whatever changed while no controller ran.
    this.#copies.subscribe(change => this.#add(nameOf(change.object), change.object.metadata!.namespace!, change), {
      replay: true,
    });
    this.#originals.subscribe(
      change => this.#namespaces.cache.list().forEach(to => this.#add(nameOf(change.object), nameOf(to), change)),
      { replay: true },
    );
    this.#namespaces.subscribe(change => {
      for (const original of this.#originals.cache.list()) this.#add(nameOf(original), nameOf(change.object), change);
    });
  }

  async stop(): Promise<void> {
    await Promise.all([this.#originals.stop(), this.#copies.stop(), this.#namespaces.stop(), this.#queue.close()]);
  }

  /** A job names only the copy and reads the rest from the caches, so a burst of changes collapses into one run. */
  #add(name: string, namespace: string, { initial }: Change<unknown>): void {
    if (namespace === this.#options.source) return;
    this.#queue.add(`${namespace}/${name}`, { name, namespace }, { coalesce: true, background: initial });
  }

  async #reconcile(place: Place, signal: AbortSignal): Promise<void> {
    const { client, source, logger } = this.#options;
    const target = this.#namespaces.cache.get(place.namespace);
    const original = target && !target.metadata?.deletionTimestamp && this.#originals.cache.get(place.name);
    const copy = this.#copies.cache.get(place.name, place.namespace);

    if (!original) {
      if (!copy) return;
      const preconditions = { uid: copy.metadata?.uid, resourceVersion: copy.metadata?.resourceVersion };
      if (await client.delete(a.ConfigMap, place, { preconditions, signal })) logger.info(place, "Deleted a copy");
      return;
    }

    const { data, binaryData } = original;
    if (copy && isDeepStrictEqual([copy.data, copy.binaryData], [data, binaryData])) return;
    // The cache may not have heard of our own last write yet, and knows nothing of other people's ConfigMaps.
    const current = await client.find(a.ConfigMap, place, { signal });
    if (!current) {
      const metadata = { ...place, labels: { [copyLabel]: source } };
      await client.create(a.ConfigMap, { metadata, data, binaryData }, { signal });
    } else if (current.metadata?.labels?.[copyLabel] === source) {
      await client.replace(a.ConfigMap, { ...current, data, binaryData }, { signal });
    } else {
      throw new PermanentError(`The ConfigMap ${place.namespace}/${place.name} is not a copy, so it is left alone`);
    }
    logger.info(place, "Wrote a copy");
  }
}

function nameOf(object: { metadata?: { name?: string } }): string {
  return object.metadata!.name!;
}
