import { kindOf, readable, withWriteScope, type KubernetesObject, type Write } from "@keelson/client";
import type { Call, Outcome } from "@keelson/queue";
import type { Author, AuthoredScope, Metadata } from "@keelson/watch";
import type { Cause } from "../events/causes.js";
import type { Stored } from "../objects.js";
import type { DeclaredRoute } from "../route.js";
import type { ReconcileContext } from "./contexts.js";
import type { Facts } from "./facts.js";
import { Reply } from "./reply.js";

/** How a run signs its writes in the cache, which keeps this for longer than the run lasts. */
export interface RunAuthor extends Author {
  /** Those of the subject. */
  readonly name: string;
  readonly namespace: string | undefined;
  readonly viaContext: boolean;
  /** `reporting`: it is a call of `onError`. `onEnd` is undefined once the run has ended. */
  readonly run: {
    readonly finalizing: boolean;
    reporting: boolean;
    outcome: Outcome | undefined;
    onEnd: (() => void)[] | undefined;
  };
}

export function hasFailed({ outcome }: Pick<RunAuthor["run"], "outcome">): boolean {
  return outcome === "retrying" || outcome === "failed";
}

/** One call of a handler. It is also the scope of the handler's `K8s()` writes, which end when it is aborted. */
export class Run implements AuthoredScope {
  readonly #state: RunAuthor["run"];
  /** Writes that the server has yet to answer, and whether each went through the context. */
  #unanswered: Map<Promise<unknown>, boolean> | undefined;
  /** Of the writes through the context that have failed. */
  #failures: Reply<unknown>[] | undefined;
  /** The values, in base64, of the Secrets that it has been handed. */
  secrets: Set<string> | undefined;
  origin: AuthoredScope["origin"];
  /** Gives the object as the handler got it. */
  read: (() => Stored) | undefined;
  /** How many of its writes the cache has yet to take. */
  #untaken = 0;
  #handlersSignal: AbortSignal | undefined;
  #signalTaken = false;
  #returned = false;

  constructor(
    private readonly route: DeclaredRoute,
    private readonly parent: Metadata,
    private readonly queued: Call,
    finalizing: boolean,
    /** Given a promise for each write, which resolves once the cache has it. */
    private readonly onTaking: ((taken: Promise<unknown> | undefined) => void) | undefined,
    readonly facts: Facts,
  ) {
    this.#state = { finalizing, reporting: false, outcome: undefined, onEnd: [] };
  }

  /** What a handler leaves running is never aborted after a success. After a failure it is, once the object is not this replica's. */
  get signal(): AbortSignal | undefined {
    if (this.#state.outcome === "succeeded") return undefined;
    const isLost = hasFailed(this.#state) && !this.route.surroundings.ownership.owns(this.route.shardOf(this.parent));
    return isLost ? AbortSignal.abort() : this.takeSignal();
  }

  get author(): RunAuthor | undefined {
    return this.#state.onEnd || hasFailed(this.#state) ? this.#signature(false) : undefined;
  }

  get attempt(): number {
    return this.facts.attempt;
  }

  /** It returned without ever looking at its signal or writing, so an abort cannot have cut its work short. */
  get finishedUnawares(): boolean {
    return this.#returned && !this.#signalTaken;
  }

  /** Marks it as no call of the handler, but a report that those fail. */
  reportsFailure(): void {
    this.#state.reporting = true;
  }

  takeSignal(): AbortSignal {
    this.#signalTaken = true;
    return this.queued.signal;
  }

  /** Its listeners are part of the run, so that their writes are refused too. */
  get handlersSignal(): AbortSignal {
    if (this.#handlersSignal) return this.#handlersSignal;
    const [signal, own] = [this.takeSignal(), new AbortController()];
    const abort = (): void => withWriteScope(this, () => own.abort(signal.reason));
    if (signal.aborted) abort();
    else signal.addEventListener("abort", abort);
    return (this.#handlersSignal = own.signal);
  }

  onWrite(write: Write): void {
    const note = (reply: unknown): void => {
      // The server generates names, and drops the namespace of a cluster-scoped object. A `Status` has no name.
      const { metadata } = Object(reply) as KubernetesObject;
      if (this.#state.onEnd)
        this.facts.noteObject("wrote", kindOf(write.kind).kind, metadata?.name ? metadata : write.at);
    };
    if (this.#state.onEnd) write.reply.then(note, () => {});
    this.#follow(write);
  }

  #follow(write: Write): void {
    const taken = this.route.surroundings.pool.taken(write);
    if (!taken || !this.author) return;
    this.onTaking?.(taken);
    void this.#track(write.reply, false);
    // What a failed run has left running must not end its backoff either, so the run lasts again.
    this.#state.onEnd ??= [];
    this.#untaken++;
    void taken.then(() => --this.#untaken === 0 && hasFailed(this.#state) && this.#release());
  }

  onSecret({ data }: { data?: Record<string, string> }): void {
    if (this.#state.onEnd) for (const value of Object.values(data ?? {})) (this.secrets ??= new Set()).add(value);
  }

  /**
   * The call lasts until the writes made through its context are answered, awaited or not, so that they can neither
   * overlap the object's next run nor fail unnoticed. One that fails waits for its other writes too.
   */
  async call(
    read: () => Stored,
    handler: (object: Stored, context: ReconcileContext<Stored>) => unknown,
  ): Promise<unknown> {
    const { route } = this;
    this.read = read;
    const context = route.action === "watch" && !this.#state.finalizing ? new WatchContext(this) : this.#context(read);
    try {
      const result = await withWriteScope(this, () => handler(read(), context as ReconcileContext<Stored>));
      if (this.#unanswered) for (const [reply, viaContext] of this.#unanswered) if (viaContext) await reply;
      if (this.#failures) for (const reply of this.#failures) if (!reply.isSeen) await reply;
      this.#returned = true;
      if (!(context instanceof WatchContext)) this.facts.returned(result, this.#state.finalizing);
      return result;
    } catch (error) {
      for (const reply of this.#unanswered?.keys() ?? []) await reply.catch(() => {});
      throw readable(error);
    }
  }

  end(outcome: Outcome): void {
    this.#state.outcome = outcome;
    this.#failures = undefined;
    // Only once the cache has a failed run's writes can it tell their changes from those that end the backoff.
    if (!hasFailed(this.#state) || this.#untaken === 0) this.#release();
  }

  #release(): void {
    const { onEnd = [] } = this.#state;
    this.#state.onEnd = undefined;
    for (const listener of onEnd) listener();
  }

  #signature(viaContext: boolean): RunAuthor {
    const { uid: subject, name, namespace } = this.parent;
    return { id: this.route.serial, subject, name, namespace, viaContext, run: this.#state };
  }

  #track<R>(reply: Promise<R>, viaContext: boolean): Promise<R> {
    const unanswered = (this.#unanswered ??= new Map()).set(reply, viaContext);
    const done = (): void => void unanswered.delete(reply);
    reply.then(done, done);
    return reply;
  }

  /** It is opened only if the handler uses it. */
  #context(read: () => Stored): ReconcileContext<Stored> {
    const { route, parent, facts } = this;
    const signal = (): AbortSignal => this.handlersSignal;
    const forWrites = (): AbortSignal => this.signal ?? this.takeSignal();
    let opened: ReconcileContext<Stored> | undefined;
    const open = (): ReconcileContext<Stored> =>
      (opened ??= route.contexts.open({
        parent: read(),
        get signal() {
          return forWrites();
        },
        failing: this.#state.reporting,
        onWrite({ kind, metadata }, what, paths = []) {
          if (what !== "status") facts.noteObject(what === "child" ? "applied" : what, kind, metadata);
          for (const path of paths) facts.note("status", path);
        },
        onUnchanged: ({ kind, metadata }) => facts.noteObject("unchanged", kind, metadata),
      }));
    const write = <R>(send: () => Promise<R>): Promise<R> => {
      const scope: AuthoredScope = {
        author: this.#signature(true),
        onWrite: write => this.#follow(write),
        onSecret: secret => this.onSecret(secret),
      };
      // The parent may go while this is under way, and then no later deletion would free what it leaves.
      const tidy = (): unknown => route.current({ metadata: parent }) ?? route.contexts.forget(parent.uid);
      const reply = this.#track(withWriteScope(scope, send).finally(tidy), true);
      return Reply.to(reply, failed => void (this.#state.onEnd && (this.#failures ??= []).push(failed)));
    };
    return {
      get signal() {
        return signal();
      },
      get causes() {
        return facts.causes();
      },
      attempt: this.attempt,
      get: (kind, name, namespace) => open().get(kind, name, namespace),
      isInstalled: kind => open().isInstalled(kind),
      apply: (kind, object, options) => write(() => open().apply(kind, object, options)),
      prune: () => write(() => open().prune()),
      status: status => write(() => open().status(status)),
      event: event => withWriteScope(undefined, () => open().event(event)),
    };
  }
}

/** A class, because a getter in an object literal gives every run's context a shape of its own. */
class WatchContext {
  readonly #run: Run;

  constructor(run: Run) {
    this.#run = run;
  }

  get signal(): AbortSignal {
    return this.#run.handlersSignal;
  }

  get causes(): readonly Cause[] {
    return this.#run.facts.causes();
  }

  get attempt(): number {
    return this.#run.attempt;
  }
}
