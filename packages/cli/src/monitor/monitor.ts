import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { a, retry, type Client } from "@keelson/client";
import { profiles, readVariable } from "@keelson/compat";
import { labelSelector, Watcher } from "@keelson/watch";
import { connect, type ClusterOptions } from "../cluster.js";
import { messageOf, print, progress, toJson, warn } from "../output.js";
import { decisionIn, formatDecision } from "./decision.js";
import { runIn } from "./run.js";

export interface MonitorOptions extends ClusterOptions {
  json?: boolean;
  runs?: boolean;
}

/** Runs until it is interrupted or nobody reads it, following pods as they come and go. */
export async function monitor(id: string | undefined, options: MonitorOptions): Promise<void> {
  const { client, context } = await connect(options);
  process.stdout.on("error", () => process.exit());
  // A program that reads the JSON expects only decisions, unless it has asked for more.
  const sides = options.json && !options.runs ? ["admission"] : ["admission", "watcher"];
  const selections = profiles.flatMap(({ name, domain }) =>
    sides.map(side => {
      const app = `${name}-${id}${side === "watcher" ? "-watcher" : ""}`;
      const labels = { [`${domain}/controller`]: side, ...(id && { app }) };
      return { namespace: options.namespace, labelSelector: labelSelector(labels) };
    }),
  );
  // A watcher would retry a missing permission for ever; a list reports it.
  const found = await Promise.all(selections.map(each => client.list(a.Pod, { ...each, metadataOnly: true })));
  if (found.every(({ items }) => items.length === 0)) progress(`Waiting for a module's pods in the context ${context}`);

  const followed = new Map<string | undefined, AbortController>();
  for (const selection of selections) {
    new Watcher({ client, kind: a.Pod, ...selection }).start().subscribe(({ type, object: pod, initial }) => {
      const uid = pod.metadata?.uid;
      if (type === "DELETED") {
        followed.get(uid)?.abort();
        followed.delete(uid);
      } else if (pod.status?.phase === "Running" && !followed.has(uid)) {
        const gone = new AbortController();
        followed.set(uid, gone);
        void follow(client, pod, { skipPast: initial, signal: gone.signal }, text => {
          const name = pod.metadata?.name ?? "";
          const run = runIn(text, name, options.json);
          if (run && sides.includes("watcher")) print(run);
          const decision = decisionIn(text, name);
          if (decision) print(options.json ? toJson(decision) : formatDecision(decision));
        });
      }
    });
  }
}

/** Hands on each line once, however often the stream breaks or the container restarts. */
async function follow(
  client: Client,
  { metadata: { name, namespace, labels = {} } = {}, spec }: a.Pod,
  { skipPast, signal }: { skipPast: boolean; signal: AbortSignal },
  onLine: (text: string) => void,
): Promise<void> {
  const connection = client.connection();
  const path = `/api/v1/namespaces/${namespace}/pods/${name}/log`;
  /** The kubelet's timestamps have a fixed width, so they compare as text. */
  let last: string | undefined;
  let complaint: string | undefined;
  const isWatcher = profiles.some(({ domain }) => labels[`${domain}/controller`] === "watcher");
  progress(`Following ${namespace}/${name}${isWatcher ? ", whose runs show if it logs at debug" : ""}`);
  const container = isWatcher ? "watcher" : "server";
  const muffler = mufflerOf(spec?.containers.find(each => each.name === container)?.env);
  if (muffler && !isWatcher) warn(`${name} has ${muffler}, so its reviews will not show`);
  /** Resolves when a stream that brought new lines ends. One that brought none counts as a failure. */
  const read = async (): Promise<void> => {
    const seen = last ?? "";
    const start = last ? { sinceTime: last } : skipPast ? { tailLines: "10" } : {};
    const query = { container, follow: "true", timestamps: "true", ...start };
    try {
      const body = await connection.stream({ path, query, signal, headersTimeoutMs: 30_000, bodyTimeoutMs: 0 });
      for await (const line of createInterface({ input: Readable.from(body, { objectMode: false }) })) {
        const [time = ""] = line.split(" ", 1);
        if (time <= seen || !/^\d{4}-.*(Z|[+-]\d\d:\d\d)$/.test(time)) continue;
        [last, complaint] = [time, undefined];
        onLine(line.slice(time.length + 1));
      }
    } catch (error) {
      if (!signal.aborted && complaint !== messageOf(error))
        warn(`${name}: ${(complaint = messageOf(error))}; retrying`);
    }
    if ((last ?? "") === seen) throw new Error("The log has no new lines");
  };
  // It rejects only on abort.
  while (!signal.aborted) await retry(read, { firstMs: 250, maxMs: 5000, signal }).catch(() => undefined);
  await connection.close();
}

/** The variable that keeps reviews out of a pod's log, which must have them at info and as JSON. */
function mufflerOf(variables: { name: string; value?: string }[] = []): string | undefined {
  const env = Object.fromEntries(variables.map(({ name, value }) => [name, value]));
  const setTo = (variable: string, values: RegExp): string | undefined => {
    const found = readVariable(env, variable);
    return found && values.test(found.value) ? `${found.name}=${found.value}` : undefined;
  };
  return setTo("LOG_LEVEL", /^(warn|error|fatal|silent)$/i) ?? setTo("PEPR_PRETTY_LOGS", /^true$/);
}
