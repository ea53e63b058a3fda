import { randomBytes } from "node:crypto";
import { EventEmitter, once, setMaxListeners } from "node:events";
import { a, ApiError, logThrownTo, retry, shieldListeners, sleep } from "@keelson/client";
import type { Watcher } from "@keelson/watch";
import { flawOf, withAuthorities, type Certificate } from "./certificate.js";
import { fieldManager, ownership, pathsIn, phases, registrationDigest } from "./configurations.js";
import { rollCallAnnotation, type Registration } from "./configurations.js";
import { contextOf, sharedSecretOf, type Context, type WebhookIdentityOptions } from "./options.js";
import { Registrar } from "./register.js";
import { RollCall } from "./roll-call.js";
import { Source, watchSecret } from "./source.js";
import { dataOf, renewAnnotation, stateIn, type State } from "./state.js";
import { repairMs, Trust } from "./trust.js";

const lookEveryMs = 1000;

/**
 * The certificate and secret path that a webhook's replicas share. Each replica runs one of these, and none leads.
 * A certificate is served only once every entry that calls the Service trusts its authority.
 */
export class WebhookIdentity extends EventEmitter<{
  certificate: [Certificate];
  /** For other callers' CA bundles: `add` gives a bundle the authorities that are in use or about to be. It repeats. */
  authorities: [add: (bundle: string) => string];
}> {
  readonly #stopped = new AbortController();
  readonly #context: Context;
  readonly #secret: Watcher<a.Secret>;
  readonly #source: Source;
  readonly #trust: Trust;
  readonly #watchers: Pick<Watcher, "name" | "waitingFor" | "start" | "stop" | "synced">[];
  #running: Promise<void> | undefined;
  #changed = new AbortController();
  /** Undefined until there is a certificate to serve. */
  #state: State | undefined;
  #obstacle: string | undefined;
  /** The given path is shared only once, so that the replicas of two versions do not take turns. */
  #pathToShare: string | undefined;
  /** Each valid path, with the time until which it is. */
  readonly #paths = new Map<string, number>();
  #registration: Registration | undefined;
  /** Of that. */
  #digest: string | undefined;
  #restores = false;
  #hasWritten = false;
  #keeping: Promise<void> | undefined;
  #trusted: { cert: string; since: number } | undefined;

  constructor(options: WebhookIdentityOptions) {
    super();
    const context = (this.#context = contextOf(options, this.#stopped.signal));
    setMaxListeners(0, context.signal);
    shieldListeners(this, logThrownTo(context.logger));
    this.#pathToShare = options.path;
    this.#secret = watchSecret(context, sharedSecretOf(context.name));
    this.#source = new Source(context);
    this.#trust = new Trust(context);
    const watchers = [this.#secret, this.#source.supplied ?? [], this.#trust.watchers].flat();
    for (const watcher of watchers) watcher.subscribe(() => this.#changed.abort());
    context.signal.addEventListener("abort", () => this.#changed.abort());
    this.#watchers = watchers;
  }

  start(): this {
    this.#running ??= this.#run().catch(() => undefined);
    return this;
  }

  async stop(): Promise<void> {
    this.#stopped.abort(new Error("The webhook identity was stopped"));
    await Promise.all([this.#running, this.#keeping, ...this.#watchers.map(watcher => watcher.stop())]);
  }

  /** What to serve now. The event `certificate` announces each new one. */
  get certificate(): Certificate | undefined {
    return this.#state?.current;
  }

  /** Resolves with the certificate to serve. Rejects only on abort or `stop()`. */
  async loaded(signal?: AbortSignal): Promise<Certificate> {
    if (this.certificate) return this.certificate;
    const either = AbortSignal.any([this.#context.signal, ...(signal ? [signal] : [])]);
    return (await once(this, "certificate", { signal: either }))[0] as Certificate;
  }

  /** For a readiness probe. Once there is a certificate it stays undefined, since an unready webhook blocks writes. */
  get waitingFor(): string | undefined {
    if (this.#state) return undefined;
    const behind = this.#watchers.find(({ waitingFor }) => waitingFor);
    const reason = behind ? `${behind.name}: ${behind.waitingFor}` : this.#obstacle;
    return `the webhook's certificate${reason ? `: ${reason}` : ""}`;
  }

  /** The last segments to accept in `/mutate/<path>` and `/validate/<path>`. There are several while one replaces another. */
  paths(): string[] {
    const now = this.#context.clock.monotonic();
    return [...this.#paths].flatMap(([path, until]) => (now <= until ? [path] : []));
  }

  /**
   * Creates or updates the webhook configurations. Call it once this replica answers reviews. New ones match nothing
   * until the API server has reached the Service, whose server must answer an unknown path with 404.
   * Should another registration replace this one, it comes back about a minute after that one's last replica has gone.
   * With `restore`, configurations that are deleted or emptied later are put back.
   */
  async register(registration: Registration, { restore = false }: { restore?: boolean } = {}): Promise<void> {
    this.#registration = registration;
    this.#digest = registrationDigest(registration);
    this.#restores ||= restore;
    // A roll call may be waiting for this answer.
    this.#changed.abort();
    await this.#write({ restoring: false });
    // It rejects only on stopping.
    this.#keeping ??= this.#keepRegistered().catch(() => undefined);
  }

  /** Whether the API server calls the webhooks that were given to `register`, or those of a later registration. */
  get registered(): boolean {
    // Until this replica has written all of its own, any others are earlier ones, and may lack rules.
    return this.#hasWritten && (this.#isSuperseded() ? this.#trust.enforced().length > 0 : !this.#isMissing());
  }

  #isSuperseded(): boolean {
    const { latestDigest } = this.#trust;
    return latestDigest !== undefined && latestDigest !== this.#digest;
  }

  #isMissing(): boolean {
    const enforced = this.#trust.enforced();
    return phases.some(phase => this.#registration![phase]?.length && !enforced.includes(phase));
  }

  /** Looks at the caches at a steady pace, which also bounds a fight with whoever keeps deleting. */
  async #keepRegistered(): Promise<void> {
    const { name, signal, clock, logger } = this.#context;
    const rollCall = new RollCall(this.#context);
    for (;;) {
      await sleep(lookEveryMs, { signal, clock });
      const other = this.#trust.inForce.find(digest => digest && digest !== this.#digest);
      if (await rollCall.isUnanswered(other)) {
        logger.warn({ name }, "Registering again, since the replicas that registered last have gone");
        // It may only have to delete a configuration, and then no event brings its digest.
        this.#trust.latestDigest = this.#digest;
        await this.#write({ restoring: false });
      } else if (this.#restores && this.#isMissing() && !this.#isSuperseded()) {
        logger.warn({ name }, "Restoring the webhook configurations");
        await this.#write({ restoring: true });
      }
    }
  }

  async #write(options: { restoring: boolean }): Promise<void> {
    this.#hasWritten = false;
    await this.loaded();
    await new Registrar(this.#context, this.#registration!, () => this.#state as State, options).run();
    this.#hasWritten = true;
  }

  async #run(): Promise<void> {
    const { signal, clock, logger } = this.#context;
    await Promise.all(this.#watchers.map(watcher => watcher.start().synced(signal)));
    const step = (): Promise<number | void> => {
      this.#changed = new AbortController();
      return this.#step();
    };
    const pause = (ms: number): Promise<void> => sleep(ms, { signal: this.#changed.signal, clock }).catch(() => {});
    const onRetry = (error: unknown): void => {
      const { message } = error as Error;
      if (message === this.#obstacle || (error instanceof ApiError && error.status === 409)) return;
      logger.warn({ reason: (this.#obstacle = message) }, "Cannot keep the webhook's certificate up to date");
    };
    while (!signal.aborted) {
      const waitMs = await retry(step, { firstMs: 200, maxMs: 30_000, onRetry, pause, signal });
      this.#obstacle = undefined;
      await pause(waitMs ?? repairMs);
    }
  }

  /** Makes at most one change to the Secret, whose event brings the next step. It may say when to come back sooner. */
  async #step(): Promise<number | void> {
    const { name, host, clock, trustDelayMs, lifetimeMs = Infinity } = this.#context;
    const secret = this.#secret.cache.get(sharedSecretOf(name));
    if (!secret) return this.#createSecret();
    const state = stateIn(secret);
    if (!state) return this.#save(secret, await this.#firstState());
    if (this.#pathToShare && this.#pathToShare !== state.path) {
      return this.#save(secret, { ...state, path: this.#pathToShare });
    }
    this.#pathToShare = undefined;
    this.#acceptPaths([state.path, ...pathsIn(this.#trust.entries())]);

    const [current, next] = [state.current, state.next].map(each =>
      each && !flawOf(each, host, clock.now()) ? each : undefined,
    );
    const isServable = (): boolean => current !== undefined && this.#trust.covers(current);
    // First of all, so that a replica which cannot write still serves.
    if (isServable()) this.#serve(state);
    const { annotations = {} } = secret.metadata!;
    if (this.#digest && annotations[rollCallAnnotation] === this.#digest) {
      delete annotations[rollCallAnnotation];
      return this.#save(secret, state);
    }
    const inUse = [current ?? [], next ?? []].flat();
    this.emit("authorities", bundle => withAuthorities(bundle, inUse, clock.now()));
    await this.#trust.publish(inUse);
    if (isServable()) this.#serve(state);
    else if (current && !next) throw new Error(`another writer keeps its CA out of the configurations named ${name}`);

    if (!next) {
      const asked = annotations[renewAnnotation] !== undefined;
      const successor = await this.#source.successor(state.current, asked || !current);
      if (!successor) return Math.min(repairMs, lifetimeMs / 20);
      delete annotations[renewAnnotation];
      return this.#save(secret, { ...state, next: successor });
    }

    if (!this.#trust.covers(next)) return void (this.#trusted = undefined);
    if (this.#trusted?.cert !== next.cert) this.#trusted = { cert: next.cert, since: clock.monotonic() };
    const leftMs = this.#trusted.since + trustDelayMs - clock.monotonic();
    // When the current one fails anyway, waiting would only lengthen the outage.
    return leftMs > 0 && isServable() ? leftMs : this.#save(secret, { current: next, path: state.path });
  }

  /** Empty, because an apply cannot be made to fail if another replica was first. */
  async #createSecret(): Promise<void> {
    const { client, name, namespace, signal } = this.#context;
    const metadata = { name: sharedSecretOf(name), namespace, ...(await ownership(this.#context)) };
    await client.apply(a.Secret, { metadata }, { fieldManager, signal, stored: null });
  }

  /** If the Secret was deleted under running replicas, they put back what they serve. */
  async #firstState(): Promise<State> {
    if (this.#state) return this.#state;
    return {
      current: (await this.#source.adopted(this.#trust)) ?? (await this.#source.obtain()),
      path: this.#pathToShare ?? pathsIn(this.#trust.entries())[0] ?? randomBytes(32).toString("hex"),
    };
  }

  async #save(secret: a.Secret, state: State): Promise<void> {
    const { client, signal } = this.#context;
    await client.replace(a.Secret, { ...secret, data: dataOf(state) }, { fieldManager, signal });
  }

  #acceptPaths(valid: readonly string[]): void {
    const { clock, trustDelayMs } = this.#context;
    for (const [path, until] of this.#paths) {
      this.#paths.set(path, Math.min(until, clock.monotonic() + trustDelayMs));
    }
    for (const path of valid) this.#paths.set(path, Infinity);
  }

  #serve(state: State): void {
    const isNew = state.current.cert !== this.#state?.current.cert;
    this.#state = state;
    if (!isNew) return;
    this.#context.logger.info({ name: this.#context.name }, "Serving a new certificate");
    this.emit("certificate", state.current);
  }
}
