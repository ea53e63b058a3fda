import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { identityRules, WebhookIdentity, type Certificate, type WebhookIdentityOptions } from "@keelson/certificates";
import { Client, silentLogger } from "@keelson/client";
import type { Access } from "@keelson/control-plane";
import { vi } from "vitest";
import { apiFor, serviceAccount, startService, uniqueName, patience } from "../../../tools/test-support/src/index.js";
import { heldClock, trustDelayMs } from "./held-clock.js";

export { patience };
export const base64 = (text: string) => Buffer.from(text).toString("base64");
export const dataOf = ({ cert, key, ca }: Certificate) => ({
  "tls.crt": base64(cert),
  "tls.key": base64(key),
  "ca.crt": base64(ca),
});
export const fingerprints = (pem: string) =>
  pem.match(/-----BEGIN[^]+?END CERTIFICATE-----/g)!.map(each => new X509Certificate(each).fingerprint);

/** A Service, and an account with exactly `identityRules`. The webhook denies ConfigMaps in this namespace alone. */
export async function rig(
  context: { cluster: Access; namespace: string; onTestFinished(cleanUp: () => Promise<void>): void },
  names: { suppliedSecret?: string; adoptedSecret?: string } = {},
) {
  const { cluster, namespace, onTestFinished } = context;
  const api = apiFor(cluster);
  const name = uniqueName("hook");
  const clock = heldClock();
  const core = `/api/v1/namespaces/${namespace}`;
  const rules = identityRules({ name, owner: name, ...names });
  const rbac = "/apis/rbac.authorization.k8s.io/v1";
  await api("POST", `${rbac}/clusterroles`, { metadata: { name }, rules: rules.cluster });
  await api("POST", `${rbac}/clusterrolebindings`, {
    metadata: { name },
    roleRef: { apiGroup: "rbac.authorization.k8s.io", kind: "ClusterRole", name },
    subjects: [{ kind: "ServiceAccount", name, namespace }],
  });
  const { kubeconfig } = await serviceAccount(cluster, namespace, name, { rules: rules.namespace });
  await api("POST", `${core}/services`, { metadata: { name }, spec: { ports: [{ port: 443 }] } });
  const service = await startService(context, { namespace, name });

  const entry = {
    timeoutSeconds: 30,
    name: "deny.example.com",
    admissionReviewVersions: ["v1"],
    sideEffects: "None",
    namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": namespace } },
    rules: [{ apiGroups: [""], apiVersions: ["v1"], operations: ["CREATE"], resources: ["configmaps"] }],
  };
  const configurations = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
  const configuration = `${configurations}/${name}`;

  /** Closes every connection, so that each review needs a handshake with the certificate of the moment. */
  async function serve(certificate: Certificate, paths: () => string[]) {
    const server = createServer(certificate, async (request, response) => {
      const review = (await json(request)) as { request: { uid: string } };
      const known = paths().some(path => request.url!.startsWith(`/validate/${path}?`));
      const verdict = { uid: review.request.uid, allowed: false, status: { message: "no ConfigMaps" } };
      response.writeHead(known ? 200 : 404, { connection: "close" });
      response.end(known ? JSON.stringify({ ...review, request: undefined, response: verdict }) : "");
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    onTestFinished(async () => void server.close());
    return { server, port: (server.address() as AddressInfo).port };
  }

  function identity(options: Partial<WebhookIdentityOptions> = {}) {
    const client = new Client({ kubeconfig });
    const warnings: string[] = [];
    const logger = {
      ...silentLogger,
      warn: (fields: object, text: string) => warnings.push(text + JSON.stringify(fields)),
    };
    const started = new WebhookIdentity({
      client,
      namespace,
      name,
      owner: name,
      logger,
      clock,
      trustDelayMs,
      ...names,
      ...options,
    });
    onTestFinished(() => started.stop().then(() => client.close()));
    return Object.assign(started.start(), { warnings });
  }

  async function replica(options: Partial<WebhookIdentityOptions> = {}, { routed = true } = {}) {
    const started = identity(options);
    const { server, port } = await serve(await started.loaded(), () => started.paths());
    started.on("certificate", certificate => server.setSecureContext(certificate));
    if (routed) service.endpoints.add(port);
    return Object.assign(started, { port });
  }

  let lastAsked: Promise<string> | undefined;
  const verdict = (): Promise<string> =>
    api("POST", `${core}/configmaps?dryRun=All`, { metadata: { name: "x" } }).then(
      () => "allowed",
      error => (error.message.endsWith("no ConfigMaps") ? "denied" : error.message),
    );
  const enforced = () => vi.waitUntil(async () => (await verdict()) === "denied", patience);

  /** Resolves once the API server uses every configuration written so far. It loads them in order, so a later one tells. */
  async function reloaded() {
    const marker = uniqueName("marker");
    const labels = { marker };
    const tripwire = {
      ...entry,
      clientConfig: { service: { name, namespace } },
      objectSelector: { matchLabels: labels },
      matchConditions: [{ name: "fails", expression: `object.absent == "${marker}"` }],
      rules: [{ ...entry.rules[0], resources: ["serviceaccounts"] }],
    };
    await api("POST", configurations, { metadata: { name: marker }, webhooks: [tripwire] });
    const trip = () => api("POST", `${core}/serviceaccounts?dryRun=All`, { metadata: { name: "x", labels } });
    await vi.waitUntil(async () => (await trip().catch(error => error)).message?.includes(marker), patience);
    await api("DELETE", `${configurations}/${marker}`);
    // This one may have begun under an older configuration.
    await lastAsked;
  }

  /** Lets a replica's trust delay last as long as this machine needs, and then ends it. `before` runs at its very end. */
  async function endTrustDelay(before = () => {}) {
    await vi.waitUntil(clock.isAwaited, patience);
    await reloaded();
    before();
    clock.skip();
  }

  /** Asks without pause while `work` runs, and once more. Gives the distinct verdicts. */
  async function during(work: () => Promise<unknown>) {
    const seen = new Set<string>();
    let done = false;
    const asking = (async () => {
      while (!done)
        seen.add(await (lastAsked = verdict()).finally(() => new Promise(resolve => setTimeout(resolve, 20))));
    })();
    await work().finally(() => (done = true));
    await asking;
    return [...seen.add(await verdict())];
  }

  const clientConfig = async () => (await api("GET", configuration)).webhooks[0].clientConfig;
  return {
    ...{ api, name, core, service, entry, configurations, configuration, serve, identity, replica },
    ...{ verdict, enforced, during, clientConfig, clock, reloaded, endTrustDelay },
    host: `${name}.${namespace}.svc`,
    registration: { validate: [entry] },
    secret: `${core}/secrets/${name}-identity`,
    trusted: async () => fingerprints(atob((await clientConfig()).caBundle)),
  };
}
