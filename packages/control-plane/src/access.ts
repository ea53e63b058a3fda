import { randomUUID } from "node:crypto";
import { rename, writeFile } from "node:fs/promises";
import { stringify } from "yaml";

/** How to reach a control plane as its administrator. Plain JSON, so it can cross processes. */
export interface Access {
  url: string;
  token: string;
  /** The path of a kubeconfig with this URL and token. */
  kubeconfig: string;
  /** The path of kubectl, if one was found. */
  kubectl: string | undefined;
  /** PEM. Valid for 127.0.0.1 and localhost, so that a webhook can serve with it too. */
  tls: { cert: string; key: string; ca: string };
}

/** Writes a kubeconfig that only its owner can read. A reader sees the old file or the new one, never a part. */
export async function writeKubeconfig(
  path: string,
  access: { url: string; token: string; tls: { ca: string } },
  namespace?: string,
): Promise<void> {
  const name = "keelson";
  const cluster = { server: access.url, "certificate-authority-data": Buffer.from(access.tls.ca).toString("base64") };
  const config = {
    apiVersion: "v1",
    kind: "Config",
    clusters: [{ name, cluster }],
    users: [{ name, user: { token: access.token } }],
    contexts: [{ name, context: { cluster: name, user: name, namespace } }],
    "current-context": name,
  };
  const draft = `${path}.${randomUUID()}`;
  // kubectl reads YAML 1.1, in which a namespace called "no" is a boolean.
  await writeFile(draft, stringify(config, { version: "1.1", lineWidth: 0 }), { mode: 0o600 });
  await rename(draft, path);
}
