import { randomInt } from "node:crypto";
import {
  ApiError,
  type CallOptions,
  type Client,
  type Clock,
  type KubernetesObject,
  type Operation,
} from "@keelson/client";
import { microTime } from "../micro-time.js";

export const LEASE = { group: "coordination.k8s.io", version: "v1", kind: "Lease", plural: "leases" };

export interface Lease extends KubernetesObject {
  spec?: {
    holderIdentity?: string;
    leaseDurationSeconds?: number;
    acquireTime?: string;
    renewTime?: string;
    leaseTransitions?: number;
  };
}

/**
 * One unbroken holding of a Lease. Whoever takes a Lease sets `acquireTime`, so it tells this process's term from
 * that of another with the same identity. `uid` is unknown until the server has confirmed the term.
 */
export interface Term {
  acquireTime: string;
  uid?: string;
}

export interface LeaseOptions {
  client: Client;
  namespace: string;
  name: string;
  identity: string;
  leaseMs: number;
  clock: Clock;
}

/** The requests about one Lease. They have a connection to themselves, so they never queue behind other work. */
export class LeaseClient {
  /** Whether others may hold it at the same time. */
  readonly isShared: boolean = false;
  readonly #client: Client;
  readonly #at: { name: string; namespace: string };
  #microseconds = randomInt(1_000);

  constructor(protected readonly options: LeaseOptions) {
    this.#client = options.client.fork({ connections: 1 });
    this.#at = { name: options.name, namespace: options.namespace };
  }

  /** Differs from the last one even if the wall clock stands still: a renewal that changed nothing would go unseen. */
  timestamp(): string {
    this.#microseconds = (this.#microseconds + 1) % 1_000;
    return microTime(this.options.clock.now(), this.#microseconds);
  }

  /** Whether it may be taken although it is held. */
  isOpen?(lease: Lease | undefined): boolean;

  isHeld(lease: Lease | undefined, term: Term | undefined): boolean {
    if (!term || lease?.spec?.holderIdentity !== this.options.identity) return false;
    return lease.spec.acquireTime === term.acquireTime && (term.uid === undefined || term.uid === lease.metadata?.uid);
  }

  read(options: CallOptions): Promise<Lease | undefined> {
    return this.#client.find<Lease>(LEASE, this.#at, options);
  }

  /** Succeeds only if the Lease is still exactly as `seen`, or still absent. */
  take(seen: Lease | undefined, term: Term, options: CallOptions): Promise<Lease> {
    return this.change(seen, this.specFor(seen, term), undefined, options);
  }

  renew(term: Term, options: CallOptions): Promise<Lease> {
    return this.#during(term, [{ op: "add", path: "/spec/renewTime", value: this.timestamp() }], options);
  }

  /** Does nothing if the term is already over. */
  async release(term: Term, timeoutMs: number): Promise<void> {
    const changes: Operation[] = [
      { op: "add", path: "/spec/holderIdentity", value: "" },
      { op: "add", path: "/spec/leaseDurationSeconds", value: 1 },
    ];
    const send = async (deadlineMs: number): Promise<void> => {
      try {
        await this.#during(term, changes, { timeoutMs: deadlineMs, retry: false });
      } catch (error) {
        if (!(error instanceof ApiError && [404, 422].includes(error.status))) throw error;
      }
    };
    // The second attempt gets a new connection, in case the first was frozen.
    await send(timeoutMs / 2).catch(() => send(timeoutMs));
  }

  close(): Promise<void> {
    return this.#client.close();
  }

  protected specFor(seen: Lease | undefined, { acquireTime }: Term): Lease["spec"] {
    return {
      holderIdentity: this.options.identity,
      leaseDurationSeconds: Math.ceil(this.options.leaseMs / 1_000),
      acquireTime,
      renewTime: this.timestamp(),
      leaseTransitions: seen ? (seen.spec?.leaseTransitions ?? 0) + 1 : 0,
    };
  }

  /** Merges these into the Lease if it is still as `seen`, or creates it. A null annotation is removed. */
  protected change(
    seen: Lease | undefined,
    spec: Lease["spec"],
    given: Record<string, string | null> | undefined,
    options: CallOptions,
  ): Promise<Lease> {
    const annotations = given as Record<string, string> | undefined;
    if (!seen) return this.#client.create<Lease>(LEASE, { metadata: { ...this.#at, annotations }, spec }, options);
    return this.patch({ metadata: { resourceVersion: seen.metadata?.resourceVersion, annotations }, spec }, options);
  }

  protected patch(patch: Lease | Operation[], options: CallOptions): Promise<Lease> {
    return this.#client.patch<Lease>(LEASE, this.#at, patch, options);
  }

  /** Guarded by the term rather than the version, so that it can be repeated at once after a lost reply. */
  #during({ acquireTime, uid }: Term, changes: Operation[], options: CallOptions): Promise<Lease> {
    const guards: Operation[] = [
      { op: "test", path: "/spec/holderIdentity", value: this.options.identity },
      { op: "test", path: "/spec/acquireTime", value: acquireTime },
    ];
    if (uid) guards.push({ op: "test", path: "/metadata/uid", value: uid });
    return this.patch([...guards, ...changes], options);
  }
}
