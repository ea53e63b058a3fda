import { randomBytes } from "node:crypto";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { a } from "@keelson/client";
import { planOf } from "@keelson/module";
import { createAccount } from "@keelson/testing";
import { loadAll } from "js-yaml";
import { messageOf, progress, UserError, warn } from "../output.js";
import { describeProject, type Bundle, type Project } from "../project/index.js";
import type { Target } from "./target.js";

export type Permissions = "generated" | "own";

interface Context {
  name: string;
  context: { cluster: string };
}

/** Gives one version of the module an account of its own, since the next version may need other permissions. */
export async function grantGenerated(
  project: Project,
  built: Bundle,
  { client, kubeconfig }: Target,
  namespace: string,
): Promise<{ kubeconfig: string; revoke(): Promise<void> }> {
  const plan = planOf(await describeProject(project, built), { namespace });
  const name = `${project.names.module}-dev-${randomBytes(3).toString("hex")}`;
  const cluster = await clusterOf(kubeconfig, (await client.target()).context);
  progress(`Running as ${namespace}/${name}, with the permissions that its manifests give it`);
  const account = await (async () => {
    for (const [name] of plan.permissions.confined) {
      if (!(await client.find(a.Namespace, { name }))) await client.create(a.Namespace, { metadata: { name } });
    }
    return createAccount(client, plan, name);
  })().catch((error: unknown) => {
    throw new UserError(`${messageOf(error)}. To run the module with your own permissions, add --permissions own`);
  });

  // The first file decides the context, and the others still say how to reach its cluster.
  const folder = await mkdtemp(join(tmpdir(), "keelson-"));
  const file = join(folder, "account");
  const config = {
    ...{ apiVersion: "v1", kind: "Config", "current-context": name },
    users: [{ name, user: { token: account.token } }],
    contexts: [{ name, context: { cluster, user: name } }],
  };
  await writeFile(file, JSON.stringify(config), { mode: 0o600 });
  return {
    kubeconfig: [file, kubeconfig].join(delimiter),
    async revoke() {
      await rm(folder, { recursive: true, force: true });
      await account
        .remove()
        .catch((error: unknown) => warn(`Could not remove ${name} and its roles: ${messageOf(error)}`));
    },
  };
}

async function clusterOf(files: string, context: string): Promise<string> {
  for (const file of files.split(delimiter)) {
    // As the client does, this skips a missing file, takes the first document and lets a repeated key override.
    const text = await readFile(file, "utf8").catch(() => "");
    const [config] = loadAll(text, null, { json: true }) as ({ contexts?: Context[] } | null)[];
    const found = Array.isArray(config?.contexts) && config.contexts.find(({ name }) => name === context);
    if (found) return found.context.cluster;
  }
  throw new UserError(`No kubeconfig has the context ${context}; add --permissions own`);
}
