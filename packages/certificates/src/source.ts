import { a } from "@keelson/client";
import { Watcher } from "@keelson/watch";
import { flawOf, renewalTime, type Certificate } from "./certificate.js";
import { issueCertificate } from "./issue.js";
import type { Context } from "./options.js";
import { certificateIn, decode } from "./state.js";
import type { Trust } from "./trust.js";

export function watchSecret({ client, namespace, signal, logger, clock }: Context, name: string): Watcher<a.Secret> {
  const fieldSelector = `metadata.name=${name}`;
  return new Watcher({ client, kind: a.Secret, namespace, fieldSelector, signal, logger, clock });
}

/** Where certificates come from: a supplied Secret, or else this process. */
export class Source {
  readonly supplied: Watcher<a.Secret> | undefined;
  readonly #context: Context;

  constructor(context: Context) {
    this.#context = context;
    if (context.suppliedSecret) this.supplied = watchSecret(context, context.suppliedSecret);
  }

  /** Throws, saying why, if the supplied one cannot be served. */
  async obtain(): Promise<Certificate> {
    const { host, lifetimeMs, clock, suppliedSecret } = this.#context;
    if (!suppliedSecret) return issueCertificate({ hosts: [host], lifetimeMs, now: clock.now() });
    const secret = this.supplied?.cache.get(suppliedSecret);
    if (!secret) throw new Error(`the Secret ${suppliedSecret} does not exist`);
    const certificate = certificateIn(secret);
    const flaw = flawOf(certificate, host, clock.now());
    if (flaw) throw new Error(`in the Secret ${suppliedSecret}, ${flaw}`);
    return certificate;
  }

  /** What should replace `current`, if anything should yet. */
  async successor(current: Certificate, urgent: boolean): Promise<Certificate | undefined> {
    if (!this.supplied && !urgent && this.#context.clock.now() < renewalTime(current)) return undefined;
    const next = await this.obtain();
    return next.cert === current.cert && next.key === current.key && next.ca === current.ca ? undefined : next;
  }

  /** The certificate of an earlier installation, whose replicas may still be serving. */
  async adopted(trust: Trust): Promise<Certificate | undefined> {
    const { client, namespace, adoptedSecret: name, host, clock, signal } = this.#context;
    const [entry] = trust.entries();
    const secret = name && entry && (await client.find(a.Secret, { name, namespace }, { signal }));
    if (!secret) return undefined;
    const certificate = { ...certificateIn(secret), ca: decode(entry.clientConfig.caBundle) };
    return flawOf(certificate, host, clock.now()) ? undefined : certificate;
  }
}
