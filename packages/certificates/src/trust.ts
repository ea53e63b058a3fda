import { Watcher } from "@keelson/watch";
import { withAuthorities, type Certificate } from "./certificate.js";
import {
  allTrust,
  digestOn,
  fieldManager,
  isEnforcing,
  kinds,
  ownEntries,
  phases,
  rollCallAnnotation,
  type Configuration,
  type Phase,
} from "./configurations.js";
import type { Context } from "./options.js";
import { decode, encode } from "./state.js";

/** Slow enough that two writers who disagree do no harm, and still mends a bundle that was overwritten by accident. */
export const repairMs = 600_000;

/** What the API server trusts: the `caBundle` of each entry that calls the Service. */
export class Trust {
  readonly watchers: Watcher<Configuration>[];
  /** Of the registration that any replica wrote last. It outlives the configurations. */
  latestDigest: string | undefined;
  /** For each phase, the digest of the registration in force, if its replicas answer a roll call. */
  readonly inForce: (string | undefined)[] = [];
  readonly #context: Context;
  /** By kind of configuration, the authorities that this replica last added. */
  readonly #added = new Map<unknown, { authorities: string; at: number; warned?: boolean }>();

  constructor(context: Context) {
    const { client, name, signal, logger, clock } = context;
    const options = { client, fieldSelector: `metadata.name=${name}`, signal, logger, clock };
    this.#context = context;
    this.watchers = phases.map(phase => new Watcher({ ...options, kind: kinds[phase] }));
    for (const [index, watcher] of this.watchers.entries()) {
      watcher.subscribe(({ type, object, previous }) => {
        if (type === "DELETED") logger.warn({ kind: object.kind, name }, "A webhook configuration was deleted");
        const digest = type !== "DELETED" && isEnforcing(object, context) ? digestOn(object) : undefined;
        if (digest && digest !== digestOn(previous)) this.latestDigest = digest;
        this.inForce[index] = digest === object.metadata?.annotations?.[rollCallAnnotation] ? digest : undefined;
      });
    }
  }

  entries(): ReturnType<typeof ownEntries> {
    return this.watchers.flatMap(({ cache }) => ownEntries(cache.get(this.#context.name), this.#context));
  }

  /** The phases for which the API server calls the Service. */
  enforced(): Phase[] {
    const { name } = this.#context;
    return phases.filter((_, index) => isEnforcing(this.watchers[index]?.cache.get(name), this.#context));
  }

  covers(certificate: Certificate): boolean {
    return allTrust(this.entries(), certificate);
  }

  /** Adds the authorities that are missing, and changes nothing else. */
  async publish(certificates: readonly Certificate[]): Promise<void> {
    const context = this.#context;
    const { client, name, signal, logger, clock } = context;
    const authorities = certificates.map(({ ca }) => ca).join("");
    for (const [index, phase] of phases.entries()) {
      const live = this.watchers[index]?.cache.get(name);
      const entries = ownEntries(live, context);
      if (!live || certificates.every(certificate => allTrust(entries, certificate))) continue;

      const last = this.#added.get(phase);
      if (last?.authorities === authorities && clock.monotonic() - last.at < repairMs) {
        if (!last.warned) logger.warn({ kind: live.kind, name }, "Another writer removed the CA; leaving it for now");
        last.warned = true;
        continue;
      }
      for (const { clientConfig } of entries) {
        clientConfig.caBundle = encode(withAuthorities(decode(clientConfig.caBundle), certificates, clock.now()));
      }
      await client.replace(kinds[phase], live, { fieldManager, signal });
      this.#added.set(phase, { authorities, at: clock.monotonic() });
      // A cache that lagged behind this write would look like another writer's doing.
      await this.watchers[index]?.fresh({ signal });
    }
  }
}
