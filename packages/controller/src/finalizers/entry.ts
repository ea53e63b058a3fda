import { isDeepStrictEqual } from "node:util";
import { ApiError, selectorsOf, type Client, type KindRef } from "@keelson/client";
import { content, type Stored } from "../objects.js";

/** Conflicts in a row that are answered by reading again, before the queue's backoff takes over. */
const conflictLimit = 5;

/** One finalizer's entry in the objects of one kind. */
export class FinalizerEntry {
  constructor(
    private readonly client: Client,
    private readonly kind: KindRef<Stored>,
    private readonly name: string,
    private readonly marker: string | undefined,
  ) {}

  isOn(object: Stored): boolean {
    return object.metadata.finalizers?.includes(this.name) ?? false;
  }

  /** The entry is there, and is known to be this program's. */
  isOursOn(object: Stored): boolean {
    return this.isOn(object) && (!this.marker || object.metadata.annotations?.[this.marker] !== undefined);
  }

  /** Whether two states of an object differ in this entry, and in nothing else. */
  aloneDiffers(a: Stored, b: Stored): boolean {
    return this.isOursOn(a) !== this.isOursOn(b) && isDeepStrictEqual(this.#without(a), this.#without(b));
  }

  /**
   * Adds or removes the entry for as long as `needed` holds, guarded by the version that `needed` saw. Gives the last
   * state that the server showed, or undefined if the object is gone.
   */
  async write(
    change: "add" | "remove",
    known: Stored,
    needed: (object: Stored) => boolean,
    signal: AbortSignal,
  ): Promise<Stored | undefined> {
    let object: Stored | undefined = known;
    for (let conflicts = 0; object && needed(object); conflicts++) {
      const { name, namespace, resourceVersion, finalizers = [] } = object.metadata;
      const added = this.isOn(object) ? finalizers : [...finalizers, this.name];
      const metadata = {
        resourceVersion,
        finalizers: change === "add" ? added : finalizers.filter(other => other !== this.name),
        annotations: this.marker ? { [this.marker]: change === "add" ? "true" : null } : undefined,
      };
      try {
        return await this.client.patch(this.kind, { name, namespace }, { metadata }, { signal });
      } catch (error) {
        if (error instanceof ApiError && error.status === 404) return undefined;
        if (!(error instanceof ApiError && error.status === 409) || conflicts === conflictLimit) throw error;
      }
      object = await this.#read(known, signal);
    }
    return object;
  }

  /** As a list, which whoever may watch the kind may also do. */
  async #read({ metadata: { uid, name, namespace } }: Stored, signal: AbortSignal): Promise<Stored | undefined> {
    const { fieldSelector } = selectorsOf({ fields: { "metadata.name": name } });
    const { items } = await this.client.list(this.kind, { namespace, fieldSelector, signal });
    return items.find(item => item.metadata.uid === uid);
  }

  #without(object: Stored): object {
    const rest = content(object);
    const finalizers = object.metadata.finalizers?.filter(other => other !== this.name) ?? [];
    const annotations = Object.entries(object.metadata.annotations ?? {}).filter(([key]) => key !== this.marker);
    return { ...rest, metadata: { ...rest.metadata, finalizers, annotations } };
  }
}
