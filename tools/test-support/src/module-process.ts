import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, symlink, writeFile } from "node:fs/promises";
import { request, type Agent } from "node:https";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import type { Access } from "@keelson/control-plane";
import { vi } from "vitest";

type Line = Record<string, unknown> & { msg?: string };

export interface ModuleProcess {
  /** Its standard output and error so far. A line that is not JSON is `{ msg }`. */
  lines: Line[];
  exited: Promise<number | null>;
  kill(signal: NodeJS.Signals): void;
  /** The first line with this message. */
  logged(msg: string): Promise<Line>;
  port(): Promise<number>;
  /** A GET, or with a body a POST of it as JSON. */
  fetch(path: string, body?: unknown, agent?: Agent): Promise<{ status: number; text: string }>;
  ready(): Promise<void>;
}

const nodeModules = fileURLToPath(new URL("../../../node_modules", import.meta.url));
const patience = { timeout: 90_000, interval: 25 };

/**
 * Runs `source` as a plain `node module.js` on the built packages, on a free port, with the control plane's certificate.
 * The process gets only the variables that it needs and `env`, and is killed when the test ends.
 */
export async function spawnModule(
  { cluster, onTestFinished }: { cluster: Access; onTestFinished(cleanUp: () => Promise<void>): void },
  source: string,
  env: NodeJS.ProcessEnv = {},
  files: Record<string, string> = {},
  /** A command that ends by becoming its further arguments. */
  through: string[] = [],
): Promise<ModuleProcess> {
  const cwd = await mkdtemp(join(dirname(cluster.kubeconfig), "module-"));
  await symlink(nodeModules, join(cwd, "node_modules"));
  const contents = { "module.mjs": source, "tls.crt": cluster.tls.cert, "tls.key": cluster.tls.key, ...files };
  for (const [name, content] of Object.entries(contents)) await writeFile(join(cwd, name), content);

  const [command, ...args] = [...through, process.execPath, "module.mjs"];
  const child = spawn(command!, args, {
    cwd,
    stdio: ["ignore", "pipe", "pipe"],
    env: {
      ...{ KUBECONFIG: cluster.kubeconfig, SSL_CERT_PATH: "tls.crt", SSL_KEY_PATH: "tls.key", PEPR_API_PATH: "path" },
      ...{ KEELSON_LISTEN_HOST: "127.0.0.1", KEELSON_LISTEN_PORT: "0", ...env },
    },
  });
  const exited = once(child, "close").then(([code]) => code as number | null);
  onTestFinished(async () => {
    child.kill("SIGKILL");
    await exited;
  });
  const lines: Line[] = [];
  for (const input of [child.stdout, child.stderr]) {
    createInterface({ input }).on("line", msg =>
      lines.push(msg.startsWith('{"') ? (JSON.parse(msg) as Line) : { msg }),
    );
  }

  const logged = (msg: string): Promise<Line> =>
    vi.waitFor(() => {
      const line = lines.find(each => each.msg === msg);
      if (line) return line;
      throw new Error(`The module has not logged "${msg}". It logged:\n${JSON.stringify(lines.slice(-20), null, 1)}`);
    }, patience);
  const port = async (): Promise<number> => (await logged("Listening")).port as number;
  const fetch: ModuleProcess["fetch"] = async (path, body, agent) => {
    const method = body === undefined ? "GET" : "POST";
    const options = { host: "127.0.0.1", port: await port(), path, method, ca: cluster.tls.ca, agent };
    const [response] = await once(request(options).end(JSON.stringify(body)), "response");
    return { status: response.statusCode, text: await text(response) };
  };
  const ready = (): Promise<void> =>
    vi.waitFor(async () => {
      const answer = await fetch("/readyz");
      if (answer.status !== 200) throw new Error(answer.text);
    }, patience);
  return { lines, exited, logged, port, fetch, ready, kill: signal => void child.kill(signal) };
}
