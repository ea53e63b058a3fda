import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import type { Access } from "@keelson/control-plane";
import { apiFor } from "./api.js";
import { uniqueName } from "./objects.js";
import { until } from "./until.js";

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- tests read whatever the server sends
type Request = any;

/**
 * Another tool's mutating webhook, on the writes to one resource in the test's namespace. `review` gives a JSON patch, a
 * status code to deny with, or nothing. It resolves once the API server calls it.
 */
export async function foreignWebhook(
  context: { cluster: Access; namespace: string; onTestFinished(cleanUp: () => Promise<void>): void },
  resource: string,
  review: (request: Request) => object[] | number | undefined,
): Promise<void> {
  const { cluster, namespace, onTestFinished } = context;
  const api = apiFor(cluster);
  const name = uniqueName("foreign");
  let isCalled = false;
  const answer = async (incoming: IncomingMessage): Promise<string> => {
    const { request, ...envelope } = (await json(incoming)) as { request: Request };
    isCalled = true;
    const result = request.resource.resource === resource && request.name !== name ? review(request) : undefined;
    const verdict =
      typeof result === "number"
        ? { allowed: false, status: { code: result, message: "against policy" } }
        : { allowed: true, ...(result && { patchType: "JSONPatch", patch: btoa(JSON.stringify(result)) }) };
    return JSON.stringify({ ...envelope, response: { uid: request.uid, ...verdict } });
  };
  const server = createServer(
    cluster.tls,
    (incoming, outgoing) => void answer(incoming).then(body => outgoing.end(body)),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");

  const path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
  const url = `https://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const resources = [...new Set([resource, "configmaps"])];
  const webhook = {
    name: "foreign.example.com",
    clientConfig: { url, caBundle: btoa(cluster.tls.ca) },
    rules: [{ operations: ["CREATE", "UPDATE"], apiGroups: ["*"], apiVersions: ["*"], resources, scope: "Namespaced" }],
    namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": namespace } },
    admissionReviewVersions: ["v1"],
    sideEffects: "None",
    timeoutSeconds: 30,
  };
  await api("POST", path, { metadata: { name }, webhooks: [webhook] });
  onTestFinished(async () => {
    await api("DELETE", `${path}/${name}`);
    server.close();
  });
  await until(async () => {
    // A validation of the test's own may deny it afterwards.
    await api("POST", `/api/v1/namespaces/${namespace}/configmaps?dryRun=All`, { metadata: { name } }).catch(() => {});
    return isCalled;
  });
}
