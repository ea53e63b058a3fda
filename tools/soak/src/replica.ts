import { spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { fileURLToPath } from "node:url";
import type { Link } from "@keelson/control-plane";
import { paths } from "./cluster.js";
import type { Fact } from "./history.js";
import { send, type Answer } from "./http.js";
import { apiPath, factsFd, group, namespaces } from "./names.js";
import { Random } from "./random.js";
import type { Rig } from "./rig.js";
import { until } from "./wait.js";

export type Role = "admission" | "watcher";

const modulePath = fileURLToPath(new URL("module.js", import.meta.url));
/** As in a pod. */
const graceMs = 30_000;
/** What Node takes under a pod's default limit. On a large machine it would leave garbage lying for longer. */
const podHeap = "--max-old-space-size=256";
const terminatedCode = 143;
const startMs = 180_000;

const review = {
  apiVersion: "admission.k8s.io/v1",
  kind: "AdmissionReview",
  request: {
    uid: "probe",
    operation: "CREATE",
    kind: { group, version: "v1", kind: "Ticket" },
    resource: { group, version: "v1", resource: "tickets" },
    name: "probe",
    namespace: namespaces.home,
    userInfo: {},
    object: { metadata: { name: "probe", namespace: namespaces.home } },
  },
};

/** One place in a Deployment: a link, and the succession of processes that use it. */
export class Replica {
  /** The name of the current process. */
  process = "";
  /** Set while the process is ready and not being stopped. */
  servingPort: number | undefined;
  /** While set, the link refuses to list or watch notes, whatever else is injected and healed. */
  notesWithheld = false;
  /** While set, the next watch of notes gets 410, unless they are listed first. */
  notesExpired = false;
  #port: number | undefined;
  #starts = 0;
  #running: { child: ChildProcess; closed: Promise<unknown> } | undefined;

  constructor(
    readonly name: string,
    readonly role: Role,
    readonly link: Link,
    private readonly rig: Rig,
  ) {
    this.heal();
  }

  heal(): void {
    this.link.heal();
    this.link.respondWith(503, { match: ({ path }) => this.notesWithheld && path === paths.notes });
    this.link.respondWith(410, {
      match: ({ path, query, watch }) => {
        const expired = this.notesExpired && path === paths.notes && query.get("limit") !== "1";
        if (expired) this.notesExpired = false;
        return expired && watch;
      },
    });
  }

  /** Starts a process, with `older` of the module's earlier release, and probes it until it is ready. */
  async start({ older = false } = {}): Promise<void> {
    const { signal } = this.rig;
    signal.throwIfAborted();
    this.#spawn(older);
    const ready = async (): Promise<boolean> => {
      if (!this.#running) throw new Error(`${this.process} ended while it was starting`);
      return this.#port !== undefined && this.#probe();
    };
    if (!(await until(ready, { limitMs: startMs, signal }))) {
      throw new Error(`${this.process} is not ready after ${startMs / 1000} s: ${(await this.get("/readyz")).text}`);
    }
    this.servingPort = this.#port;
  }

  async stop(signal: "SIGTERM" | "SIGKILL"): Promise<void> {
    if (!this.#running) return;
    const { child, closed } = this.#running;
    this.servingPort = undefined;
    child.kill(signal);
    const timer = setTimeout(() => child.kill("SIGKILL"), graceMs);
    await closed;
    clearTimeout(timer);
    if (signal === "SIGTERM" && child.exitCode !== terminatedCode && !this.rig.signal.aborted) {
      this.rig.record("badStop", { process: this.process, status: String(child.signalCode ?? child.exitCode) });
    }
  }

  async get(path: "/healthz" | "/readyz" | "/metrics"): Promise<Answer> {
    const answer = await this.#send("GET", path);
    if (answer.status) this.rig.leaks.scan(path === "/metrics" ? "metrics" : "error", this.process, answer.text);
    return answer;
  }

  /** How far behind each watch says that it is, in seconds. Empty if there was no answer. */
  async staleness(): Promise<number[]> {
    const { text } = await this.get("/metrics");
    return [...text.matchAll(/^keelson_watch_staleness_seconds\{.*\} (\S+)$/gm)].map(([, value]) => Number(value));
  }

  /** Whether it answers, and says that none of its watches is behind. */
  async hasCaughtUp(): Promise<boolean> {
    const staleness = await this.staleness();
    return staleness.length > 0 && !staleness.some(seconds => seconds > 0);
  }

  /** Sends a review straight to the process: by default a small one. Its caller leaves after `patienceMs`. */
  validate(body: object = review, query = "", patienceMs?: number): Promise<Answer> {
    return this.#send("POST", `/validate/${apiPath}${query}`, body, patienceMs);
  }

  /** The most memory that the process has held. NaN if it has gone. */
  async peakMB(): Promise<number> {
    const status = await readFile(`/proc/${this.#running?.child.pid}/status`, "utf8").catch(() => "");
    return Math.round((Number(/^VmHWM:\s+(\d+)/m.exec(status)?.[1]) * 1024) / 1e6);
  }

  #send(method: string, path: string, body?: object, patienceMs?: number): Promise<Answer> {
    return send({ url: `https://127.0.0.1:${this.#port}`, tls: this.rig.plane.tls }, method, path, body, patienceMs);
  }

  async #probe(): Promise<boolean> {
    const ready = (await this.get("/readyz")).status === 200;
    if (this.role === "watcher") return ready;
    const { status, text } = await this.validate();
    if (status === 0) return false;
    const verdict = status !== 200 ? "none" : text.includes('"allowed":true') ? "whole" : "partial";
    this.rig.record("probe", { process: this.process, ready, verdict });
    return ready;
  }

  #spawn(older: boolean): void {
    const { history, record, leaks, log, tlsFiles, seed, sharding } = this.rig;
    const name = (this.process = `${this.name}.${++this.#starts}`);
    this.#port = undefined;
    this.link.clearRequests();
    const child = spawn(process.execPath, [podHeap, modulePath], {
      stdio: ["pipe", "pipe", "pipe", "pipe"],
      // Out of the terminal's reach, so that Ctrl-C is not taken for a crash.
      detached: true,
      env: {
        SOAK_PROCESS: name,
        SOAK_OLDER: String(older),
        SOAK_SHARDING: String(sharding === "mixed" ? new Random(seed, name).oneIn(2) : sharding === "on"),
        KUBECONFIG: this.link.kubeconfig,
        KEELSON_NAMESPACE: namespaces.home,
        KEELSON_WATCH_MODE: String(this.role === "watcher"),
        KEELSON_LISTEN_HOST: "127.0.0.1",
        KEELSON_LISTEN_PORT: "0",
        KEELSON_SHUTDOWN_DELAY_MS: "500",
        KEELSON_API_PATH: apiPath,
        LOG_LEVEL: "debug",
        SSL_CERT_PATH: tlsFiles.cert,
        SSL_KEY_PATH: tlsFiles.key,
      },
    });
    const closed = once(child, "close").then(([code, signal]) => {
      this.#running = this.servingPort = undefined;
      if (!child.killed) record("crash", { process: name, status: String(signal ?? code) });
    });
    this.#running = { child, closed };

    const lines = (fd: number, read: (line: string) => void): void =>
      void createInterface({ input: child.stdio[fd] as Readable }).on("line", read);
    lines(factsFd, line => history.push(JSON.parse(line) as Fact));
    for (const fd of [1, 2]) {
      lines(fd, line => {
        leaks.scan("log", name, line);
        log(`${name} ${line}`);
        if (line.includes('"msg":"Listening"')) this.#port = (JSON.parse(line) as { port: number }).port;
      });
    }
  }
}
