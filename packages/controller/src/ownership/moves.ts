import { sleep, unlessAborted } from "@keelson/client";
import type { Activation, Beginning } from "../activation.js";
import type { Surroundings } from "../route.js";
import type { RouteTask } from "../task.js";
import type { Stage } from "./ownership.js";
import type { Handover } from "./group-lease.js";
import type { Duties } from "./table.js";

/** How long a move waits for calls that the next holder would not repeat, and for the outcome of writes. */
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
  /** By shard, the member for which it last began to leave. */
  readonly #heirs = new Map<number, string>();
  #loading: AbortController | undefined;
  /** How the lists of the load under way fare. Once they are done, it may still wait for a watch. */
  #lists: "running" | "failing" | "done" = "running";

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

  follow({ wanted, held, asked }: Duties, handover: Handover | undefined): void {
    const at = (stage: Stage, shards: Iterable<number> = this.#stages.keys()): number[] =>
      [...shards].filter(shard => this.#stages.get(shard) === stage);
    // Their heir has gone, and only this replica knows what they have missed. So it starts them even if another is ready.
    const unclaimed = at("drained", held).filter(shard => asked.get(shard) !== this.#heirs.get(shard));
    this.#move([...at("loaded", held), ...unclaimed], "starting", shards => {
      const isHanded = shards.every(shard => handover?.shards.includes(shard));
      return this.#start(shards, { digests: isHanded ? handover!.digests : undefined });
    });
    // Nobody else works on these, so one kind that cannot be listed or watched must not hold up the others.
    const lacksContent = this.#lists === "failing";
    if (this.#lists !== "running")
      this.#move(at("loading", held), "starting", shards => this.#start(shards, { lacksContent }));

    const unwanted = [...at("loading"), ...at("loaded")].filter(shard => !wanted.has(shard));
    this.#forget([...unwanted, ...at("drained").filter(shard => !held.has(shard))]);
    const missing = [...wanted].filter(shard => !this.#stages.has(shard));
    this.#move(missing, "loading", shards => this.#load(shards));
    const leaving = at("working", asked.keys());
    for (const shard of leaving) this.#heirs.set(shard, asked.get(shard)!);
    this.#move(leaving, "leaving", shards => this.#handOver(shards));
  }

  #move(shards: readonly number[], stage: Stage, work: (shards: readonly number[]) => Promise<void>): void {
    if (shards.length === 0) return;
    for (const shard of shards) this.#stages.set(shard, stage);
    work(shards).catch((err: unknown) => {
      if (!this.activation.ended.aborted) this.surroundings.logger.error({ err, stage }, "Shards could not move");
    });
  }

  /** Shards move on in bursts, and one write of the table should serve a burst. */
  #reach(shards: Iterable<number>, stage: Stage): void {
    this.activation.ended.throwIfAborted();
    for (const shard of shards) this.#stages.set(shard, stage);
    setImmediate(this.onMoved);
  }

  #forget(shards: readonly number[]): void {
    for (const shard of shards) {
      this.activation.close(shard);
      this.#stages.delete(shard);
    }
    if (shards.length > 0) this.activation.shed();
  }

  /** A list under way has passed over the new shards' objects, so one new list serves all that are loading. */
  async #load(shards: readonly number[]): Promise<void> {
    this.#loading?.abort();
    const { signal } = (this.#loading = new AbortController());
    if (this.#lists === "done") this.#lists = "running";
    const tell = (lists: "failing" | "done"): void => {
      if (signal.aborted) return;
      this.#lists = lists;
      setImmediate(this.onMoved);
    };
    this.activation.open(shards);
    await this.activation.refill(signal, tell).catch((error: unknown) => {
      if (!signal.aborted) throw error;
    });
    if (signal.aborted) return;
    const loaded = [...this.#stages].flatMap(([shard, stage]) => (stage === "loading" ? shard : []));
    this.#reach(loaded, "loaded");
  }

  async #start(shards: readonly number[], how: Omit<Beginning, "takingOver">): Promise<void> {
    this.report("taken", shards);
    await this.hooks.beforeTaking?.(this.activation.ended);
    await this.activation.begin(shards, { takingOver: true, ...how });
    this.#reach(shards, "working");
  }

  /** The next holder has been taking notes since it began to load. What happened before that is this replica's to handle. */
  async #handOver(shards: readonly number[]): Promise<void> {
    const { loop, clock } = this.surroundings;
    const done = new AbortController();
    const signal = AbortSignal.any([done.signal, this.activation.ended]);
    const late = sleep(owedMs, { signal, clock });
    try {
      // The next holder may yet go, and take its notes with it.
      this.activation.takeNotes(shards);
      await Promise.race([this.activation.catchUp(signal), late]);
      const owing = new Set(loop.tasks().flatMap(([task]) => (isOwed(task) ? task.shard : [])));
      await Promise.all([
        this.#close(
          shards.filter(shard => !owing.has(shard)),
          late,
        ),
        ...shards.filter(shard => owing.has(shard)).map(shard => this.#finishOwed(shard, late)),
      ]);
    } finally {
      done.abort();
    }
  }

  async #finishOwed(shard: number, late: Promise<void>): Promise<void> {
    const { loop, logger } = this.surroundings;
    const finish = async (): Promise<void> => {
      const round = (): Promise<RouteTask[]> => loop.finished(task => task.shard === shard && isOwed(task));
      // Older changes can still turn into new tasks: a run holds some back, and one that fails gives way to a wake.
      await round();
      while ((await round()).some(task => task.hasFailed));
    };
    if (await Promise.race([finish(), late.then(() => true)]))
      logger.warn({ shard }, "Handing a shard over with calls that did not end in time, and that nobody will repeat");
    await this.#close([shard], late);
  }

  async #close(shards: readonly number[], late: Promise<void>): Promise<void> {
    const { loop, clock } = this.surroundings;
    const { ended } = this.activation;
    if (shards.length === 0) return;
    this.#reach(shards, "closed");
    this.report("given", shards);

    const busy = new Set(shards);
    const reason = new DOMException("the work is being handed over", "AbortError");
    const isBusy = ({ shard }: RouteTask): boolean => busy.has(shard);
    const cancel = clock.setTimeout(() => loop.interrupt(reason, isBusy), handOverMs);
    // One by one, so that a run which ignores its signal keeps only its own shard here.
    const drain = async (shard: number): Promise<void> => {
      const idle = loop.idle(task => task.shard === shard);
      await unlessAborted(idle, ended);
      busy.delete(shard);
      await unlessAborted(this.activation.wrapUp(shard, late), ended);
      await unlessAborted(Promise.resolve(this.hooks.beforeGiving?.()), ended);
      this.#reach([shard], "drained");
    };
    await Promise.all(shards.map(drain)).finally(cancel);
  }
}

/** Whether no successor would repeat the task, or the deletion that waits for it to end. */
function isOwed({ repeatable, action, entry, work: { route } }: RouteTask): boolean {
  const precedesDeletion = action === "reconcile" && route.handles("DELETED") && !route.current(entry);
  return !repeatable || (precedesDeletion && !route.options.resume);
}
