import { a, type Client } from "@keelson/client";
import { connect, type ClusterOptions } from "../cluster.js";
import { print, printJson, table, UserError } from "../output.js";

export interface UuidOptions extends ClusterOptions {
  json?: boolean;
}

interface DeployedModule {
  id: string;
  name: string;
  namespace: string;
  description: string;
}

/** Those that Pepr deployed too. */
export async function deployedModules(client: Client, namespace?: string): Promise<DeployedModule[]> {
  const modules = new Map<string, DeployedModule>();
  for (const flavor of ["keelson", "pepr"]) {
    const label = `${flavor}.dev/uuid`;
    const { items } = await client.list(a.Deployment, { namespace, labelSelector: label, metadataOnly: true });
    for (const { metadata: { labels = {}, annotations = {}, namespace = "" } = {} } of items) {
      const id = labels[label] ?? "";
      const description = annotations[`${flavor}.dev/description`] ?? "";
      modules.set(`${flavor}-${id} ${namespace}`, { id, name: `${flavor}-${id}`, namespace, description });
    }
  }
  return [...modules.values()];
}

export async function listModules(id: string | undefined, options: UuidOptions): Promise<void> {
  const { client, context } = await connect(options);
  const all = await deployedModules(client, options.namespace).finally(() => client.close());
  const modules = all.filter(module => id === undefined || module.id === id);
  if (id !== undefined && modules.length === 0) {
    throw new UserError(`No module "${id}" is deployed in the context ${context}; keelson uuid lists those that are`);
  }
  if (options.json) printJson(modules);
  else if (modules.length === 0) print("No module is deployed");
  else
    table(
      ["UUID", "NAMESPACE", "DESCRIPTION"],
      modules.map(each => [each.id, each.namespace, each.description]),
    );
}
