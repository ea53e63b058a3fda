import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Client } from "@keelson/client";
import { test as base } from "../../../tools/test-support/src/index.js";

/** `client` goes through the test's link, and has already discovered the core kinds. */
export const test = base.extend<{ client: Client }>({
  async client({ link }, use) {
    const client = new Client({ kubeconfig: link.kubeconfig });
    await client.resolve({ group: "", version: "v1", kind: "Pod" }, { retry: false });
    await use(client);
    await client.close();
  },
});

export const failure = (call: Promise<unknown>) =>
  call.then(
    () => Promise.reject(new Error("The call succeeded")),
    error => error,
  );

export const base64 = (text: string) => Buffer.from(text).toString("base64");

export const configMap = (namespace: string, name: string, data = {}) => ({ metadata: { namespace, name }, data });

export const pod = (namespace: string, name: string, labels = {}) => ({
  metadata: { namespace, name, labels },
  spec: { containers: [{ name: "main", image: "example" }] },
});

/** A kubeconfig with one context, all named `name`. */
export const kubeconfig = (cluster: object, user: object, name = "main") => ({
  "current-context": name,
  contexts: [{ name, context: { cluster: name, user: name } }],
  clusters: [{ name, cluster }],
  users: [{ name, user }],
});

export const trusting = access => ({ server: access.url, "certificate-authority-data": base64(access.tls.ca) });

export async function save(directory: string, name: string, content: string | object) {
  await writeFile(join(directory, name), typeof content === "string" ? content : JSON.stringify(content));
  return join(directory, name);
}

export async function listen(server, onTestFinished): Promise<number> {
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    server.closeAllConnections?.();
  });
  return server.address().port;
}

export async function whoAmI(client: Client) {
  const path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
  const review = await client.request<{ status }>({ method: "POST", path, body: "{}" });
  return review.status.userInfo;
}
