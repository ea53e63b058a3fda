import { sleep, type Client, type Clock, type Logger } from "@keelson/client";
import { Queue } from "@keelson/queue";
import type { Metadata, PooledFeed } from "@keelson/watch";
import { clusterPolicyReportKind, installReportCrds, policyReportKind } from "./crds.js";
import { reportOf, says, type Judgement } from "./report.js";

/** An object's uid, and its namespace, which is also its report's. */
export interface Place {
  uid: string;
  namespace?: string;
}

export interface WriterOptions {
  client: Client;
  clock: Clock;
  logger: Logger;
  /** The reporter's. */
  name: string;
  writesPerSecond: number;
  installsCrds: boolean;
  /** The metadata of this reporter's reports. */
  reports: { namespaced?: PooledFeed<unknown>; cluster?: PooledFeed<unknown> };
  /** All where a report may be wanted. */
  places(): Iterable<Place>;
  /** Undefined where there should be no report. */
  wanted(place: Place, existing: Metadata | undefined): Judgement | "unknown" | undefined;
  signal: AbortSignal;
}

const complaintIntervalMs = 60_000;

export function keyOf({ uid, namespace = "" }: Place): string {
  return `${namespace}/${uid}`;
}

/** Makes the cluster's reports what is wanted, at a bounded rate, until its signal aborts. */
export class Writer {
  readonly #options: WriterOptions;
  readonly #queue: Queue<Place>;
  readonly #feeds: PooledFeed<unknown>[];
  #installing: Promise<unknown> | undefined;
  #nextWriteAt = 0;
  #complainedAt = -Infinity;

  constructor(options: WriterOptions) {
    const { clock, signal, reports } = (this.#options = options);
    this.#feeds = [reports.namespaced, reports.cluster].flatMap(each => each ?? []);
    this.#queue = new Queue<Place>({
      ...{ clock, concurrency: 4, maxRetryMs: 300_000, run: place => this.#write(place) },
      onSettled: ({ outcome, error }) => void (outcome === "retrying" && this.#complain(error)),
    });
    signal.addEventListener("abort", () => void this.#queue.close());
    void this.#install();

    this.checkAll();
    for (const feed of this.#feeds) {
      signal.addEventListener("abort", feed.follow(this.#heard));
      // Reports go with their CRD, perhaps unseen. Once it is back, writes need not sit out their backoff.
      // And a list shows no change where a write was undone before the watch had brought it.
      signal.addEventListener("abort", feed.followLists(this.checkAll));
    }
  }

  get pending(): number {
    const { ready, running, retrying } = this.#queue.stats;
    return ready + running + retrying;
  }

  /** Writes or deletes the report there, if it is not as wanted. */
  check(place: Place, background: boolean): void {
    if (this.#options.signal.aborted || this.#isAsWanted(place)) return;
    this.#queue.add(keyOf(place), place, { coalesce: true, background });
  }

  /** Checks wherever a report may be wanted, and wherever there is one. */
  readonly checkAll = (): void => {
    for (const place of this.#options.places()) this.check(place, true);
    for (const feed of this.#feeds) feed.replay(this.#heard);
  };

  readonly #heard: Parameters<PooledFeed<unknown>["follow"]>[0] = ({ object: { metadata }, initial }) => {
    const prefix = `${this.#options.name}-`;
    if (metadata.name.startsWith(prefix))
      this.check({ uid: metadata.name.slice(prefix.length), namespace: metadata.namespace }, initial);
  };

  #isAsWanted(place: Place): boolean {
    const existing = this.#existing(place);
    const wanted = this.#options.wanted(place, existing);
    return wanted === "unknown" || (wanted && existing ? says(existing, wanted) : !wanted && !existing);
  }

  #existing(place: Place): Metadata | undefined {
    return this.#feedOf(place)?.get(`${this.#options.name}-${place.uid}`, place.namespace)?.metadata;
  }

  #feedOf({ namespace }: Place): PooledFeed<unknown> | undefined {
    const { reports } = this.#options;
    return namespace ? reports.namespaced : reports.cluster;
  }

  async #write(place: Place): Promise<void> {
    const { client, clock, name: reporter, signal } = this.#options;
    if (this.#isAsWanted(place)) return;
    const feed = this.#feedOf(place);
    if (feed?.isAbsent) await this.#install();
    await this.#turn();
    const existing = this.#existing(place);
    const wanted = this.#options.wanted(place, existing);
    if (signal.aborted || wanted === "unknown" || this.#isAsWanted(place)) return;

    const { uid, namespace } = place;
    const [kind, name] = [namespace ? policyReportKind : clusterPolicyReportKind, `${reporter}-${uid}`];
    const generation = existing?.generation ?? 0;
    // The cache would not take the reply, so the report would be written again, over a generation that is unknown.
    if (feed?.isAbsent) throw new Error(`The CRD of ${kind.kind} is not installed`);
    if (!wanted) return void (await client.delete(kind, { name, namespace }, { signal, requireKind: true }));
    await client.apply(kind, reportOf(wanted, { name, reporter, generation, now: clock.now() }), {
      force: true,
      signal,
    });
  }

  /** Ends once the feeds have looked for the CRDs again. Concurrent callers share one attempt. */
  #install(): Promise<unknown> | undefined {
    const { client, installsCrds, signal } = this.#options;
    if (!installsCrds) return undefined;
    return (this.#installing ??= installReportCrds(client, signal)
      .then(() => Promise.all(this.#feeds.map(feed => feed.isAbsent && feed.fresh(signal))))
      .catch((error: unknown) => this.#complain(error))
      .finally(() => (this.#installing = undefined)));
  }

  async #turn(): Promise<void> {
    const { clock, writesPerSecond, signal } = this.#options;
    const now = clock.monotonic();
    const at = Math.max(now, this.#nextWriteAt);
    this.#nextWriteAt = at + 1000 / writesPerSecond;
    if (at > now) await sleep(at - now, { clock, signal });
  }

  /** What fails one write usually fails thousands. */
  #complain(err: unknown): void {
    const { clock, logger, signal } = this.#options;
    if (signal.aborted) return;
    const isDue = clock.monotonic() - this.#complainedAt >= complaintIntervalMs;
    if (isDue) this.#complainedAt = clock.monotonic();
    logger[isDue ? "warn" : "debug"]({ err, pending: this.pending }, "Could not write a policy report; retrying");
  }
}
