import { Reply } from "@keelson/controller";

/** As in a cluster, a write that the handler does not await is part of its run, and fails the run if it fails. */
export class Writes {
  readonly #unanswered = new Set<Promise<unknown>>();
  readonly #failed: Reply<unknown>[] = [];

  track<R>(write: Promise<R>): Promise<R> {
    const done = (): unknown => this.#unanswered.delete(write);
    this.#unanswered.add(write);
    write.then(done, done);
    return Reply.to(write, reply => this.#failed.push(reply));
  }

  /** For when the handler has returned. */
  async settled(): Promise<void> {
    for (const write of this.#unanswered) await write;
    for (const reply of this.#failed) if (!reply.isSeen) await reply;
  }
}
