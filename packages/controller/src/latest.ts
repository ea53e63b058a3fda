import { copy } from "@keelson/client";
import type { Change, Feed } from "@keelson/watch";
import { cached, isNewer, type Stored } from "./objects.js";

/** A feed, overlaid with what the server answered to writes that the feed has yet to show. */
export class Latest {
  readonly #ahead = new Map<string, Stored>();

  constructor(private readonly feed: Feed<Stored>) {}

  /** Undefined once the object has left the feed. */
  get(object: Stored): Stored | undefined {
    const inFeed = cached(this.feed, object);
    return inFeed && (this.#ahead.get(object.metadata.uid) ?? inFeed);
  }

  wrote(object: Stored): void {
    const known = this.get(object);
    if (known && isNewer(object, known)) this.#ahead.set(object.metadata.uid, copy(object));
  }

  /** Must be given every change of the feed. */
  saw({ type, object }: Change<Stored>): void {
    const ahead = this.#ahead.get(object.metadata.uid);
    if (ahead && (type === "DELETED" || !isNewer(ahead, object))) this.#ahead.delete(object.metadata.uid);
  }
}
