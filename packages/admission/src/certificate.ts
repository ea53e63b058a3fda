import { createPrivateKey, X509Certificate } from "node:crypto";
import { readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { createSecureContext, type SecureContextOptions } from "node:tls";
import type { Logger } from "./types.js";

/** PEM text. `cert` may be a chain, leaf first. */
export interface KeyPair {
  cert: string;
  key: string;
}

export interface KeyPairFiles {
  certPath: string;
  keyPath: string;
}

/** When a certificate becomes valid and when it expires, in milliseconds since 1970. */
export interface Validity {
  from: number;
  to: number;
}

const pollMs = 1000;

/** A webhook verifies no caller. Without an empty list, Node would parse all of its bundled authorities at the start. */
export const trustingNobody: SecureContextOptions = { ca: [] };

/** Throws unless the pair is whole and belongs together. TLS itself would take an empty one, and fail every client. */
export function checkPair({ cert, key }: KeyPair): Validity {
  try {
    const leaf = new X509Certificate(cert);
    if (!leaf.checkPrivateKey(createPrivateKey(key))) throw new Error("they do not match");
    createSecureContext({ ...trustingNobody, cert, key });
    return { from: Date.parse(leaf.validFrom), to: Date.parse(leaf.validTo) };
  } catch (cause) {
    throw new Error(`The TLS certificate and key must be a PEM pair: ${(cause as Error).message}`, { cause });
  }
}

export async function readPair({ certPath, keyPath }: KeyPairFiles): Promise<KeyPair> {
  const [cert, key] = await Promise.all([readFile(certPath, "utf8"), readFile(keyPath, "utf8")]);
  return { cert, key };
}

/**
 * Hands each new content of the files to `use`, until `signal` aborts. Reading by path on a timer sees every way of
 * replacing them; file watchers miss kubelet's, which swaps a symbolic link above them.
 */
export async function followPair(
  files: KeyPairFiles,
  current: KeyPair,
  options: { use(pair: KeyPair): void; signal: AbortSignal; logger: Logger | undefined },
): Promise<void> {
  const { signal, logger } = options;
  let complaint: string | undefined;
  while (await sleep(pollMs, true, { signal, ref: false }).catch(() => false)) {
    try {
      const pair = await readPair(files);
      if (pair.cert !== current.cert || pair.key !== current.key) {
        options.use(pair);
        current = pair;
        logger?.info({ ...files }, "Reloaded the TLS certificate");
      }
      complaint = undefined;
    } catch (err) {
      const { message } = err as Error;
      if (message !== complaint) logger?.warn({ ...files, err }, "Keeping the current TLS certificate");
      complaint = message;
    }
  }
}
