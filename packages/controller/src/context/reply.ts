/** The promise of a write through the context. It knows whether the handler has looked at it, as `await` does. */
export class Reply<R> extends Promise<R> {
  isSeen = false;

  static override get [Symbol.species](): PromiseConstructor {
    return Promise;
  }

  /** Its rejection is the run's to report, and is never an unhandled one. */
  static to<R>(write: Promise<R>, onFailed: (reply: Reply<R>) => void): Reply<R> {
    const reply = new Reply<R>((resolve, reject) => void write.then(resolve, reject));
    write.catch(() => onFailed(reply));
    reply.catch(() => {});
    reply.isSeen = false;
    return reply;
  }

  override then<A = R, B = never>(
    onResult?: ((result: R) => A | PromiseLike<A>) | null,
    onError?: ((error: unknown) => B | PromiseLike<B>) | null,
  ): Promise<A | B> {
    this.isSeen = true;
    return super.then(onResult, onError);
  }
}
