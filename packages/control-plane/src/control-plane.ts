import { cp, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { inspect } from "node:util";
import { type Access, writeKubeconfig } from "./access.js";
import { call } from "./call.js";
import { createCredentials } from "./credentials.js";
import { apiServerFlags, controllerManagerFlags, etcdData, etcdFlags } from "./flags.js";
import { openLaggingPort, type LaggingPort } from "./lagging.js";
import { findPrograms, type Programs } from "./programs/find.js";
import type { LookupOptions } from "./programs/lookup.js";
import { onFreePort, untilReady } from "./readiness.js";
import { type Child, supervise, type Supervisor } from "./supervisor.js";

export interface ControlPlaneOptions extends LookupOptions {
  /** Also runs the garbage collector and the namespace controller. */
  garbageCollector?: boolean;
  /**
   * Further controllers of kube-controller-manager, such as `deployment`. Naming one implies `garbageCollector`. Each
   * runs under its own account.
   */
  controllers?: readonly string[];
  /** Passed after the default flags. */
  apiServerArgs?: readonly string[];
  /** How long each server may take to become ready. Default: 3 minutes. A server that exits is reported at once. */
  startTimeoutMs?: number;
  /** Abandons the start, or stops the control plane once it runs. */
  signal?: AbortSignal;
}

/** A copy of etcd's data. It goes with its control plane. */
export interface Snapshot {
  readonly directory: string;
}

/** Calls that stop or start the API server take effect one at a time, in the order made. */
export interface ExtraApiServer {
  readonly url: string;
  /** From now on it hears from etcd this much later, so its watches fall behind the first server's. 0 ends that at once. */
  lag(ms: number): void;
}

export interface ControlPlane extends Access {
  readonly access: Access;
  /** Kills the API server, as a crash would. etcd keeps running. */
  stopApiServer(): Promise<void>;
  /** On the same port and data. Does nothing if it is running. */
  startApiServer(): Promise<void>;
  restartApiServer(): Promise<void>;
  /**
   * Starts another API server on the same etcd, with the same credentials. `loseHistory` and `restore` restart it too, and
   * the methods above leave it running.
   */
  addApiServer(): Promise<ExtraApiServer>;
  /** Compacts etcd and restarts the API server: afterwards a watch from any earlier resourceVersion gets 410. */
  loseHistory(): Promise<void>;
  /** Copies etcd's data. etcd is down for a moment; the API server and its watches stay up. */
  snapshot(): Promise<Snapshot>;
  /** Puts a snapshot back and restarts every server. Later writes are gone, and their resourceVersions are used again. */
  restore(snapshot: Snapshot): Promise<void>;
  /** Resolves once every process and file is gone. May be called again. */
  stop(): Promise<void>;
}

/**
 * Starts etcd and kube-apiserver on loopback. They and their files go when this process does, however it ends.
 *
 * No signal handler is installed and Ctrl-C does not reach the servers, so the caller's shutdown code can still use
 * them. Like any server, a running control plane keeps this process alive.
 *
 * The API server enforces RBAC, issues service account tokens, allows privileged pods and does not require a pod's
 * service account to exist. Services get addresses in 127.96.0.0/16, which Linux routes to loopback. etcd syncs its
 * writes to disk, as in production. Ports are chosen from 20000 to 29999.
 */
export async function startControlPlane(options: ControlPlaneOptions = {}): Promise<ControlPlane> {
  const { signal, startTimeoutMs = 180_000, apiServerArgs = [], controllers = [] } = options;
  if (!(startTimeoutMs > 0 && startTimeoutMs < 2 ** 31)) {
    throw new RangeError(`startTimeoutMs must be above 0 and below 2^31; received ${inspect(startTimeoutMs)}`);
  }
  if (!Array.isArray(apiServerArgs)) {
    throw new TypeError(`apiServerArgs must be an array of strings; received ${inspect(apiServerArgs)}`);
  }
  if (!Array.isArray(controllers)) {
    throw new TypeError(`controllers must be an array of strings; received ${inspect(controllers)}`);
  }
  if (process.platform === "win32") throw new Error("The control plane needs Linux or macOS; on Windows, use WSL");
  const programs = await findPrograms(controllers.length > 0 ? { ...options, garbageCollector: true } : options);
  const supervisor = await supervise(resolve(tmpdir(), "keelson-control-plane-"));
  const onAbort = (): void => void stop().catch(() => {});
  const ways: LaggingPort[] = [];
  const stop = (): Promise<void> => {
    signal?.removeEventListener("abort", onAbort);
    for (const way of ways.splice(0)) way.close();
    return supervisor.stop();
  };
  signal?.addEventListener("abort", onAbort);
  try {
    signal?.throwIfAborted();
    return { ...(await startServers(supervisor, programs, apiServerArgs, controllers, startTimeoutMs, ways)), stop };
  } catch (error) {
    await stop();
    signal?.throwIfAborted();
    throw error;
  }
}

async function startServers(
  supervisor: Supervisor,
  programs: Programs,
  apiServerArgs: readonly string[],
  controllers: readonly string[],
  timeoutMs: number,
  ways: LaggingPort[],
): Promise<Omit<ControlPlane, "stop">> {
  const { token, tls } = await createCredentials(supervisor.directory);
  const start = async (program: string, args: string[], probe: () => Promise<unknown>): Promise<Child> => {
    // ETCD_*, proxy and in-cluster variables would redirect the servers, so they inherit none.
    const child = supervisor.run(program, args, { PATH: process.env.PATH, TMPDIR: supervisor.directory });
    await untilReady(child, probe, timeoutMs);
    return child;
  };

  const startEtcdOn = (port: number): Promise<Child> =>
    start(programs.etcd, etcdFlags(port), () => call({ url: `https://127.0.0.1:${port}`, tls }, "/health"));
  let etcdServer: Child;
  const etcdPort = await onFreePort(async candidate => {
    etcdServer = await startEtcdOn(candidate);
    return candidate;
  });
  const etcd = { url: `https://127.0.0.1:${etcdPort}`, tls };

  const probeApiServer = async (port: number): Promise<void> => {
    const server = { url: `https://127.0.0.1:${port}`, token, tls };
    await call(server, "/readyz");
    // They are created in the background, and /readyz does not wait for them.
    for (const name of ["default", "kube-system"]) await call(server, `/api/v1/namespaces/${name}`);
  };
  const startApiServerOn = (port: number, etcdUrl = etcd.url): Promise<Child> =>
    start(programs.apiServer, [...apiServerFlags(port, etcdUrl), ...apiServerArgs], () => probeApiServer(port));
  let apiServer: Child;
  const port = await onFreePort(async candidate => {
    apiServer = await startApiServerOn(candidate);
    return candidate;
  });

  const kubeconfig = join(supervisor.directory, "kubeconfig");
  const access: Access = { url: `https://127.0.0.1:${port}`, token, kubeconfig, kubectl: programs.kubectl, tls };
  await writeKubeconfig(kubeconfig, access);

  let controllerManager: Child | undefined;
  const restartControllerManager = async (): Promise<void> => {
    if (!programs.controllerManager) return;
    await controllerManager?.kill();
    const flags = controllerManagerFlags(kubeconfig, controllers);
    controllerManager = await start(programs.controllerManager, flags, await plantOrphan(access));
  };
  await restartControllerManager();

  const down = async (): Promise<void> => void (await apiServer.kill());
  const up = async (): Promise<void> => {
    if (!apiServer.running) apiServer = await startApiServerOn(port);
  };
  const extras: { child: Child; start(): Promise<Child> }[] = [];
  const allDown = async (): Promise<void> =>
    void (await Promise.all([down(), ...extras.map(({ child }) => child.kill())]));
  const allUp = async (): Promise<void> =>
    void (await Promise.all([up(), ...extras.map(async extra => (extra.child = await extra.start()))]));
  const data = join(supervisor.directory, etcdData);
  const copyData = async (from: string, to: string): Promise<void> => {
    await etcdServer.kill();
    await rm(to, { recursive: true });
    await cp(from, to, { recursive: true });
    etcdServer = await startEtcdOn(etcdPort);
    if (apiServer.running) await untilReady(apiServer, () => probeApiServer(port), timeoutMs);
  };
  let previous = Promise.resolve();
  const inTurn = (...steps: (() => Promise<void>)[]): Promise<void> => {
    const done = previous.then(async () => {
      for (const step of steps) await step();
    });
    previous = done.catch(() => {});
    return done;
  };
  return {
    ...access,
    access,
    stopApiServer: () => inTurn(down),
    startApiServer: () => inTurn(up),
    restartApiServer: () => inTurn(down, up),
    async addApiServer() {
      const way = await openLaggingPort(etcdPort);
      ways.push(way);
      let url!: string;
      await inTurn(() =>
        onFreePort(async candidate => {
          const start = (): Promise<Child> => startApiServerOn(candidate, `https://127.0.0.1:${way.port}`);
          extras.push({ child: await start(), start });
          url = `https://127.0.0.1:${candidate}`;
        }),
      ).catch((error: unknown) => {
        // A stop may have come before the port was open.
        way.close();
        throw error;
      });
      return { url, lag: way.lag };
    },
    loseHistory: () => inTurn(allDown, () => compact(etcd), allUp),
    async snapshot() {
      let directory!: string;
      await inTurn(async () => copyData(data, (directory = await mkdtemp(`${data}-snapshot-`))));
      return { directory };
    },
    async restore(snapshot) {
      if (dirname(snapshot?.directory ?? "") !== supervisor.directory) {
        throw new TypeError(`restore needs a snapshot of this control plane; received ${inspect(snapshot)}`);
      }
      await inTurn(allDown, () => copyData(snapshot.directory, data), allUp, restartControllerManager);
    },
  };
}

/** Creates an object whose owner does not exist. The probe that it returns passes once that has been collected. */
async function plantOrphan(access: Access): Promise<() => Promise<void>> {
  // After a restore there may be webhooks, and those leave this namespace alone.
  const path = "/api/v1/namespaces/kube-system/configmaps";
  const name = "garbage-collector-probe";
  const ownerReferences = [{ apiVersion: "v1", kind: "ConfigMap", name: "absent", uid: "absent" }];
  await call(access, path, { metadata: { name, ownerReferences } });
  return async () => {
    const { items } = JSON.parse(await call(access, `${path}?fieldSelector=metadata.name=${name}`));
    if (items.length > 0) throw new Error("it has collected nothing yet");
  };
}

async function compact(etcd: Pick<Access, "url" | "tls">): Promise<void> {
  const advance = (): Promise<string> => call(etcd, "/v3/kv/put", { key: btoa("/keelson/history") });
  // A watch from the newest version starts at the next one, so that one has to be compacted away too.
  await advance();
  const { header } = JSON.parse(await advance());
  await call(etcd, "/v3/kv/compaction", { revision: header.revision, physical: true });
}
