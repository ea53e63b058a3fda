import { isDeepStrictEqual } from "node:util";
import {
  ApiError,
  copy,
  isMissingObject,
  kindOf,
  selectorsOf,
  type Client,
  type KindRef,
  type ObjectRef,
} from "@keelson/client";
import { content, type Stored } from "../objects.js";
import type { Candidate } from "../route.js";

/** Conflicts in a row that are answered by reading again, before the queue's backoff takes over. */
const conflictLimit = 5;

/** One finalizer's entry in the objects of one kind. */
export class FinalizerEntry {
  constructor(
    private readonly client: Client,
    private readonly kind: KindRef<Stored>,
    private readonly finalizer: { name: string; marker?: string },
  ) {}

  isOn({ metadata }: Pick<Stored, "metadata">): boolean {
    return metadata.finalizers?.includes(this.finalizer.name) ?? false;
  }

  /** The entry is there, and is known to be this program's. */
  isOursOn(object: Pick<Stored, "metadata">): boolean {
    const { marker } = this.finalizer;
    return this.isOn(object) && (!marker || object.metadata.annotations?.[marker] !== undefined);
  }

  /** Nothing more is written to add it. */
  isClaimedOn(object: Pick<Stored, "metadata">): boolean {
    return this.#isGuarded ? this.isOn(object) : this.isOursOn(object);
  }

  /** Whether two states of an object differ in this entry, and in nothing else. */
  aloneDiffers(a: Stored, b: Stored): boolean {
    return this.isClaimedOn(a) !== this.isClaimedOn(b) && isDeepStrictEqual(this.#without(a), this.#without(b));
  }

  /**
   * Adds or removes the entry for as long as `needed` holds, guarded by the version that `needed` saw. Gives the last
   * state that the server showed, or undefined if the object is gone.
   */
  async write(
    change: "add" | "remove",
    known: Candidate,
    needed: (object: Candidate) => boolean,
    signal: AbortSignal,
  ): Promise<Candidate | undefined> {
    const { name: entry, marker } = this.finalizer;
    const { uid, name, namespace } = known.metadata;
    let object: Candidate | undefined = known;
    for (let conflicts = 0; object && needed(object); conflicts++) {
      const { resourceVersion, finalizers = [] } = object.metadata;
      const added = this.isOn(object) ? finalizers : [...finalizers, entry];
      const metadata = {
        resourceVersion,
        finalizers: change === "add" ? added : finalizers.filter(other => other !== entry),
        annotations: marker ? { [marker]: change === "add" ? "true" : null } : undefined,
      };
      try {
        const stored = await this.#patch({ name, namespace }, metadata, signal);
        if (this.isOn(stored) === (change === "add")) return candidateOf(stored);
        // No event follows a write that changed nothing, so only a retry would ever make it again.
        throw new Error(`Cannot ${change} the finalizer ${entry}: a webhook or policy undoes that`);
      } catch (error) {
        if (isMissingObject(error)) return undefined;
        if (!(error instanceof ApiError && error.status === 409) || conflicts === conflictLimit) throw error;
      }
      // As a list, which whoever may watch the kind may also do.
      const { fieldSelector } = selectorsOf({ fields: { "metadata.name": name } });
      const { items } = await this.client.list(this.kind, { namespace, fieldSelector, signal });
      object = items.filter(item => item.metadata.uid === uid).map(candidateOf)[0];
    }
    return object;
  }

  /** Only who holds all that a role or binding grants may change it, its finalizers and owners aside. */
  get #isGuarded(): boolean {
    return kindOf(this.kind).group === "rbac.authorization.k8s.io";
  }

  async #patch(at: ObjectRef, metadata: { annotations: object | undefined }, signal: AbortSignal): Promise<Stored> {
    try {
      return await this.client.patch(this.kind, at, { metadata }, { signal });
    } catch (error) {
      if (!(error instanceof ApiError && error.status === 403 && metadata.annotations && this.#isGuarded)) throw error;
      return this.#patch(at, { ...metadata, annotations: undefined }, signal);
    }
  }

  #without(object: Stored): object {
    const { name, marker } = this.finalizer;
    const rest = content(object);
    const finalizers = object.metadata.finalizers?.filter(other => other !== name) ?? [];
    const annotations = Object.entries(object.metadata.annotations ?? {}).filter(([key]) => key !== marker);
    return { ...rest, metadata: { ...rest.metadata, finalizers, annotations } };
  }
}

function candidateOf(object: Stored): Candidate {
  return { metadata: object.metadata, detail: "whole", copy: () => copy(object) };
}
