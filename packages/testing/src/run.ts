import { randomBytes } from "node:crypto";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { a, Client, kindOf } from "@keelson/client";
import type { KindRef, KubernetesObject, ObjectRef } from "@keelson/client";
import { startControlPlane, writeKubeconfig, type Access } from "@keelson/control-plane";
import {
  describeModule,
  findingsAtStart,
  findingText,
  isAdmission,
  Log,
  planOf,
  Runtime,
  type Definition,
} from "@keelson/module";
import { openStore } from "@keelson/store";
import { useTestCluster } from "./default-client.js";
import { definitionOf, type ModuleParts } from "./definition.js";
import { createAccount } from "./permissions.js";
import { registerKinds } from "./kinds.js";
import { waitUntil, type WaitOptions } from "./wait.js";
import { registerWebhooks, unregisterWebhooks } from "./webhooks.js";

export interface RunOptions extends ModuleParts {
  /** A control plane that is already running. Default: a new one, which `stop()` stops. */
  cluster?: Access;
  /** Whether a new control plane deletes the children of deleted owners. Default false. */
  garbageCollector?: boolean;
  /** Confines the module to these namespaces, so that tests can share a control plane. */
  only?: readonly string[];
  /** For its store and Lease; created if need be. Default: the module's default, or a new one when `only` is given. */
  namespace?: string;
  /** What the module itself connects with, such as a link's or a ServiceAccount's. Default: the cluster's. */
  kubeconfig?: string;
  /**
   * `generated` runs it with only the permissions that its manifests give it. `own` leaves it those of its kubeconfig.
   * Default: `generated` for a strict module, unless `kubeconfig` is given.
   */
  permissions?: "generated" | "own";
  /** For Keelson's own lines and those of the handlers' logger. Default `warn`. */
  logLevel?: string;
  /** How long the module may take to become ready. Default 60,000. */
  timeoutMs?: number;
}

export interface RunningModule {
  readonly cluster: Access;
  /** An administrator's client, straight to the API server. Its field manager is `test`. */
  readonly client: Client;
  readonly K8s: Client["K8s"];
  readonly namespace: string;
  /** Resolves with the object once it exists and `condition` holds. A condition that throws has not held yet. */
  waitFor<T extends KubernetesObject>(
    kind: KindRef<T>,
    at: ObjectRef,
    condition?: (object: T) => unknown,
    options?: WaitOptions,
  ): Promise<T>;
  waitForGone(kind: KindRef<unknown>, at: ObjectRef, options?: WaitOptions): Promise<void>;
  /** A capability's store as the API server holds it now, read as another replica would. Rejects after `stop()`. */
  stored(capability: { name: string }): Promise<Record<string, string>>;
  /** What `/metrics` would answer. */
  metrics(): Promise<string>;
  /** Removes the webhooks and stops whatever was started. Stored data stays in a control plane that was given. */
  stop(): Promise<void>;
}

/**
 * Runs a module in this process, in every role, on a real API server. It resolves when its webhooks are in effect and
 * its bindings have begun, or it stands by. `K8s()` then talks to that server, so a process should run one module that
 * uses it at a time.
 */
export async function runModule(options: RunOptions): Promise<RunningModule> {
  const definition = definitionOf(options);
  const undo: (() => Promise<unknown>)[] = [];
  const undoAll = async (): Promise<void> => {
    const failures: unknown[] = [];
    for (const step of undo.splice(0).reverse()) await step().catch((error: unknown) => failures.push(error));
    if (failures.length > 0) throw failures[0];
  };
  let stopped: Promise<void> | undefined;
  // Every call waits for the work, and only the first reports its failure.
  const stop = (): Promise<void> => stopped?.catch(() => undefined) ?? (stopped = undoAll());
  try {
    return { ...(await start(definition, options, undo)), stop };
  } catch (error) {
    await stop().catch(() => undefined);
    throw error;
  }
}

async function start(
  definition: Definition,
  options: RunOptions,
  undo: (() => Promise<unknown>)[],
): Promise<Omit<RunningModule, "stop">> {
  const { names } = definition;
  const { only, garbageCollector, logLevel = "warn", timeoutMs = 60_000 } = options;
  const name = `${names.module}-${randomBytes(4).toString("hex")}`;
  const namespace = options.namespace ?? (only ? `keelson-test-${name.slice(-8)}` : names.defaultNamespace);
  const { permissions = definition.config.strict && !options.kubeconfig ? "generated" : "own" } = options;
  if (permissions !== "generated" && permissions !== "own") {
    throw new RangeError(`permissions must be "generated" or "own"; received ${JSON.stringify(permissions)}`);
  }
  const log = Log.child({}, { level: logLevel });
  for (const finding of findingsAtStart(definition, namespace)) log.warn(findingText(finding));

  let cluster = options.cluster;
  if (!cluster) {
    const plane = (cluster = await startControlPlane({ garbageCollector }));
    undo.push(() => plane.stop());
  }
  const client = new Client({ kubeconfig: cluster.kubeconfig, fieldManager: "test" });
  undo.push(() => client.close());
  // An apply by the client's own field manager would remove the labels that a test has applied.
  const ensureNamespace = (name: string): Promise<unknown> =>
    client.apply(a.Namespace, { metadata: { name } }, { fieldManager: "keelson-testing" });
  await ensureNamespace(namespace);
  let kubeconfig = options.kubeconfig ?? cluster.kubeconfig;
  if (permissions === "generated") {
    const plan = planOf(describeModule(definition), { namespace });
    for (const [name] of plan.permissions.confined) await ensureNamespace(name);
    // Rules and the webhooks' own exemptions know the module by the name of its account.
    const { token, remove } = await createAccount(client, plan, name, names.module);
    undo.push(remove);
    const folder = await mkdtemp(join(tmpdir(), "keelson-"));
    undo.push(() => rm(folder, { recursive: true, force: true }));
    const { server: url } = await new Client({ kubeconfig }).target();
    await writeKubeconfig((kubeconfig = join(folder, "kubeconfig")), { url, token, tls: cluster.tls });
  }
  const own = new Client({ kubeconfig, fieldManager: names.fieldManager, logger: log });
  undo.push(() => own.close());
  const giveBack = useTestCluster(own);
  undo.push(async () => giveBack());

  const runtime = new Runtime(confine(definition, only), { role: "dev", client: own, namespace, log });
  undo.push(() => runtime.stop());
  const path = randomBytes(16).toString("hex");
  const port = await runtime.server({ tls: cluster.tls, path }).listen(0, "127.0.0.1");
  const url = `https://127.0.0.1:${port}`;
  const signal = AbortSignal.timeout(timeoutMs);
  const kinds = registerKinds(client, describeModule(definition), {
    url,
    ca: cluster.tls.ca,
    installExternal: true,
    signal,
  });
  // If both time out, the module's error is the one that says why.
  kinds.catch(() => undefined);
  await Promise.all([runtime.start(), runtime.ready(signal)]);
  await kinds;

  undo.push(() => unregisterWebhooks(client, name, namespace));
  await registerWebhooks(client, describeModule(definition), { name, namespace, url, path, ca: cluster.tls.ca, only });

  // A store would keep trying to load through the closed client.
  const running = new AbortController();
  undo.push(async () => running.abort());

  const named = (kind: KindRef<unknown>, at: ObjectRef): string =>
    `${kindOf(kind).kind} ${[at.namespace, at.name].filter(Boolean).join("/")}`;
  return {
    ...{ cluster, client, namespace, K8s: client.K8s },
    metrics: () => runtime.metrics.text(),
    async stored(capability) {
      const { signal } = running;
      if (signal.aborted) throw new Error("The module has stopped; read its store before stop(), or after a restart");
      const store = await openStore({ client, namespace, name: names.store, store: capability.name, signal });
      const entries = store.keys().map(key => [key, store.getItem(key)]);
      await store.close();
      return Object.fromEntries(entries) as Record<string, string>;
    },
    waitFor: (kind, at, condition = () => true, wait = {}) =>
      waitUntil(
        async () => {
          const object = await client.get(kind, at);
          return (await condition(object)) ? object : undefined;
        },
        { what: `${named(kind, at)} to meet ${String(condition)}`, ...wait },
      ),
    async waitForGone(kind, at, wait = {}) {
      await waitUntil(async () => !(await client.find(kind, at)), { what: `${named(kind, at)} to go`, ...wait });
    },
  };
}

/**
 * Narrows the watches that would otherwise see other tests' objects. Webhooks are narrowed where they are registered.
 * Findings and permissions must not come from the result, which is not the module that is deployed.
 */
function confine(definition: Definition, only: readonly string[] | undefined): Definition {
  if (!only) return definition;
  const entries = definition.entries.map(entry =>
    isAdmission(entry) || entry.reach.length > 0 ? entry : { ...entry, reach: only },
  );
  return { ...definition, entries, only };
}
