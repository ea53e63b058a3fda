import { spawn } from "node:child_process";
import { on, once } from "node:events";
import { join, relative } from "node:path";
import { createInterface } from "node:readline";
import { moduleChannel, type Description } from "@keelson/module";
import { plain, UserError } from "../output.js";
import type { Bundle } from "./bundle.js";
import type { Project } from "./project.js";
import { inheritedVariables, stage } from "./stage.js";

/** A module in the build role, in a process without the user's credentials. What it prints goes to standard error. */
export interface Sandbox {
  description: Description;
  /** `seed` takes the seeds of `offlineFrom`, and `admit` an object and options. They need `tools`, or a bundle made `offline`. */
  call<T>(method: "seed" | "admit", ...args: unknown[]): Promise<T>;
  close(): Promise<void>;
}

export interface SandboxOptions {
  env?: NodeJS.ProcessEnv;
  /** Variables of this process that the module does not get. */
  unset?: readonly string[];
  kubeconfig?: string;
  /** The URL of what exports `offlineFrom`, for a bundle that does not. */
  tools?: string;
}

type Reply = { result: unknown } | { error: { message: string; stack?: string } };

const loadTimeoutMs = 60_000;
const noCluster = "no-cluster-for-this-command";

/** Runs in the module's process. It waits for `new Module`, which may come late, and then answers one call at a time. */
const host = `
const fail = error => process.send({ error: { message: String(error?.message ?? error), stack: error?.stack } });
const { exit } = process;
process.on("uncaughtException", fail).on("disconnect", () => exit());
process.channel.unref();
let tools, offline;
require("node:diagnostics_channel").subscribe(${JSON.stringify(moduleChannel)}, module => {
  const methods = {
    async seed(seeds) {
      const { offlineFrom } = process.argv[2] ? await import(process.argv[2]) : tools;
      offline = offlineFrom(module.definition, seeds);
    },
    admit: (object, options) => offline.admit(object, options),
  };
  process.channel.ref();
  // A module may give up when it finds no cluster, and by now it has said all that is needed.
  process.exit = code => console.error("Ignored process.exit(" + (code ?? "") + "): this command loads the module with no cluster");
  process.on("message", async ({ method, args }) => {
    process.exit = exit;
    process.send({ result: (await methods[method](...args)) ?? null });
  });
  setImmediate(() => process.send({ result: module.describe() }));
});
tools = require(process.argv[1]);
`;

export async function openSandbox(
  project: Pick<Project, "directory" | "entry">,
  bundle: Bundle,
  { env, unset = [], kubeconfig, tools = "" }: SandboxOptions = {},
): Promise<Sandbox> {
  const { folder, file, remove } = await stage(project, bundle);
  const child = spawn(process.execPath, ["--enable-source-maps", "--eval", host, file, tools], {
    cwd: project.directory,
    stdio: ["ignore", "pipe", "pipe", "ipc"],
    env: {
      ...{ LOG_LEVEL: "warn", ...env, ...inheritedVariables() },
      ...Object.fromEntries(unset.map(name => [name, undefined])),
      // Every client prefers this variable to the home folder and to a pod's token, and fails when its file is missing.
      ...{ PEPR_MODE: "build", KUBECONFIG: kubeconfig ?? join(folder, noCluster) },
    },
  });
  for (const input of [child.stdout, child.stderr]) {
    if (input) createInterface({ input }).on("line", line => process.stderr.write(`${plain(line)}\n`));
  }
  const closed = once(child, "close");
  const replies = on(child, "message", { close: ["close"] });
  const close = async (): Promise<void> => {
    child.kill("SIGKILL");
    await closed;
    await remove();
  };
  const next = async <T>(ended: () => string): Promise<T> => {
    const { done, value } = (await replies.next()) as IteratorResult<[Reply], undefined>;
    if (done) throw new UserError(ended());
    if ("error" in value[0]) throw new UserError(explainFailure(value[0].error, project));
    return value[0].result as T;
  };

  const timer = setTimeout(() => child.kill("SIGKILL"), loadTimeoutMs);
  try {
    const entry = relative(project.directory, project.entry);
    const description = await next<Description>(() => {
      const what = child.exitCode
        ? `exited with ${child.exitCode} before it constructed a module`
        : "constructed no module";
      return `${entry} ${what}; it must call new Module(manifest, capabilities) within a minute, with no cluster`;
    });
    const call = <T>(method: string, ...args: unknown[]): Promise<T> => {
      child.send({ method, args }, () => undefined);
      return next<T>(() => "The module ended its process; a handler must not call process.exit()");
    };
    return { description, call, close };
  } catch (error) {
    await close();
    throw error;
  } finally {
    clearTimeout(timer);
  }
}

/** A cluster call fails here with a message that asks for credentials, which would not help. */
export function explainNoCluster(message: string): string {
  const complaint = new RegExp(`No Kubernetes credentials: .*?${noCluster}, which does not exist`, "g");
  return message.replace(complaint, "it called the cluster, and this command runs it without one");
}

export function explainFailure(
  { message, stack = "" }: { message: string; stack?: string },
  { directory }: Pick<Project, "directory">,
): string {
  const frames = [...stack.matchAll(/^\s+at (?:.*? \()?(.+:\d+):\d+\)?$/gm)].map(([, place = ""]) => place);
  const own = frames.find(place => place.startsWith(directory) && !place.includes("node_modules", directory.length));
  const where = own ? ` at ${relative(directory, own)}` : "";
  if (!message.includes(noCluster)) return `The module failed${where}: ${message}`;
  const fix = 'make the call in a handler, or only when process.env.PEPR_MODE !== "build"';
  return `The module called the cluster${where} while it was loaded without one; ${fix}`;
}
