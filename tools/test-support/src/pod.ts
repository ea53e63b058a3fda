import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, mkdtemp, writeFile } from "node:fs/promises";
import { get } from "node:https";
import { connect, createServer, type Socket } from "node:net";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { writeKubeconfig, type Access } from "@keelson/control-plane";
import { apiFor, type Api } from "./api.js";

interface Context {
  cluster: Access;
  onTestFinished(cleanUp: () => Promise<void>): void;
}

interface Ref {
  namespace: string;
  name: string;
}

interface Volume {
  name: string;
  configMap?: { name: string };
  secret?: { secretName: string };
  projected?: { sources: { secret: { name: string } }[] };
}

export interface Pod {
  /** Its standard output and error so far. */
  lines: string[];
  exited: Promise<number | null>;
  kill(signal: NodeJS.Signals): void;
  port(): Promise<number>;
  /** A GET that, like a kubelet's, does not verify the certificate. */
  probe(path: string): Promise<{ status: number; text: string }>;
  /** Resolves once the Deployment's readiness probe passes. */
  ready(): Promise<void>;
}

export interface Service {
  /** The ports on 127.0.0.1 to which new connections go, in turn. With none, they are reset. */
  endpoints: Set<number>;
  /** Resolves once callers have closed their connections to an endpoint that has ended. Until then, they may use one. */
  drained(port: number): Promise<unknown>;
}

/** Repeats `attempt` until it stops throwing. `vi.waitFor` would tie this file to vitest, and tools/parity uses it too. */
async function eventually<T>(attempt: () => T | Promise<T>): Promise<T> {
  for (const deadline = Date.now() + 90_000; ; await sleep(50)) {
    try {
      return await attempt();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/**
 * Does a kubelet's job for one replica of a Deployment: its command and variables, its mounted Secrets and ConfigMaps,
 * and its ServiceAccount's own token. There is no container, so mounts lie in a temporary folder, paths into them are
 * rewritten, and the port is a free one on loopback. The process is killed when the test ends.
 */
export async function startPod(context: Context, { namespace, name }: Ref, env: NodeJS.ProcessEnv = {}): Promise<Pod> {
  const { cluster } = context;
  const api = apiFor(cluster);
  const core = `/api/v1/namespaces/${namespace}`;
  const { spec } = (await api("GET", `/apis/apps/v1/namespaces/${namespace}/deployments/${name}`)).spec.template;
  const [container] = spec.containers;
  const mounts: { name: string; mountPath: string }[] = container.volumeMounts;

  const root = await mkdtemp(join(dirname(cluster.kubeconfig), "pod-"));
  for (const { name, mountPath } of mounts) {
    await mkdir(join(root, mountPath), { recursive: true });
    const volume = (spec.volumes as Volume[]).find(each => each.name === name) as Volume;
    for (const [file, content] of await filesOf(api, core, volume))
      await writeFile(join(root, mountPath, file), content);
  }
  const relocate = (value: string): string =>
    mounts.some(({ mountPath }) => `${value}/`.startsWith(`${mountPath}/`)) ? join(root, value) : value;

  const variables: NodeJS.ProcessEnv = {};
  for (const { name, value = "", valueFrom } of container.env) {
    const from = valueFrom?.secretKeyRef;
    variables[name] = from ? atob((await api("GET", `${core}/secrets/${from.name}`)).data[from.key]) : relocate(value);
  }
  const { token } = (await api("POST", `${core}/serviceaccounts/${spec.serviceAccountName}/token`, { spec: {} }))
    .status;
  const KUBECONFIG = join(root, "kubeconfig");
  await writeKubeconfig(KUBECONFIG, { ...cluster, token }, namespace);

  const [command = "", ...args] = [...container.command, ...container.args].map(relocate);
  const loopback = { KEELSON_LISTEN_HOST: "127.0.0.1", KEELSON_LISTEN_PORT: "0" };
  const child = spawn(command, args, {
    cwd: join(root, container.workingDir),
    stdio: ["ignore", "pipe", "pipe"],
    env: { PATH: dirname(process.execPath), ...variables, KUBECONFIG, ...loopback, ...env },
  });
  const exited = once(child, "close").then(([code]) => code as number | null);
  context.onTestFinished(async () => {
    child.kill("SIGKILL");
    await exited;
  });
  const lines: string[] = [];
  for (const input of [child.stdout, child.stderr]) createInterface({ input }).on("line", line => lines.push(line));

  const failure = (what: string): Error => new Error(`${name} ${what}. It logged:\n${lines.slice(-15).join("\n")}`);
  const port = (): Promise<number> =>
    eventually(() => {
      const line = lines.find(each => each.includes('"msg":"Listening"'));
      if (line) return (JSON.parse(line) as { port: number }).port;
      throw failure("is not listening");
    });
  const probe: Pod["probe"] = async path => {
    const options = { host: "127.0.0.1", port: await port(), path, rejectUnauthorized: false, agent: false };
    const [response] = await once(get(options), "response");
    return { status: response.statusCode, text: await text(response) };
  };
  const ready = (): Promise<void> =>
    eventually(async () => {
      const answer = await probe(container.readinessProbe.httpGet.path);
      if (answer.status !== 200) throw failure(`is not ready: ${answer.text}`);
    });
  return { lines, exited, port, probe, ready, kill: signal => void child.kill(signal) };
}

async function filesOf(api: Api, core: string, volume: Volume): Promise<[string, string | Buffer][]> {
  if (volume.configMap) return Object.entries((await api("GET", `${core}/configmaps/${volume.configMap.name}`)).data);
  const names = volume.secret ? [volume.secret.secretName] : volume.projected?.sources.map(({ secret }) => secret.name);
  const secrets = await Promise.all((names ?? []).map(name => api("GET", `${core}/secrets/${name}`)));
  const entries = secrets.flatMap(({ data }) => Object.entries<string>(data));
  return entries.map(([file, content]) => [file, Buffer.from(content, "base64")]);
}

/**
 * Does kube-proxy's job: listens on a Service's loopback address and port, and passes connections on untouched.
 * Port 443 takes root, or `sysctl net.ipv4.ip_unprivileged_port_start=443`.
 */
export async function startService(context: Context, { namespace, name }: Ref): Promise<Service> {
  const { spec } = await apiFor(context.cluster)("GET", `/api/v1/namespaces/${namespace}/services/${name}`);
  const endpoints = new Set<number>();
  const sockets = new Set<Socket>();
  const closings: { port: number; closed: Promise<unknown> }[] = [];
  let turn = 0;
  const server = createServer({ noDelay: true }, incoming => {
    const port = [...endpoints][turn++ % endpoints.size];
    if (port === undefined) return void incoming.resetAndDestroy();
    const outgoing = connect({ port, host: "127.0.0.1", noDelay: true });
    incoming.on("error", () => outgoing.destroy()).pipe(outgoing);
    outgoing.on("error", () => incoming.destroy()).pipe(incoming);
    // With no pipe left to read it, the caller's end of the connection would go unnoticed.
    outgoing.on("close", () => setImmediate(() => incoming.resume()));
    sockets.add(incoming).add(outgoing);
    closings.push({ port, closed: new Promise(resolve => incoming.once("close", resolve)) });
  });
  await once(server.listen(spec.ports[0].port, spec.clusterIP), "listening");
  context.onTestFinished(async () => {
    for (const socket of sockets) socket.destroy();
    await once(server.close(), "close");
  });
  return { endpoints, drained: port => Promise.all(closings.map(each => each.port === port && each.closed)) };
}
