/** The promise of a write, which knows whether the handler has looked at it, as `await` does. */
class Reply<R> extends Promise<R> {
  isSeen = false;

  static override get [Symbol.species](): PromiseConstructor {
    return Promise;
  }

  override then<A = R, B = never>(
    onResult?: ((result: R) => A | PromiseLike<A>) | null,
    onError?: ((error: unknown) => B | PromiseLike<B>) | null,
  ): Promise<A | B> {
    this.isSeen = true;
    return super.then(onResult, onError);
  }
}

/** As in a cluster, a write that the handler does not await is part of its run, and fails the run if it fails. */
export class Writes {
  readonly #replies: Reply<unknown>[] = [];
  readonly #unanswered = new Set<Promise<unknown>>();

  track<R>(write: Promise<R>): Promise<R> {
    const reply = new Reply<R>((resolve, reject) => void write.then(resolve, reject));
    const done = (): unknown => this.#unanswered.delete(write);
    this.#unanswered.add(write);
    write.then(done, done);
    reply.catch(() => {});
    reply.isSeen = false;
    this.#replies.push(reply);
    return reply;
  }

  /** For when the handler has returned. */
  async settled(): Promise<void> {
    for (const write of this.#unanswered) await write;
    for (const reply of this.#replies) if (!reply.isSeen) await reply;
  }
}
