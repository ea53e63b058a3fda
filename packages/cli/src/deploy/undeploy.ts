import { a, kindOf, type Client } from "@keelson/client";
import type { Description } from "@keelson/module";
import { checkName } from "../check-name.js";
import { connect, type ClusterOptions } from "../cluster.js";
import { confirm, count, messageOf, plain, print, printJson, progress, table, UserError, warn } from "../output.js";
import { describeProject, readProject, type Project } from "../project/index.js";
import { formerHome } from "./home.js";
import {
  installed,
  installedByPredecessor,
  installedIn,
  listNames,
  refOf,
  removeWebhooks,
  titleOf,
  type Ref,
} from "./objects.js";
import { purge, type Purged } from "./purge.js";

export interface UndeployOptions extends ClusterOptions {
  entryPoint?: string;
  purge?: boolean;
  yes?: boolean;
  json?: boolean;
}

export async function undeploy(options: UndeployOptions): Promise<void> {
  const project = readProject({ directory: process.cwd(), entry: options.entryPoint });
  const { module, defaultNamespace } = project.names;
  checkName("--namespace", options.namespace);
  const { client, context, server } = await connect(options);
  try {
    const what = options.purge ? `${module}, its stored data, and its CRDs with all their objects,` : module;
    await confirm(`Delete ${what} from the context ${context} (${server})?`, options);
    const home = await installedIn(client, module);
    const known = options.namespace ?? home ?? (options.purge ? await formerHome(client, project) : undefined);
    const namespace = known ?? defaultNamespace;
    if (home && home !== namespace)
      throw new UserError(`${module} runs in the namespace ${home}; give --namespace ${home}`);

    progress(`Removing ${module} from the namespace ${namespace} of the context ${context} (${server})`);
    const deleted = await remove(client, project, namespace);
    // Last, so that a module whose code is broken can still be taken out of a cluster.
    const description = await describeProject(project).catch((error: unknown) => {
      const cause = `the module does not load: ${messageOf(error)}`;
      if (options.purge) throw new UserError(`${module} is removed, but nothing is purged, because ${cause}`);
      return void warn(`Objects that hold its finalizer cannot be listed, because ${cause}`);
    });
    const held = description ? await holders(client, description) : [];
    const purged = description && options.purge ? await purge(client, description, known, held) : undefined;
    report({ deleted: [...deleted, ...(purged?.deleted ?? [])], kept: purged?.kept ?? [] }, held, {
      ...options,
      namespace: known,
    });
  } finally {
    await client.close();
  }
}

async function remove(client: Client, { names: { module }, config }: Project, namespace: string): Promise<Ref[]> {
  const deleted = await removeWebhooks(client, module);
  const identity = { kind: kindOf(a.Secret), name: `${module}-identity`, namespace };
  const unlabelled = [...installedByPredecessor(config, module, namespace), identity];
  for (const ref of [...(await installed(client, module, namespace)), ...unlabelled]) {
    if (await client.delete(ref.kind, ref, { propagationPolicy: "Background" })) deleted.push(ref);
  }
  // A replica that was just starting may have registered meanwhile.
  await removeWebhooks(client, module);
  return deleted;
}

async function holders(client: Client, { bindings }: Description): Promise<(Ref & { finalizer: string })[]> {
  const found = new Map<string, Ref & { finalizer: string }>();
  for (const { kind, finalizer } of bindings) {
    if (!finalizer) continue;
    const items = await listNames(client, kind);
    for (const object of items.filter(({ metadata }) => metadata?.finalizers?.includes(finalizer))) {
      found.set(`${object.metadata?.uid} ${finalizer}`, { ...refOf(object), finalizer });
    }
  }
  return [...found.values()];
}

function report({ deleted, kept }: Purged, held: (Ref & { finalizer: string })[], options: UndeployOptions): void {
  const flat = <T extends Ref>(ref: T): object => ({ ...ref, kind: ref.kind.kind });
  if (options.json) return printJson({ deleted: deleted.map(flat), kept: kept.map(flat), finalizers: held.map(flat) });
  for (const ref of deleted) print(plain(`Deleted ${titleOf(ref)}`));
  if (deleted.length === 0) print("There was nothing to delete");
  for (const ref of kept) print(plain(`Kept ${titleOf(ref)}: ${ref.reason}`));
  // A module that has stored nothing may leave no sign of where it ran.
  const flags = options.namespace ? `--purge --namespace ${options.namespace}` : "--purge";
  if (!options.purge) print(`The namespace, CRDs and stored data stay; ${flags} deletes them`);
  if (held.length === 0) return;
  print(
    `\nThe module's finalizer blocks the deletion of ${count(held.length, "object")}. Deploy it again, or remove that:`,
  );
  table(
    ["OBJECT", "FINALIZER"],
    held.map(ref => [titleOf(ref), ref.finalizer]),
  );
}
