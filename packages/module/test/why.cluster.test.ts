import { once } from "node:events";
import { get } from "node:https";
import { json } from "node:stream/consumers";
import { a } from "@keelson/client";
import { digestOf } from "@keelson/module";
import { vi } from "vitest";
import { test } from "../../../tools/test-support/src/index.js";
import { capability, define, run } from "./support.js";

test("why says that a rule skips what lacks its label, or is where no webhook is called", async ({
  cluster,
  namespace,
  api,
  onTestFinished,
  expect,
}) => {
  const rules = capability();
  rules
    .When(a.ConfigMap)
    .IsUpdated()
    .WithOldOrNewLabel("kept")
    .Validate(map => map.Approve());
  const { runtime } = await run({ cluster, namespace, onTestFinished }, define(rules), { role: "admission" });
  const port = await runtime.server({ tls: cluster.tls, path: "p" }).listen(0, "127.0.0.1");
  const maps = `/api/v1/namespaces/${namespace}/configmaps`;
  await api("POST", maps, { metadata: { name: "keelson-demo-why" }, data: { digest: "" } });

  async function skipped(home: string, labels: object) {
    const about = { group: "", kind: "ConfigMap", plural: "configmaps", namespace: home, name: "web" };
    const question = Buffer.from(JSON.stringify({ ...about, metadata: { labels } })).toString("base64url");
    await api("PATCH", `${maps}/keelson-demo-why`, { data: { digest: digestOf(question) } });
    const headers = { "keelson-question": question };
    const [reply] = await once(get({ host: "127.0.0.1", port, path: "/why", ca: cluster.tls.ca, headers }), "response");
    return (await json(reply)).bindings[0].skipped;
  }
  expect(await skipped("shop", { kept: "yes" })).toBeUndefined();
  expect.soft(await skipped("shop", {})).toBe("it has no label kept");
  for (const home of ["kube-system", namespace]) {
    expect.soft(await skipped(home, { kept: "yes" })).toBe(`namespace "${home}" is exempt`);
  }

  // The API server dates the ticket, so the replica's clock must not matter.
  vi.setSystemTime(Date.now() + 3_600_000);
  onTestFinished(() => void vi.useRealTimers());
  expect(await skipped("shop", {})).toBe("it has no label kept");
});
