import { a } from "@keelson/client";
import { fieldManager, rollCallAnnotation } from "./configurations.js";
import { sharedSecretOf, type Context } from "./options.js";

const answerWithinMs = 30_000;

/**
 * Tells whether any replica is left that has a certain registration. The question is an annotation on the shared
 * Secret, and the answer is its removal, so nothing is written while all replicas agree.
 */
export class RollCall {
  #askedAt = -Infinity;
  /** Of the Secret, with the last question on it. */
  #version: string | undefined;

  constructor(private readonly context: Context) {}

  /** Call it often, with no digest while there is nobody to ask for. It asks only when the last question has had its time. */
  async isUnanswered(digest: string | undefined): Promise<boolean> {
    const { client, name, namespace, clock, signal } = this.context;
    if (!digest) this.#version = undefined;
    if (!digest || clock.monotonic() - this.#askedAt < answerWithinMs) return false;
    const [at, last] = [{ name: sharedSecretOf(name), namespace }, this.#version];
    const question = { metadata: { annotations: { [rollCallAnnotation]: digest } } };
    // Silence counts only between two questions that got through, since an outage keeps the others from answering too.
    const options = { fieldManager, signal, retry: false };
    const secret = await client
      .get(a.Secret, at, options)
      .then(({ metadata }) => {
        // A question that stands is repeated in a dry run, since a webhook may stamp even a write that changes nothing.
        const dryRun = metadata?.annotations?.[rollCallAnnotation] === digest;
        return client.patch(a.Secret, at, question, { ...options, dryRun });
      })
      .catch(() => {});
    this.#askedAt = clock.monotonic();
    this.#version = secret?.metadata?.resourceVersion;
    // Asking again changes nothing if the question still stands.
    return last !== undefined && last === this.#version;
  }
}
