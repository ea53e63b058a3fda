import { copy } from "@keelson/client";
import type { Declared } from "../declared.js";
import type { Engine } from "../engine.js";
import type { Stored } from "../objects.js";
import type { WatchRoute } from "../types.js";
import type { Courier, Delivery } from "./delivery.js";

/** The most calls of one route that overlap, retries aside. Each holds a copy of its object. */
const overlapLimit = 1000;
/** Far below that limit, so that a burst of quick calls never reaches it and keeps its order across routes. */
const startsPerTurn = 100;

/** First in, first out, and any entry can leave. */
class Line<T> {
  readonly #entries = new Set<T>();
  /** A new iterator would step over every entry taken so far. */
  #cursor: Iterator<T, undefined> | undefined;

  get size(): number {
    return this.#entries.size;
  }

  add(entry: T): void {
    this.#entries.add(entry);
  }

  has(entry: T): boolean {
    return this.#entries.has(entry);
  }

  delete(entry: T): void {
    // An idle iterator keeps every table that the set has outgrown alive.
    if (this.#entries.delete(entry)) this.#cursor = undefined;
  }

  take(): T | undefined {
    const entry = (this.#cursor ??= this.#entries.values()).next().value;
    if (entry === undefined) this.#cursor = undefined;
    else this.#entries.delete(entry);
    return entry;
  }
}

interface Share {
  /** Deliveries whose first call has been started, and has not ended. */
  readonly active: Set<Delivery>;
  /** Deliveries whose turn came while the route was at its limit. */
  readonly parked: Line<Delivery>;
}

/** Starts the calls of all watch routes in event order. A route at its limit steps out of that order alone. */
export class WatchCalls {
  readonly #line = new Line<Delivery>();
  readonly #shares = new Map<Declared, Share>();
  /** Routes that have both parked deliveries and room. */
  readonly #unblocked = new Set<Share>();
  readonly #limit: number;
  #turnScheduled = false;
  #paused = false;

  constructor(private readonly engine: Engine) {
    this.#limit = Math.min(overlapLimit, engine.backlog);
  }

  get waiting(): number {
    return [...this.#shares.values()].reduce((sum, { parked }) => sum + parked.size, this.#line.size);
  }

  set paused(paused: boolean) {
    this.#paused = paused;
    this.#schedule();
  }

  courier(declared: Declared): Courier {
    const share: Share = { active: new Set(), parked: new Line() };
    this.#shares.set(declared, share);
    return {
      submit: delivery => {
        if (delivery.job?.state === "retrying") delivery.job.cancel();
        else if (delivery.job || share.parked.has(delivery)) return;
        delivery.job = undefined;
        this.#line.add(delivery);
        this.#schedule();
      },
      release: delivery => {
        this.#line.delete(delivery);
        share.parked.delete(delivery);
        if (!share.active.delete(delivery) || share.parked.size === 0) return;
        this.#unblocked.add(share);
        this.#schedule();
      },
      call: (delivery, call) =>
        (declared.route as WatchRoute<Stored>).handler(
          copy(delivery.object),
          delivery.phase,
          delivery.contextFor(call),
        ),
    };
  }

  #schedule(): void {
    if (this.#paused || this.#turnScheduled || this.#line.size + this.#unblocked.size === 0) return;
    this.#turnScheduled = true;
    setImmediate(() => {
      this.#turnScheduled = false;
      this.#turn();
      this.#schedule();
    });
  }

  #turn(): void {
    for (const share of this.#unblocked) {
      while (share.parked.size > 0 && share.active.size < this.#limit) {
        if (this.#paused) return;
        this.#launch(share.parked.take()!, share);
      }
      this.#unblocked.delete(share);
    }
    for (let n = 0; n < startsPerTurn && this.#line.size > 0 && !this.#paused; n++) {
      const delivery = this.#line.take()!;
      const share = this.#shares.get(delivery.sender.declared)!;
      if (share.active.size < this.#limit) this.#launch(delivery, share);
      else share.parked.add(delivery);
    }
  }

  #launch(delivery: Delivery, share: Share): void {
    share.active.add(delivery);
    delivery.job = this.engine.overlapping.start(delivery);
  }
}
