import { once } from "node:events";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import type { Access } from "@keelson/control-plane";
import { vi } from "vitest";
import { apiFor, startPod, startService, type Pod, type Service } from "../../../tools/test-support/src/index.js";

export const patience = { timeout: 90_000, interval: 50 };
/** The API server must load a new CA or path within this, so it leaves room for a machine that stalls. */
const quickly = { KEELSON_TRUST_DELAY_MS: "5000" };

/** What a cluster's controllers and kubelets would do for the module of `writeShop`, and what its users would see. */
export function installation(
  context: { cluster: Access; onTestFinished(cleanUp: () => Promise<void>): void },
  flavor: "keelson" | "pepr",
) {
  const api = apiFor(context.cluster);
  const [name, namespace, apps] = [`${flavor}-shop`, `${flavor}-system`, `${flavor}-apps`];
  const hooks = "/apis/admissionregistration.k8s.io/v1";
  const paths = {
    core: `/api/v1/namespaces/${namespace}`,
    deployment: `/apis/apps/v1/namespaces/${namespace}/deployments/${name}`,
    validating: `${hooks}/validatingwebhookconfigurations/${name}`,
    mutating: `${hooks}/mutatingwebhookconfigurations/${name}`,
    role: `/apis/rbac.authorization.k8s.io/v1/namespaces/${apps}/roles/${name}:keelson`,
    sites: `/apis/${flavor}.example.com/v1/namespaces/${apps}/sites`,
    maps: `/api/v1/namespaces/${apps}/configmaps`,
  };
  let service: Promise<Service> | undefined;
  let retireOld = async (): Promise<unknown> => undefined;
  const endpoints = async () => (await (service ??= startService(context, { namespace, name }))).endpoints;

  const verdict = (): Promise<string> =>
    api("POST", `${paths.maps}?dryRun=All`, { metadata: { name: "x", labels: { bad: "yes" } } }).then(
      () => "allowed",
      error => (error.message.endsWith("bad is refused") ? "denied" : error.message),
    );
  const becomes = (wanted: string) =>
    vi.waitFor(async () => {
      const found = await verdict();
      if (found !== wanted) throw new Error(`The verdict is not "${wanted}" but "${found}"`);
    }, patience);

  /** Asks without pause while `work` runs, and once more. Gives the distinct verdicts, in order. */
  async function during(work: () => Promise<unknown>) {
    const seen = new Set<string>();
    let done = false;
    const asking = (async () => {
      while (!done) seen.add(await verdict().finally(() => new Promise(resolve => setTimeout(resolve, 40))));
    })();
    await work().finally(() => (done = true));
    await asking;
    return [...seen.add(await verdict())];
  }

  async function reportRolledOut(path: string) {
    const { metadata, spec } = await api("GET", path);
    const counts = ["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"].map(key => [
      key,
      spec.replicas,
    ]);
    const status = { observedGeneration: metadata.generation, ...Object.fromEntries(counts), conditions: null };
    await api("PATCH", `${path}/status`, { status });
  }

  /** A rolling update: new pods join the Service once they are ready, and only then do the old ones go. */
  async function rollOut(replicas = 1): Promise<Pod[]> {
    const routes = await endpoints();
    const pods = await Promise.all(
      Array.from({ length: replicas }, () => startPod(context, { namespace, name }, quickly)),
    );
    await Promise.all(pods.map(pod => pod.ready()));
    const ports = await Promise.all(pods.map(pod => pod.port()));
    const old = [...routes];
    for (const port of ports) routes.add(port);
    await vi.waitFor(() => {
      const waiting = pods.find(({ lines }) => !lines.some(line => line.includes("webhooks are registered")));
      if (waiting) throw new Error(`A pod has not registered. It logged:\n${waiting.lines.slice(-15).join("\n")}`);
    }, patience);
    for (const port of old) routes.delete(port);
    await retireOld();
    retireOld = () => Promise.all(pods.map(pod => (pod.kill("SIGTERM"), pod.exited)));
    await reportRolledOut(paths.deployment);
    return pods;
  }

  async function startWatcher(): Promise<Pod> {
    const pod = await startPod(context, { namespace, name: `${name}-watcher` });
    await pod.ready();
    await reportRolledOut(`${paths.deployment}-watcher`);
    return pod;
  }

  /** Stands in for Pepr's pods: it knows one certificate and one path, those of the installed Secrets. */
  async function serveAsPepr() {
    const read = async (suffix: string) => (await api("GET", `${paths.core}/secrets/${name}-${suffix}`)).data;
    const [tls, path] = [await read("tls"), atob((await read("api-path")).value)];
    const pair = { cert: atob(tls["tls.crt"]), key: atob(tls["tls.key"]) };
    const server = createServer(pair, async (request, response) => {
      const review = (await json(request)) as { request: { uid: string } };
      const allowed = request.url!.startsWith("/mutate/");
      const answer = { uid: review.request.uid, allowed, status: { message: "bad is refused" } };
      response.writeHead(request.url!.includes(`/${path}?`) ? 200 : 401, { connection: "close" });
      response.end(JSON.stringify({ ...review, request: undefined, response: answer }));
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    context.onTestFinished(async () => void server.close());
    (await endpoints()).add((server.address() as AddressInfo).port);
    return { cert: tls["tls.crt"] as string, path };
  }

  const exists = (path: string): Promise<boolean> =>
    api("GET", path).then(
      ({ metadata }) => !metadata.deletionTimestamp,
      error => (error.status === 404 ? false : Promise.reject(error)),
    );
  const identity = async () => (await api("GET", `${paths.core}/secrets/${name}-identity`)).data;
  /** Of what the pods made, and the garbage collector removes in its own time. */
  async function leftOver() {
    const made = [paths.validating, paths.mutating, `${paths.core}/secrets/${name}-identity`];
    const found = await Promise.all(made.map(exists));
    return made.filter((_, index) => found[index]);
  }
  return {
    api,
    leftOver,
    name,
    namespace,
    paths,
    exists,
    identity,
    verdict,
    becomes,
    during,
    rollOut,
    startWatcher,
    serveAsPepr,
    reportRolledOut,
  };
}
