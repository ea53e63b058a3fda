import { readFileSync } from "node:fs";
import { registrationDigest, type Registration } from "@keelson/certificates";
import { ConfigurationError } from "../config/refuse.js";
import type { Definition } from "../plan/definition.js";
import { declaredBy, type Declared } from "../plan/description.js";
import { planToRun } from "../plan/plan.js";
import type { PlanOptions } from "../plan/zones.js";

/** What `KEELSON_WEBHOOKS_FILE` holds. */
export interface WebhooksFile extends Registration {
  /** With this, a replica registers the entries of its own plan in place of the file's. */
  planned?: Omit<PlanOptions, "namespace"> & Pick<Declared, "exempt">;
}

/** On a webhook configuration, the digest of the file that a replica had when it registered its own plan. */
export const webhooksFileAnnotation = "keelson.dev/webhooks-file";

export function readWebhooksFile(key: string, path: string): WebhooksFile {
  try {
    return JSON.parse(readFileSync(path, "utf8")) as WebhooksFile;
  } catch (cause) {
    throw new ConfigurationError(`${key} must name a JSON file of webhooks: ${(cause as Error).message}`, { cause });
  }
}

/**
 * A rule's mode can come from a variable of the pod, and so can anything that its filters were made from. Only the
 * process that will judge the requests knows which ones it needs.
 */
export function registrationOf(file: WebhooksFile, definition: Definition, namespace: string): Registration {
  if (!file.planned) return file;
  const { exempt, ...options } = file.planned;
  return {
    ...planToRun({ ...declaredBy(definition), exempt }, { ...options, namespace }).webhooks,
    labels: file.labels,
    annotations: { ...file.annotations, [webhooksFileAnnotation]: registrationDigest(file) },
  };
}
