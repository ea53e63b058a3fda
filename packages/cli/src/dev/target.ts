import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { homedir, tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { issueCertificate } from "@keelson/certificates";
import { a, Client } from "@keelson/client";
import { hasGarbageCollector, startControlPlane, type Access } from "@keelson/control-plane";
import { connect, type ClusterOptions } from "../cluster.js";
import { knownHome } from "../deploy/objects.js";
import { confirm, progress, UserError, warn } from "../output.js";
import type { Project } from "../project/index.js";

/** The API server that a module is developed against. */
export interface Target {
  client: Client;
  /** For the module's `KUBECONFIG`. */
  kubeconfig: string;
  /** Where the module keeps its data and its Lease. */
  namespace: string;
  /** Under which the server reaches this machine. */
  host: string;
  tls: Access["tls"];
  /** Whether it is this command's own control plane, a cluster, or a cluster that runs the module's admission pods too. */
  is: "embedded" | "cluster" | "deployed";
  /** How to talk to it, for the user. */
  hint: string;
  close(): Promise<void>;
}

/** Of the webhook configurations. Not the module's own, so that a deployment's are left alone. */
export function devNameOf({ module }: Project["names"]): string {
  return `${module}-dev`;
}

export async function embeddedTarget(namespace: string, signal: AbortSignal): Promise<Target> {
  progress("Starting the embedded control plane");
  // A signal given to the control plane would later stop it under the module, which needs it to shut down.
  const starting = new AbortController();
  const abandon = (): void => starting.abort();
  signal.addEventListener("abort", abandon);
  const garbageCollector = await hasGarbageCollector({ signal: starting.signal });
  if (!garbageCollector) warn("No kube-controller-manager was found, so children outlive their owners here");
  const plane = await startControlPlane({ garbageCollector, signal: starting.signal });
  signal.removeEventListener("abort", abandon);

  const { kubeconfig, tls, kubectl } = plane;
  const client = new Client({ kubeconfig });
  return {
    ...{ client, tls, host: "127.0.0.1", kubeconfig, namespace },
    is: "embedded",
    hint: `In another terminal: export KUBECONFIG=${quoted(kubeconfig)}${kubectl ? `\nkubectl is at ${kubectl}` : ""}`,
    async close() {
      await client.close();
      await plane.stop();
    },
  };
}

export async function ownTarget(
  { names }: Project,
  options: ClusterOptions & { host?: string; yes?: boolean },
): Promise<Target> {
  const { host = "host.k3d.internal" } = options;
  const { client, context, server } = await connect(options);
  progress(`Using the context ${context} (${server}), which will call this machine at ${host}`);
  await confirm(`Register the webhooks of ${names.module} in ${context}, and run its handlers there?`, options);
  const namesake = await knownHome(client, devNameOf(names));
  if (namesake) {
    throw new UserError(
      `${devNameOf(names)} is a module that is deployed in ${namesake}, and dev would replace its webhooks; change the uuid here`,
    );
  }
  const home = await knownHome(client, names.module);
  const namespace = options.namespace ?? home ?? names.defaultNamespace;
  const deployedIn = home ?? namespace;
  const work =
    deployedIn === namespace
      ? "keeps the Lease and the work"
      : `works at the same time as this one, unless you give --namespace ${deployedIn}`;
  let is: Target["is"] = "cluster";
  for (const name of [names.module, `${names.module}-watcher`]) {
    if (!(await client.find(a.Deployment, { name, namespace: deployedIn }))) continue;
    if (name === names.module) is = "deployed";
    warn(`${deployedIn}/${name} is deployed too. Its webhooks still apply, and its watcher ${work}`);
  }

  // The first file that names a context decides. So the module stays in this one, whatever becomes current later.
  const folder = await mkdtemp(join(tmpdir(), "keelson-"));
  const pin = join(folder, "context");
  await writeFile(pin, JSON.stringify({ apiVersion: "v1", kind: "Config", "current-context": context }));
  const files = options.kubeconfig || process.env.KUBECONFIG || join(homedir(), ".kube", "config");
  return {
    ...{ client, host, is, namespace, tls: await issueCertificate({ hosts: [host] }) },
    kubeconfig: [pin, ...files.split(delimiter).map(file => resolve(file))].join(delimiter),
    hint: `Requests to ${context} now pass through this process`,
    async close() {
      await client.close();
      await rm(folder, { recursive: true, force: true });
    },
  };
}

function quoted(path: string): string {
  return /^[\w./-]+$/.test(path) ? path : `'${path.replaceAll("'", `'\\''`)}'`;
}
