import { setMaxListeners } from "node:events";
import { setImmediate } from "node:timers/promises";
import { kindOf, silentLogger, systemClock } from "@keelson/client";
import type { Client, Clock, KindRef, KubernetesObject, Logger, Resource } from "@keelson/client";
import { Queue } from "@keelson/queue";
import type { Entry, Metadata, PooledFeed, WatchPool } from "@keelson/watch";
import { clusterPolicyReportKind, policyReportKind } from "./crds.js";
import { isError, isViolation, reporterLabel, type Finding, type Judgement, type Scope } from "./report.js";
import { keyOf, Writer, type Place, type WriterOptions } from "./writer.js";

/** Objects to report on. */
export interface Reported {
  kind: KindRef<KubernetesObject>;
  /** Default: all. */
  namespaces?: readonly string[];
  /** Whether any rule is about this one. The cache need not keep the content of the others. */
  wants?(metadata: Metadata): boolean;
}

export interface ReporterOptions {
  client: Client;
  /** It must not have started yet. */
  pool: WatchPool;
  /** Begins the names of its reports, and is their `source`. It must be a valid label value. */
  name: string;
  reported: readonly Reported[];
  /** Where its reports can be. Default: in every namespace, and outside them. No `namespaces` means all. */
  places?: { namespaces?: readonly string[]; cluster: boolean };
  /** It gets a copy. A rejection is retried. */
  judge(object: KubernetesObject, resource: Resource): Promise<Finding[]>;
  /** Whether to create the reports' CRDs if they are missing. Default true. */
  installsCrds?: boolean;
  /** How often every object is judged again, for rules that read more than the object. Default an hour. */
  periodMs?: number;
  /** Default 50. */
  writesPerSecond?: number;
  logger?: Logger;
  clock?: Clock;
}

export interface Violations {
  rule: string;
  /** Empty for objects in none. */
  namespace: string;
  count: number;
}

interface Subject extends Place {
  name: string;
  /** The last one. */
  judgement?: Judgement;
  isBeingJudged?: boolean;
}

/** What exists between a `run` and the abort of its signal. */
interface Run {
  subjects: Map<string, Subject>;
  /** The same, by namespace, or for those in none by name, so that a Namespace is beside what it holds. */
  byNamespace: Map<string, Set<Subject>>;
  judging: Queue<Subject>;
  writer: Writer;
}

/** Thrown to have the queue try again, later each time. */
const ruleFailed = /* @__PURE__ */ Symbol("a rule failed");

/** Keeps a report on each object that some rule is about. It reads only the pool's cache, and writes only what differs. */
export class Reporter {
  readonly #options: ReporterOptions;
  readonly #feeds: PooledFeed<KubernetesObject>[];
  readonly #reports: WriterOptions["reports"];
  #run: Run | undefined;
  #isStarting = false;

  constructor(options: ReporterOptions) {
    const { pool, name, reported, places = { cluster: true } } = (this.#options = options);
    for (const option of ["periodMs", "writesPerSecond"] as const) {
      const value = options[option] ?? 1;
      if (!(value > 0)) throw new RangeError(`${option} must be above 0; received ${value}`);
    }
    this.#feeds = reported.map(({ kind, namespaces, wants }) =>
      pool.feed(kind, { namespaces }, { wants, optional: true }),
    );
    const own = (kind: KindRef<unknown>, namespaces?: readonly string[]): PooledFeed<unknown> =>
      pool.feed(kind, { namespaces, labels: { [reporterLabel]: name } }, { metadataOnly: true, optional: true });
    this.#reports = {
      namespaced: own(policyReportKind, places.namespaces),
      cluster: places.cluster ? own(clusterPolicyReportKind) : undefined,
    };
  }

  /** Objects that wait to be judged, and reports that wait to be written. At least 1 while it waits for the cache. */
  get pending(): number {
    if (!this.#run) return Number(this.#isStarting);
    const { ready, running } = this.#run.judging.stats;
    return ready + running + this.#run.writer.pending;
  }

  /** How many objects break each rule, whatever its mode, and have no exception. Empty unless it runs. */
  violations(): Violations[] {
    const counts = new Map<string, Violations>();
    for (const { namespace = "", judgement } of this.#run?.subjects.values() ?? []) {
      for (const rule of new Set(judgement?.findings.filter(isViolation).map(({ rule }) => rule))) {
        const key = `${namespace}/${rule}`;
        counts.set(key, { rule, namespace, count: (counts.get(key)?.count ?? 0) + 1 });
      }
    }
    return [...counts.values()];
  }

  /** An object of the reported kinds, if the cache has all of it. */
  cached(
    kind: { group: string; kind: string },
    at: { name: string; namespace?: string },
  ): KubernetesObject | undefined {
    const feed = this.#feeds.find(({ resource }) => resource?.kind === kind.kind && resource.group === kind.group);
    const entry = feed?.get(at.name, at.namespace);
    return entry?.detail === "whole" ? entry.copy() : undefined;
  }

  /**
   * For when something else that a verdict rests on has changed. Objects that are being judged just now are included.
   *
   * @param namespace Looks only at the objects there, and at cluster-scoped ones of that name, such as the Namespace.
   */
  judgeAgain(concerns: (judgement: Judgement) => boolean = () => true, namespace?: string): void {
    const subjects = namespace === undefined ? this.#run?.subjects : this.#run?.byNamespace.get(namespace);
    for (const subject of subjects?.values() ?? []) {
      if (subject.isBeingJudged || (subject.judgement && concerns(subject.judgement))) this.#enqueue(subject, true);
    }
  }

  /** Reports until `signal` aborts. Only one process may do so at a time. It resolves once it has begun, or is aborted. */
  async run(given: AbortSignal): Promise<void> {
    const { client, name, installsCrds = true, periodMs = 3_600_000, writesPerSecond = 50 } = this.#options;
    const { logger = silentLogger, clock = systemClock } = this.#options;
    // By half a cache, it would delete the reports on the other half.
    const feeds = [...this.#feeds, this.#reports.namespaced, this.#reports.cluster];
    this.#isStarting = true;
    const loaded = await Promise.allSettled(feeds.map(async feed => feed?.synced(given)));
    this.#isStarting = false;
    if (given.aborted || loaded.some(({ status }) => status === "rejected")) return;

    const ended = new AbortController();
    const { signal } = ended;
    setMaxListeners(0, signal);
    given.addEventListener("abort", () => ended.abort());
    const subjects = new Map<string, Subject>();
    const byNamespace: Run["byNamespace"] = new Map();
    const judging = new Queue<Subject>({
      ...{ clock, concurrency: 4, firstRetryMs: 5000, maxRetryMs: periodMs, run: subject => this.#judge(subject, run) },
      onSettled({ outcome, error: err, item: { namespace, name } }) {
        if (outcome === "retrying" && err !== ruleFailed)
          logger.warn({ err, namespace, name }, "Could not judge an object");
      },
    });
    // The writer takes a report for an orphan unless its object is known, so those come first.
    for (const feed of this.#feeds) {
      const heard: Parameters<typeof feed.follow>[0] = ({ object, initial }) => {
        const { uid, namespace, name } = object.metadata;
        const key = keyOf(object.metadata);
        if (!uid || !(subjects.has(key) || isWanted(feed, object))) return;
        const subject = subjects.get(key) ?? { uid, namespace, name };
        subjects.set(key, subject);
        byNamespace.set(namespace ?? name, (byNamespace.get(namespace ?? name) ?? new Set<Subject>()).add(subject));
        judging.add(key, subject, { coalesce: true, background: initial });
      };
      feed.replay(heard);
      const stops = [feed.follow(heard), feed.followInstallation(() => (feed.replay(heard), writer.checkAll()))];
      for (const stop of stops) signal.addEventListener("abort", stop);
    }
    const writer = new Writer({
      ...{ client, clock, logger, name, writesPerSecond, installsCrds, signal, reports: this.#reports },
      places: () => subjects.values(),
      wanted: (place, existing) => {
        const subject = subjects.get(keyOf(place));
        if (subject ? !subject.judgement : existing?.ownerReferences?.some(this.#isUnserved)) return "unknown";
        return subject?.judgement?.findings.length ? subject.judgement : undefined;
      },
    });
    const run: Run = (this.#run = { subjects, byNamespace, judging, writer });

    const everyPeriod = (): void => {
      this.judgeAgain();
      cancel = clock.setTimeout(everyPeriod, periodMs);
    };
    let cancel = clock.setTimeout(everyPeriod, periodMs);
    signal.addEventListener("abort", () => {
      cancel();
      void judging.close();
      this.#run = undefined;
    });
  }

  /** That does not prove its objects gone, since a server that is starting says the same. */
  readonly #isUnserved = ({ apiVersion, kind }: { apiVersion: string; kind: string }): boolean => {
    const versions = this.#feeds.filter((_, at) => {
      const reported = kindOf(this.#options.reported[at]!.kind);
      return reported.kind === kind && apiVersion.startsWith(`${reported.group}/`);
    });
    return versions.length > 0 && versions.every(feed => feed.isAbsent);
  };

  #enqueue(subject: Subject, background: boolean): void {
    this.#run?.judging.add(keyOf(subject), subject, { coalesce: true, background });
  }

  async #judge(given: Subject, run: Run): Promise<void> {
    // Rules are mostly synchronous, and the Lease must be renewed between them.
    await setImmediate();
    const { subjects, byNamespace, writer } = run;
    const subject = subjects.get(keyOf(given));
    if (!subject) return;
    const { uid, namespace, name } = subject;
    const versions = this.#feeds.flatMap(feed => {
      const entry = feed.get(name, namespace);
      return entry?.metadata.uid === uid && isWanted(feed, entry)
        ? { object: entry.copy(), resource: feed.resource! }
        : [];
    });
    if (!versions[0]) {
      subjects.delete(keyOf(subject));
      const neighbours = byNamespace.get(namespace ?? name)!;
      if (neighbours.delete(subject) && neighbours.size === 0) byNamespace.delete(namespace ?? name);
      return writer.check({ uid, namespace }, false);
    }

    const { apiVersion, kind } = versions[0].resource;
    const scope: Scope = { apiVersion, kind, name, namespace, uid };
    const findings: Finding[] = [];
    subject.isBeingJudged = true;
    try {
      for (const { object, resource } of versions) {
        // A rule that names no version runs on each.
        const earlier = new Set(findings.map(({ rule }) => rule));
        findings.push(...(await this.#options.judge(object, resource)).filter(({ rule }) => !earlier.has(rule)));
      }
    } finally {
      subject.isBeingJudged = false;
    }
    const isFirst = !subject.judgement;
    subject.judgement = { scope, findings };
    writer.check({ uid, namespace }, isFirst);
    if (findings.some(isError)) throw ruleFailed;
  }
}

/** Of an object that `wants` has turned down, the cache keeps too little to ask again. */
function isWanted({ options }: PooledFeed<KubernetesObject>, { detail, metadata }: Entry): boolean {
  return detail === "whole" && options.wants?.(metadata) !== false;
}
