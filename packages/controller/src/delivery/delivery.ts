import { unlessAborted } from "@keelson/client";
import type { Call, Job, Outcome } from "@keelson/queue";
import type { Phase } from "@keelson/watch";
import type { Declared } from "../declared.js";
import type { Work } from "../engine.js";
import type { Stored } from "../objects.js";

/** What a handler's call comes to when the handler turned out to have nothing to do. */
export const skipped = Symbol("skipped");

/** Gets a route's deliveries to its handler. */
export interface Courier {
  /** Queues a delivery. For one that is queued already, ends its backoff. */
  submit(delivery: Delivery): void;
  /** The delivery's call has ended, or it will get none. */
  release(delivery: Delivery): void;
  call(delivery: Delivery, call: Call): unknown;
}

export interface Sender {
  readonly declared: Declared;
  readonly courier: Courier;
  readonly term: AbortSignal;
  starting(delivery: Delivery): void;
  settled(delivery: Delivery, outcome: Outcome): Outcome;
}

/** A class, because a getter in an object literal gives every call's context a shape of its own. */
class HandlerContext {
  readonly #call: Call;
  readonly #onTaken: () => void;

  constructor(call: Call, onTaken: () => void) {
    this.#call = call;
    this.#onTaken = onTaken;
  }

  get signal(): AbortSignal {
    this.#onTaken();
    return this.#call.signal;
  }
}

/** One change on its way to one route's handler. */
export class Delivery implements Work {
  job: Job | undefined = undefined;
  /** Calls started so far. */
  calls = 0;
  /** The handler gets the object's state as the call starts, instead of `object`. */
  readsLatest = false;
  /** The object has been deleted, cleaned up or delivered again since, so a failure is final. */
  obsolete = false;
  /** Counts against the route's backlog. */
  counted = false;
  /** What success makes of the route's progress: a version, or null for no entry. */
  version: string | null = null;
  /** A later change to the object has been handled already. */
  covered = false;
  /** The handler has taken its signal, or written through its context, so an abort may have cut its work short. */
  #abortable = false;
  #returned = false;
  #entered: Promise<void> | undefined;
  #skipped = false;

  constructor(
    readonly sender: Sender,
    /** Shared with namesakes. */
    readonly name: string,
    public phase: Phase,
    /** The cache's own, so that waiting costs no copy. */
    public object: Stored,
    /** Part of the start-up backlog. */
    public initial: boolean,
  ) {}

  get uid(): string {
    return this.object.metadata.uid;
  }

  get term(): AbortSignal {
    return this.sender.term;
  }

  get running(): boolean {
    return this.job?.state === "running";
  }

  get subject(): Work["subject"] {
    const { declared } = this.sender;
    return { declared, object: this.object, phase: this.phase, action: declared.action };
  }

  /** Holds the call back until the object is in the ledger. */
  waitFor(entered: Promise<void> | undefined): void {
    this.#entered = entered;
    // Awaiting even a settled promise would let a later call, with nothing to wait for, start first.
    void entered?.then(() => {
      if (this.#entered === entered) this.#entered = undefined;
    });
  }

  async run(call: Call): Promise<void> {
    this.sender.starting(this);
    this.calls++;
    this.#skipped = this.#returned = this.#abortable = false;
    if (this.#entered) await unlessAborted(this.#entered, call.signal);
    this.#skipped = (await this.sender.courier.call(this, call)) === skipped;
    this.#returned = true;
  }

  /** The signal as the handler gets it. */
  contextFor(call: Call): Pick<Call, "signal"> {
    return new HandlerContext(call, () => (this.#abortable = true));
  }

  settled(outcome: Outcome): Outcome | undefined {
    const finished = outcome === "interrupted" && this.#returned && !this.#abortable;
    const final = this.sender.settled(this, finished ? "succeeded" : outcome);
    return this.#skipped ? undefined : final;
  }
}
