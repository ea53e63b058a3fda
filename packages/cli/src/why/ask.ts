import { randomBytes } from "node:crypto";
import { a, ApiError, sleep, type Client } from "@keelson/client";
import { profiles } from "@keelson/compat";
import { digestOf, podPort, questionHeader, ticketNameOf, type Answer, type Question } from "@keelson/module";
import { messageOf, UserError, warn } from "../output.js";

export interface RunningModule {
  name: string;
  namespace: string;
  pods: a.Pod[];
}

export type Replica = { pod: string } & ({ answer: Answer } | { error: string });

/** Askers share one ticket, so one may overwrite or delete another's. */
const attempts = 4;

/** It looks only where modules are known to run, since anyone can give a pod of their own a module's labels. */
export async function findModules(client: Client, given: string | undefined, id?: string): Promise<RunningModule[]> {
  const modules = new Map<string, RunningModule>();
  const namespaces = given ? [given] : profiles.map(({ defaultNamespace }) => defaultNamespace);
  let refusal: unknown;
  for (const namespace of namespaces) {
    for (const { name: prefix, domain } of profiles) {
      const label = `${domain}/controller`;
      const { items } = await client.list(a.Pod, { namespace, labelSelector: label }).catch((error: unknown) => {
        if (!(error instanceof ApiError && error.status === 403)) throw error;
        refusal ??= error;
        return { items: [] };
      });
      for (const pod of items) {
        const { app = "", [label]: side } = pod.metadata?.labels ?? {};
        const name = side === "watcher" ? app.replace(/-watcher$/, "") : app;
        if (pod.status?.phase !== "Running" || (id !== undefined && name !== `${prefix}-${id}`)) continue;
        const module = modules.get(`${namespace}/${name}`) ?? { name, namespace, pods: [] };
        modules.set(`${namespace}/${name}`, module);
        module.pods.push(pod);
      }
    }
  }
  if (modules.size > 0) return [...modules.values()];
  if (refusal) throw new UserError(`${messageOf(refusal)}. Get that permission, or choose with --module-namespace`);
  const what = id === undefined ? "No module has a" : `The module "${id}" has no`;
  const advice = `${given ? "Check" : "Name its namespace with"} --module-namespace. keelson dev has no pods, and prints each run itself`;
  throw new UserError(`${what} running pod in ${namespaces.join(" or ")}. ${advice}`);
}

/** Asks each of the module's pods, through the API server's proxy. */
export async function ask(client: Client, module: RunningModule, about: Omit<Question, "nonce">): Promise<Replica[]> {
  const at = { name: ticketNameOf(module.name), namespace: module.namespace };
  const nonce = randomBytes(32).toString("base64url");
  const question = Buffer.from(JSON.stringify({ ...about, nonce })).toString("base64url");
  // Should this command be killed, the ticket goes with a pod.
  const { name: owner, uid } = module.pods[0]!.metadata!;
  const ownerReferences = [{ apiVersion: "v1", kind: "Pod", name: owner!, uid: uid! }];
  const ticket = { metadata: { ...at, ownerReferences }, data: { digest: digestOf(question) } };

  const replicas = new Map<a.Pod, Replica>();
  for (let attempt = 1; replicas.size < module.pods.length; attempt++) {
    if (attempt > 1) await sleep(Math.random() * 500 * attempt);
    const { metadata } = await client.apply(a.ConfigMap, ticket, { force: true }).catch((error: unknown) => {
      throw new UserError(`${messageOf(error)}. Asking takes create, patch and delete on that ConfigMap`);
    });
    const askPod = async (pod: a.Pod): Promise<void> => {
      const name = pod.metadata!.name!;
      const port = pod.spec?.containers.flatMap(({ ports = [] }) => ports).find(each => each.name === "https");
      const path = `/api/v1/namespaces/${at.namespace}/pods/https:${name}:${port?.containerPort ?? podPort}/proxy/why`;
      try {
        const request = { method: "GET", path, headers: { [questionHeader]: question } };
        const answer = await client.request<Answer>({ ...request, timeoutMs: 15_000, retry: false });
        if (!Array.isArray(answer?.runs)) throw new Error("Its answer is not that of a module");
        replicas.set(pod, { pod: name, answer });
      } catch (error) {
        // The API server's own refusals are a Status, and the pod's are text.
        const status = error instanceof ApiError && typeof error.data === "string" ? error.status : undefined;
        if (status === 403 && attempt < attempts) return;
        replicas.set(pod, { pod: name, error: status === 404 ? "Its release cannot answer why" : messageOf(error) });
      }
    };
    await Promise.all(module.pods.filter(pod => !replicas.has(pod)).map(askPod));
    const preconditions = { uid: metadata?.uid, resourceVersion: metadata?.resourceVersion };
    await client.delete(a.ConfigMap, at, { preconditions }).catch((error: unknown) => {
      if (!(error instanceof ApiError && error.status === 409)) warn(`${messageOf(error)}. The ticket expires anyway`);
    });
  }
  return module.pods.map(pod => replicas.get(pod)!);
}
