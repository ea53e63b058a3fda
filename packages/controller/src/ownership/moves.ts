import { sleep, unlessAborted } from "@keelson/client";
import type { Activation } from "../activation.js";
import type { Surroundings } from "../route.js";
import type { RouteTask } from "../task.js";
import type { Stage } from "./ownership.js";
import type { Duties } from "./table.js";

/** How long a move waits for calls that the next holder would not repeat. */
const owedMs = 15_000;
/** How long runs may go on once their shard is closed, before they are aborted. */
const handOverMs = 1000;

export interface MoveHooks {
  /** Awaited before work starts on shards that another replica may have had. It must reject only on abort. */
  beforeTaking?(signal: AbortSignal): Promise<unknown>;
  /** Awaited between a shard's last run and its handing over. It must not reject. */
  beforeGiving?(): Promise<unknown>;
}

/** Takes shards through their stages in one activation, as the table asks. It tells when one has moved on. */
export class Moves {
  readonly #stages: Map<number, Stage>;
  #loading: AbortController | undefined;
  #isShedding = false;

  constructor(
    private readonly activation: Activation,
    private readonly surroundings: Surroundings,
    private readonly hooks: MoveHooks,
    private readonly onMoved: () => void,
    private readonly report: (change: "taken" | "given", shards: readonly number[]) => void,
  ) {
    const stages = (this.#stages = surroundings.ownership.stages!);
    activation.ended.addEventListener("abort", () => {
      stages.clear();
      activation.shed();
    });
  }

  follow({ wanted, held, asked }: Duties): void {
    const at = (stage: Stage, shards: Iterable<number>): number[] =>
      [...shards].filter(shard => this.#stages.get(shard) === stage);
    // Before anything is forgotten: only this replica knows what a loaded shard has missed.
    this.#move(at("loaded", held), "starting", shards => this.#start(shards));
    for (const shard of [...at("loading", this.#stages.keys()), ...at("loaded", this.#stages.keys())]) {
      if (wanted.has(shard)) continue;
      this.activation.close(shard);
      this.#forget(shard);
    }
    const missing = [...wanted].filter(shard => !this.#stages.has(shard));
    this.#move(missing, "loading", shards => this.#load(shards));
    this.#move(at("working", asked), "leaving", shards => this.#handOver(shards));
  }

  #move(shards: readonly number[], stage: Stage, work: (shards: readonly number[]) => Promise<void>): void {
    if (shards.length === 0) return;
    for (const shard of shards) this.#stages.set(shard, stage);
    work(shards).catch((err: unknown) => {
      if (!this.activation.ended.aborted) this.surroundings.logger.error({ err, stage }, "Shards could not move");
    });
  }

  #reach(shards: Iterable<number>, stage: Stage): void {
    this.activation.ended.throwIfAborted();
    for (const shard of shards) this.#stages.set(shard, stage);
    this.onMoved();
  }

  /** A list under way has passed over the new shards' objects, so one new list serves all that are loading. */
  async #load(shards: readonly number[]): Promise<void> {
    this.#loading?.abort();
    const { signal } = (this.#loading = new AbortController());
    this.activation.open(shards);
    await this.activation.refill(signal).catch((error: unknown) => {
      if (!signal.aborted) throw error;
    });
    const loaded = [...this.#stages].flatMap(([shard, stage]) => (stage === "loading" ? shard : []));
    if (!signal.aborted) this.#reach(loaded, "loaded");
  }

  async #start(shards: readonly number[]): Promise<void> {
    this.report("taken", shards);
    await this.hooks.beforeTaking?.(this.activation.ended);
    await this.activation.begin(shards, true);
    this.#reach(shards, "working");
  }

  async #handOver(shards: readonly number[]): Promise<void> {
    const { loop, clock } = this.surroundings;
    const { ended } = this.activation;
    const leaving = new Set(shards);
    await this.#finishOwed(task => leaving.has(task.shard) && !task.repeatable);
    this.#reach(shards, "closed");
    this.report("given", shards);

    const reason = new DOMException("the work is being handed over", "AbortError");
    const isClosed = ({ shard }: RouteTask): boolean => leaving.has(shard);
    const cancel = clock.setTimeout(() => loop.interrupt(reason, isClosed), handOverMs);
    // One by one, so that a run which ignores its signal keeps only its own shard here.
    const give = async (shard: number): Promise<void> => {
      await unlessAborted(
        loop.idle(task => task.shard === shard),
        ended,
      );
      leaving.delete(shard);
      this.activation.close(shard);
      await unlessAborted(Promise.all([this.activation.saved(), this.hooks.beforeGiving?.()]), ended);
      this.#forget(shard);
    };
    await Promise.all(shards.map(give)).finally(cancel);
  }

  /** The next holder has been taking notes since it began to load. What happened before that is this replica's to handle. */
  async #finishOwed(isOwed: (task: RouteTask) => boolean): Promise<void> {
    const { loop, clock, logger } = this.surroundings;
    const done = new AbortController();
    const signal = AbortSignal.any([done.signal, this.activation.ended]);
    const finished = this.activation.catchUp(signal).then(() => loop.finished(isOwed));
    const isLate = await Promise.race([finished, sleep(owedMs, { signal, clock }).then(() => true)]).finally(() =>
      done.abort(),
    );
    if (!isLate) return;
    const calls = loop.tasks().filter(([task]) => isOwed(task)).length;
    logger.warn({ calls }, "Handing shards over with calls that did not end in time, and that nobody will repeat");
  }

  /** Shards go in bursts, and one pass over the caches serves a burst. */
  #forget(shard: number): void {
    this.activation.ended.throwIfAborted();
    this.#stages.delete(shard);
    if (this.#isShedding) return;
    this.#isShedding = true;
    setImmediate(() => {
      this.#isShedding = false;
      this.onMoved();
      this.activation.shed();
    });
  }
}
