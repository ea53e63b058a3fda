import { spawn } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { expect } from "vitest";
import { test, uniqueName } from "../../../tools/test-support/src/index.js";

const main = fileURLToPath(new URL("../dist/main.js", import.meta.url));
const share = value => ({ "example.keelson.dev/share": value });

test("copies follow their originals through edits, an outage and a restart", async ({
  api,
  link,
  namespace,
  onTestFinished,
}) => {
  const maps = name => `/api/v1/namespaces/${name}/configmaps`;
  const dataIn = async name =>
    Object.fromEntries((await api("GET", maps(name))).items.map(map => [map.metadata.name, map.data]));
  const create = (where, name, v, labels) => api("POST", maps(where), { metadata: { name, labels }, data: { v } });
  const run = () => {
    const env = { ...process.env, KUBECONFIG: link.kubeconfig };
    const child = spawn(process.execPath, [main, namespace], { env, stdio: ["ignore", "pipe", "inherit"] });
    const running = { child, output: "" };
    child.stdout.on("data", text => (running.output += text));
    onTestFinished(() => void child.kill("SIGKILL"));
    return running;
  };
  const [team, other] = [uniqueName("team"), uniqueName("other")];
  for (const name of [team, other])
    await api("POST", "/api/v1/namespaces", { metadata: { name, labels: share("true") } });
  for (const name of ["settings", "old"]) await create(namespace, name, "1", share("true"));
  await create(namespace, "private", "1");
  await create(other, "settings", "theirs");

  const first = run();
  await expect.poll(() => dataIn(team)).toEqual({ settings: { v: "1" }, old: { v: "1" } });
  await expect.poll(() => first.output).toContain(`${other}/settings is not a copy`);

  await api("PATCH", `${maps(team)}/settings`, { data: { v: "tampered", extra: "key" } });
  await api("DELETE", `${maps(team)}/old`);
  await expect.poll(() => dataIn(team)).toEqual({ settings: { v: "1" }, old: { v: "1" } });

  link.cut({ newConnections: true });
  await api("PATCH", `${maps(namespace)}/settings`, { data: { v: "2" } });
  link.heal();
  link.respondWith(500, { match: request => request.method === "PUT", times: 2 });
  await expect.poll(() => dataIn(team)).toEqual({ settings: { v: "2" }, old: { v: "1" } });

  first.child.kill("SIGTERM");
  expect(await once(first.child, "exit")).toEqual([0, null]);
  await api("DELETE", `${maps(namespace)}/old`);
  run();
  await expect.poll(() => dataIn(team)).toEqual({ settings: { v: "2" } });

  await api("PATCH", `/api/v1/namespaces/${team}`, { metadata: { labels: share(null) } });
  await expect.poll(() => dataIn(team)).toEqual({});
  await expect.poll(() => dataIn(other)).toEqual({ settings: { v: "theirs" } });
});
