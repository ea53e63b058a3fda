// Scenarios in which the module needs nobody to act on it.
import type { Observations } from "../observations.js";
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

export async function state(stage: Stage): Promise<Observations> {
  return reports(await stage.start("state", { role: "watcher" }), "finished");
}
