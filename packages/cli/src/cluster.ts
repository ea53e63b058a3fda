import type { Client } from "@keelson/client";
import type { Command } from "commander";
import { messageOf, UserError } from "./output.js";

export interface ClusterOptions {
  kubeconfig?: string;
  context?: string;
  namespace?: string;
}

export interface Connection {
  client: Client;
  context: string;
  server: string;
}

/** For the commands that look in the cluster for where the module runs. */
export const homeHelp = "the module's namespace (default: where it is deployed, else keelson-system or pepr-system)";

export function addClusterOptions(
  command: Command,
  namespaceHelp: string | false = "the module's namespace (default: keelson-system, or pepr-system)",
): Command {
  command
    .option("--kubeconfig <file>", "the kubeconfig to use (default: $KUBECONFIG, or ~/.kube/config)")
    .option("--context <name>", "the context to use (default: the current one)");
  return namespaceHelp ? command.option("--namespace <name>", namespaceHelp) : command;
}

/** Finds the cluster and its credentials. It sends no request, so a command can name the context before it acts. */
export async function connect({ kubeconfig, context }: ClusterOptions): Promise<Connection> {
  const { Client } = await import("@keelson/client");
  const client = new Client({ kubeconfig, context });
  try {
    const target = await client.target();
    return { client, context: target.context, server: target.server };
  } catch (error) {
    throw new UserError(`${messageOf(error)}. Choose a cluster with --kubeconfig and --context`);
  }
}
