import { fork, type ChildProcess } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { closeSync, openSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import type { Access } from "@keelson/control-plane";
import { send, until, type Answer } from "./api.js";

/** Right from the source, and from a bundle in any tool's `dist`. */
export const benchDirectory = fileURLToPath(new URL("../../bench/", import.meta.url));

export interface ProgramOptions {
  cluster: Access;
  directory: string;
  entry: string;
  arguments?: string[];
  env?: NodeJS.ProcessEnv;
  nodeArguments?: string[];
}

export interface Usage {
  cpuMs: number;
  peakMb: number;
}

/**
 * A `node` process with fixtures/probe.cjs preloaded. It inherits no variables, so it can find no cluster but `cluster`.
 * Its output goes to a file, so that no reader competes with it.
 */
export class Program {
  readonly startedAt = performance.now();
  /** Its exit code, or null after a signal. */
  readonly exited: Promise<number | null>;
  readonly #child: ChildProcess;
  readonly #cluster: Access;
  readonly #outputFile: string;
  readonly #replies = new EventEmitter();
  readonly #port: Promise<unknown[]> = once(this.#replies, "port");
  #asked = 0;

  constructor({ cluster, directory, entry, env, nodeArguments = [], ...options }: ProgramOptions) {
    this.#cluster = cluster;
    this.#outputFile = join(directory, "output.log");
    const output = openSync(this.#outputFile, "w");
    this.#child = fork(entry, options.arguments, {
      cwd: directory,
      execArgv: ["--require", join(benchDirectory, "fixtures/probe.cjs"), ...nodeArguments],
      env: { HOME: directory, KUBECONFIG: cluster.kubeconfig, ...env },
      stdio: ["ignore", output, output, "ipc"],
    });
    closeSync(output);
    this.exited = once(this.#child, "exit").then(([code]) => code as number | null);
    this.#child.on("message", (message: { id?: number }) => this.#replies.emit(String(message.id ?? "port"), message));
  }

  /** Its standard output and error so far. */
  output(): string {
    return readFileSync(this.#outputFile, "utf8");
  }

  async port(): Promise<number> {
    const [{ port }] = (await this.#whileAlive(this.#port)) as [{ port: number }];
    return port;
  }

  /** A GET, or with a body a POST of it as JSON. */
  async fetch(path: string, body?: object): Promise<Answer> {
    const options = {
      method: body ? "POST" : "GET",
      headers: { "content-type": "application/json" },
      ca: this.#cluster.tls.ca,
    };
    return send(`https://127.0.0.1:${await this.port()}${path}`, options, body && JSON.stringify(body));
  }

  async answers(path: string): Promise<void> {
    await until(`${path} to answer`, async () => (await this.#whileAlive(this.fetch(path))).status === 200);
  }

  /** Calls `globalThis.commands[command]` in the process. */
  async ask<T>(command: string, argument?: unknown): Promise<T> {
    const id = ++this.#asked;
    const reply = once(this.#replies, String(id), { signal: AbortSignal.timeout(300_000) });
    this.#child.send({ id, command, argument }, () => undefined);
    const [{ result, error }] = (await this.#whileAlive(reply)) as [{ result: T; error?: string }];
    if (error) throw new Error(`${command} failed: ${error}`);
    return result;
  }

  usage(): Promise<Usage> {
    return this.ask("usage");
  }

  /** Sends the signal, or without one has the process exit at once, and waits for its end. */
  async stop(signal?: NodeJS.Signals): Promise<number | null> {
    if (signal) this.#child.kill(signal);
    else this.#child.send({ command: "exit" }, () => undefined);
    return this.exited;
  }

  async discard(): Promise<void> {
    await this.stop();
    rmSync(this.#outputFile, { force: true });
  }

  async #whileAlive<T>(work: Promise<T>): Promise<T> {
    const outcome = await Promise.race([work.then(value => ({ value })), this.exited.then(code => ({ code }))]);
    if ("value" in outcome) return outcome.value;
    throw new Error(`The process ended with code ${outcome.code}. Its last output:\n${this.output().slice(-2000)}`);
  }
}
