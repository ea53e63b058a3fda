import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { join, relative } from "node:path";
import { createInterface } from "node:readline";
import { moduleChannel, type Description, type RunRecord } from "@keelson/module";
import { messageOf, plain, print, progress, UserError } from "../output.js";
import type { Bundle, Project } from "../project/index.js";
import { explainFailure } from "../project/sandbox.js";
import { inheritedVariables, stage } from "../project/stage.js";
import { parseLine, showLog, showRun } from "./activity.js";
import type { Target } from "./target.js";

/** One build of the module, running in a process of its own. */
export interface Version {
  description: Description;
  port: number;
  /** Resolves when the process has gone, with the reason. */
  ended: Promise<string>;
  stop(): Promise<void>;
}

interface VersionOptions {
  target: Target;
  namespace: string;
  path: string;
  signal: AbortSignal;
  /** Called before the module is ready, for what it may need in order to load. */
  onListening(version: Pick<Version, "description" | "port">, signal: AbortSignal): Promise<void>;
}

type Message =
  | { declared: Description }
  | { ready: Description }
  | { waitingFor: string[] }
  | { ran: RunRecord }
  | { error: { message: string; stack?: string } };

/** Runs in the module's process, and ends it when `dev` has gone. */
const host = `
process.on("uncaughtException", error => {
  process.send({ error: { message: String(error?.message ?? error), stack: error?.stack } }, () => process.exit(1));
});
process.on("disconnect", () => process.exit(1)).channel.unref();
require("node:diagnostics_channel").subscribe(${JSON.stringify(moduleChannel)}, module => {
  const { runtime } = module;
  process.send({ declared: module.describe() });
  runtime.history?.on("run", ran => process.send({ ran }));
  const timer = setInterval(() => process.send({ waitingFor: runtime.waitingFor() }), 3000);
  runtime.ready().then(() => process.send({ ready: module.describe() }), () => {}).finally(() => clearInterval(timer));
});
require(process.argv[1]);
`;

const stopTimeoutMs = 10_000;

/** Resolves once the module listens and has loaded its data, however long that takes. On abort, it is stopped. */
export async function startVersion(
  project: Project,
  bundle: Bundle,
  { target, namespace, path, signal, onListening }: VersionOptions,
): Promise<Version> {
  const { folder, file, remove } = await stage(project, bundle);
  const pem = { SSL_CERT_PATH: join(folder, "tls.crt"), SSL_KEY_PATH: join(folder, "tls.key") };
  await Promise.all([writeFile(pem.SSL_CERT_PATH, target.tls.cert), writeFile(pem.SSL_KEY_PATH, target.tls.key)]);

  const given = { LOG_LEVEL: project.config.logLevel, ...project.config.env, ...inheritedVariables() };
  const child = spawn(process.execPath, ["--enable-source-maps", "--eval", host, file], {
    cwd: project.directory,
    stdio: ["ignore", "pipe", "pipe", "ipc"],
    // Ctrl-C must reach only `dev`, which removes the webhooks before their server goes.
    detached: true,
    env: {
      ...{ ...given, ...pem, KUBECONFIG: target.kubeconfig, PEPR_MODE: "dev" },
      // The twin wins, and the block may set it for the pods.
      ...{ PEPR_API_PATH: path, KEELSON_API_PATH: path },
      ...{ KEELSON_NAMESPACE: namespace, KEELSON_LISTEN_PORT: "0", KEELSON_PRETTY_LOGS: "false" },
      KEELSON_LISTEN_HOST: /^(127\.[\d.]+|localhost)$/.test(target.host) ? target.host : undefined,
      // Decisions are read from the log, so it can be made louder but not quieter.
      KEELSON_LOG_LEVEL: /^(debug|trace)$/i.exec(process.env.KEELSON_LOG_LEVEL || given.LOG_LEVEL)?.[0] ?? "info",
      // An edit that is undone must not pass for an earlier release.
      KEELSON_RELEASE_VERSION: `${project.config.version}+dev.${Date.now()}`,
      // During a reload two versions run, and only one may reconcile.
      ...{ KEELSON_LEADER_ELECTION: "true", KEELSON_SHUTDOWN_DELAY_MS: "250" },
    },
  });

  let failure: string | undefined;
  const ended = once(child, "close").then(async ([code, killedBy]) => {
    await remove();
    const entry = relative(project.directory, project.entry);
    if (code === 0) return `${entry} ended; it must call new Module(manifest, capabilities)`;
    return failure ?? `The module ended with ${String(code ?? killedBy)}`;
  });
  const stop = async (): Promise<void> => {
    child.kill("SIGTERM");
    const timer = setTimeout(() => child.kill("SIGKILL"), stopTimeoutMs);
    await ended;
    clearTimeout(timer);
  };

  const listening = new Promise<number>(resolve => {
    for (const input of [child.stdout, child.stderr]) {
      if (!input) continue;
      createInterface({ input }).on("line", text => {
        const line = parseLine(text);
        if (!line) return print(plain(text));
        if (line.msg === "Listening" && typeof line.port === "number") resolve(line.port);
        showLog(line);
      });
    }
  });
  const declared = new Promise<Description>(resolve => {
    child.on("message", (message: Message) => "declared" in message && resolve(message.declared));
  });
  const settled = new AbortController();
  const prepared = Promise.all([declared, listening]).then(([description, port]) =>
    onListening({ description, port }, settled.signal),
  );
  let waitedFor = "";
  const ready = new Promise<Description>(resolve => {
    child.on("message", (message: Message) => {
      if ("ready" in message) resolve(message.ready);
      else if ("ran" in message) showRun(message.ran);
      else if ("error" in message) failure ??= explainFailure(message.error, project);
      else if ("waitingFor" in message && message.waitingFor.join("; ") !== waitedFor)
        progress(`Waiting for ${(waitedFor = message.waitingFor.join("; ")) || "its bindings to begin"}`);
    });
  });

  const started = Promise.all([ready, listening, prepared]).catch(messageOf);
  const outcome = signal.aborted
    ? undefined
    : await Promise.race([started, ended, once(signal, "abort").then(() => undefined)]);
  settled.abort();
  if (typeof outcome === "object") return { description: outcome[0], port: outcome[1], ended, stop };
  await stop();
  throw outcome === undefined ? signal.reason : new UserError(outcome);
}
