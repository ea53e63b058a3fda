import { once } from "node:events";
import { a } from "@keelson/client";
import type { ClusterOptions } from "../cluster.js";
import { plain, print, progress, UserError, warn } from "../output.js";
import { frameworkOf } from "../project/packages.js";
import { readProject } from "../project/project.js";
import type { Permissions } from "./permissions.js";
import { Session } from "./session.js";
import { embeddedTarget, ownTarget, type Target } from "./target.js";

export interface DevOptions extends ClusterOptions {
  entryPoint?: string;
  cluster?: boolean;
  host?: string;
  yes?: boolean;
  permissions?: Permissions;
}

const signals = ["SIGINT", "SIGTERM", "SIGHUP"] as const;

/** Runs until a signal arrives. */
export async function dev(options: DevOptions): Promise<void> {
  const isOwn = Boolean(options.cluster || options.context || options.kubeconfig);
  if (!isOwn && options.host !== undefined) {
    throw new UserError("--host does not apply to the embedded control plane; add --cluster to use your own cluster");
  }
  if (!isOwn && options.yes)
    warn("--yes has nothing to confirm on the embedded control plane; --cluster uses your own");
  const project = readProject({ directory: process.cwd(), entry: options.entryPoint });
  frameworkOf(project);

  // Until the user has agreed there is nothing to clean up, and a signal may end the process as usual.
  let target: Target | undefined = isOwn ? await ownTarget(project, options) : undefined;
  const stopping = new AbortController();
  const stopped = once(stopping.signal, "abort");
  const stop = (): void => stopping.abort();
  for (const signal of signals) process.on(signal, stop);
  // The terminal may be gone, and the webhooks must be removed all the same.
  process.stderr.on("error", stop);
  process.stdout.removeAllListeners("error").on("error", stop);
  try {
    target ??= await embeddedTarget(options.namespace ?? project.names.defaultNamespace, stopping.signal).catch(
      (error: unknown) => {
        if (!stopping.signal.aborted) throw error;
        return undefined;
      },
    );
    if (!target) return;
    const { client, namespace } = target;
    if (!(await client.find(a.Namespace, { name: namespace })))
      await client.create(a.Namespace, { metadata: { name: namespace } });
    print(plain(target.hint));

    const session = new Session(project, target, namespace, options.permissions);
    session.reload();
    await stopped;
    progress("Stopping");
    await session.close();
  } finally {
    await target?.close();
    for (const signal of signals) process.off(signal, stop);
  }
}
