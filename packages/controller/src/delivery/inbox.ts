import type { Outcome } from "@keelson/queue";
import type { Change } from "@keelson/watch";
import type { Declared } from "../declared.js";
import type { Engine } from "../engine.js";
import { nameOf, type Stored } from "../objects.js";
import { Backlog } from "./backlog.js";
import { Delivery, type Courier, type Sender } from "./delivery.js";
import type { Progress } from "./progress.js";

/** A failing clean-up holds up its object's namesake for this many calls, which take some seconds, and then gives way. */
const callsBeforeNamesake = 5;

/** One route's changes from arrival to success: which are merged, which are superseded, and what is progress. */
export class Inbox implements Sender {
  /** By name, oldest first, and never empty. Namesakes share a list. */
  readonly #open = new Map<string, Delivery[]>();
  readonly #backlog: Backlog;

  constructor(
    readonly declared: Declared,
    engine: Engine,
    readonly term: AbortSignal,
    readonly courier: Courier,
    private readonly progress: Progress | undefined,
  ) {
    this.#backlog = new Backlog(engine.backlog, () => engine.overflowed(declared));
  }

  /** `passes` is the filter's verdict. */
  accept(change: Change<Stored>, passes: boolean | undefined): void {
    const { type, object } = change;
    const overflows = !change.initial && this.#backlog.overflows(change, this.#last(object) !== undefined);
    if (type === "DELETED" && this.#deleted(object, overflows)) return this.#pass(object, null);
    if (passes === undefined && type !== "DELETED") return;

    const version = passes && type !== "DELETED" ? object.metadata.resourceVersion : null;
    if (!passes || !this.declared.handles(type)) {
      if (version !== null) void this.progress?.enter(change);
      return this.#pass(object, version);
    }

    const name = nameOf(object);
    let delivery = this.#last(object, name);
    const alike = delivery && !delivery.running && (delivery.phase === "DELETED") === (type === "DELETED");
    if (delivery && alike && (delivery.readsLatest || overflows)) {
      if (type === "ADDED") delivery.phase = type;
      delivery.object = object;
      delivery.initial = delivery.obsolete = false;
    } else {
      delivery = this.#append(new Delivery(this, name, type, object, change.initial));
      if (!change.initial) this.#backlog.add(delivery);
    }
    delivery.readsLatest = Boolean(this.declared.route.coalesce) && type !== "DELETED";
    delivery.version = version;
    delivery.waitFor(this.progress?.enter(change));
    this.courier.submit(delivery);
  }

  /** For a change that the route made itself. It causes no call, but a retry sees it. */
  absorb({ object, previous }: Change<Stored>): void {
    const last = this.#last(object);
    if (last?.calls && last.object.metadata.resourceVersion === previous?.metadata.resourceVersion)
      last.object = object;
    this.#pass(object, object.metadata.resourceVersion);
  }

  /** Makes sure that a call for the object starts after now, and soon. */
  wake(object: Stored, initial = false): void {
    let delivery = this.#last(object);
    if (!delivery || delivery.running || delivery.phase === "DELETED") {
      delivery = this.#append(new Delivery(this, nameOf(object), "MODIFIED", object, initial));
      delivery.readsLatest = true;
      delivery.version = object.metadata.resourceVersion;
      delivery.waitFor(this.progress?.ledger.enter(object));
    }
    delivery.initial &&= initial;
    this.courier.submit(delivery);
  }

  /** The object's deliveries so far get no retry, its deletion's aside. */
  supersede(object: Stored): void {
    for (const delivery of this.#of(object)) {
      if (delivery.phase === "DELETED") continue;
      delivery.obsolete = true;
      this.#dropIfSuperseded(delivery);
    }
  }

  starting(delivery: Delivery): void {
    this.#backlog.forget(delivery.uid);
    this.#backlog.remove(delivery);
  }

  settled(delivery: Delivery, outcome: Outcome): Outcome {
    if (outcome === "succeeded") this.#end(delivery, "succeeded");
    else if (outcome === "failed") this.#end(delivery, "permanent");
    else if (outcome === "interrupted") {
      if (delivery.covered) this.#end(delivery, "superseded");
    } else if (this.#dropIfSuperseded(delivery)) return "failed";
    else this.courier.release(delivery);
    return outcome;
  }

  /** Withdraws what a deletion makes pointless. Returns true if that includes the deletion. */
  #deleted(object: Stored, overflows: boolean): boolean {
    const unmet = this.#backlog.forget(object.metadata.uid);
    this.supersede(object);
    const open = this.#of(object);
    for (let last = open.pop(); last && !last.running && last.phase !== "DELETED"; last = open.pop()) {
      const cancelsOut = last.phase === "MODIFIED" || unmet || open.at(-1)?.phase === "DELETED";
      if (!last.readsLatest && !(overflows && cancelsOut)) break;
      this.#end(last, "superseded");
    }
    return unmet;
  }

  #pass(object: Stored, version: string | null): void {
    this.progress?.passed(object.metadata.uid, version, this.#of(object));
  }

  /** The open deliveries of this very object, in a new array. */
  #of(object: Stored): Delivery[] {
    return this.#open.get(nameOf(object))?.filter(({ uid }) => uid === object.metadata.uid) ?? [];
  }

  #last(object: Stored, name = nameOf(object)): Delivery | undefined {
    const last = this.#open.get(name)?.at(-1);
    return last?.uid === object.metadata.uid ? last : undefined;
  }

  #append(delivery: Delivery): Delivery {
    const { name } = delivery;
    const open = this.#open.get(name);
    if (!open) this.#open.set(name, [delivery]);
    else {
      open.push(delivery);
      this.#dropIfSuperseded(open.at(-2)!);
    }
    return delivery;
  }

  /** Only a delivery that has failed can be superseded: every other one still gets its call. */
  #dropIfSuperseded(delivery: Delivery): boolean {
    if (delivery.job?.state !== "retrying") return false;
    const open = this.#open.get(delivery.name)!;
    const next = open[open.indexOf(delivery) + 1];
    const patience = this.declared.action === "watch" ? 0 : callsBeforeNamesake;
    const replaced = next && (next.uid === delivery.uid || delivery.calls >= patience);
    if (!replaced && !delivery.obsolete) return false;
    if (next?.readsLatest && next.uid === delivery.uid && delivery.phase === "ADDED") next.phase = "ADDED";
    this.#end(delivery, "superseded");
    return true;
  }

  #end(delivery: Delivery, how: "succeeded" | "superseded" | "permanent"): void {
    this.progress?.ended(delivery, how, this.#of(delivery.object));
    const { name } = delivery;
    const open = this.#open.get(name)!;
    const index = open.indexOf(delivery);
    const before = index > 0 ? open[index - 1] : undefined;
    if (before && delivery.calls > 0) before.obsolete = true;
    if (before?.uid === delivery.uid && (how === "succeeded" || delivery.covered)) before.covered = true;
    if (open.length > 1) open.splice(index, 1);
    else this.#open.delete(name);
    delivery.job?.cancel();
    // A delivery that waited long is in the old generation, from where it would keep its short-lived job alive.
    delivery.job = undefined;
    this.#backlog.remove(delivery);
    this.courier.release(delivery);
  }
}
