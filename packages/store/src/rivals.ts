import { keyOf, type Pending } from "./changes.js";
import type { BucketChange } from "./draft.js";
import type { Content, Receipt, Stored } from "./format.js";

/** Finds those of one bucket's waiting writes that give way, and whose key another process has written since. */
export class Rivals {
  readonly superseded = new Set<Pending<BucketChange>>();
  readonly #givingWay = new Set<Pending<BucketChange>>();
  /** It outlasts an absence of the bucket, which may only have lost its labels. */
  #last: Stored | undefined;

  /** `writer` is this process. */
  constructor(private readonly writer: string) {}

  /** An update starts from the current value, and so undoes nothing. */
  giveWay(pending: Pending<BucketChange>): void {
    if (pending.change.type === "set" || pending.change.type === "clear") this.#givingWay.add(pending);
  }

  forget(pending: Pending<BucketChange>): void {
    this.#givingWay.delete(pending);
    this.superseded.delete(pending);
  }

  /** Takes each new state of the bucket. `own` is what this process has just committed on the way there. */
  saw(stored: Stored | undefined, own: Content | undefined): void {
    if (!stored?.content) return;
    const expected = own ?? (this.#last?.metadata.uid === stored.metadata.uid ? this.#last?.content : undefined);
    this.#last = stored;
    const { receipts, pairs } = stored.content;
    const isNew = ({ writer, request }: Receipt): boolean =>
      writer !== this.writer && !expected?.receipts.some(held => held.writer === writer && held.request >= request);
    // A deletion or a restore changes keys too, but is nobody's write.
    if (this.#givingWay.size === 0 || !receipts.some(isNew)) return;
    const differs = (key: string): boolean => pairs.get(key) !== expected?.pairs.get(key);
    for (const pending of this.#givingWay) {
      const key = keyOf(pending.change);
      if (key === undefined ? [...pairs.keys()].some(differs) : differs(key)) this.superseded.add(pending);
    }
  }
}
