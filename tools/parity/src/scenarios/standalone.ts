// Scenarios in which the module needs nobody to act on it.
import { createLink } from "@keelson/control-plane";
import { type Observations, reported } from "../observations.js";
import { reports, type Stage } from "../stage.js";

export async function library(stage: Stage): Promise<Observations> {
  const program = await stage.start("library");
  const observations = await reports(program, "finished");
  const [line = "{}"] = /^.*"sample":true.*$/m.exec(program.output()) ?? [];
  const { time, pid, ...rest } = JSON.parse(line) as Observations;
  return { ...observations, "log line": { ...rest, time: typeof time, pid: typeof pid } };
}

export async function client(stage: Stage): Promise<Observations> {
  await stage.namespaces("client");
  // The API server fetches logs from the pod's node.
  const Port = await stage.serve((request, response) => response.end(`from ${request.url}\n\nsecond line\n`));
  await stage.api("POST", "/api/v1/nodes", {
    metadata: { name: "node" },
    status: {
      addresses: [{ type: "InternalIP", address: "127.0.0.1" }],
      daemonEndpoints: { kubeletEndpoint: { Port } },
    },
  });
  return reports(await stage.start("client"), "finished");
}

/** Each watcher of the module has a namespace to itself, and the link spoils its requests as that name says. */
export async function fluentWatch(stage: Stage): Promise<Observations> {
  const link = await createLink(stage.cluster);
  stage.defer(() => link.close());
  const from =
    (namespace: string, step: "list" | "watch") =>
    ({ method, path, watch }: { method: string; path: string; watch: boolean }): boolean =>
      method === "GET" && path.includes(`/namespaces/${namespace}/`) && watch === (step === "watch");
  const expired = { type: "ERROR", object: { apiVersion: "v1", kind: "Status", code: 410, reason: "Expired" } };
  link.respondWith(403, { match: from("list-refused", "list"), times: 1 });
  link.respondWith(403, { match: from("watch-refused", "watch"), times: 1 });
  link.respondWith(403, { match: from("always-refused", "watch") });
  link.dropReply({ match: from("reset", "watch") });
  link.respondWith(200, { match: from("expired", "watch"), times: 1, body: `${JSON.stringify(expired)}\n` });
  link.respondWith(200, { match: from("garbled", "watch"), times: 1, body: "no JSON\n" });
  return reports(await stage.start("fluent-watch", { env: { KUBECONFIG: link.kubeconfig } }), "finished");
}

export async function queues(stage: Stage): Promise<Observations> {
  await stage.namespaces("east", "west");
  let output = "";
  for (const PEPR_RECONCILE_STRATEGY of [undefined, "kindNsName", "kindNs", "kind", "global"]) {
    const module = await stage.start("queues", { role: "watcher", env: { PEPR_RECONCILE_STRATEGY } });
    await reports(module, "finished");
    output += module.output();
    await stage.clear();
  }
  return reported(output);
}

export async function state(stage: Stage): Promise<Observations> {
  return reports(await stage.start("state", { role: "watcher" }), "finished");
}
