import { a } from "@keelson/client";
import { Capability, K8s } from "@keelson/module";
import { runModule } from "@keelson/testing";
import { test, until } from "../../../tools/test-support/src/index.js";

test("an object that gets its finalizer during a DELETE, and goes anyway, is cleaned up before its namesake's run", async ({
  cluster,
  link,
  namespace,
  onTestFinished,
  api,
  expect,
}) => {
  const calls = [];
  let isDeleting = false;
  const maps = new Capability({ name: "maps", namespaces: [namespace] });
  const isWritten = async () => (await api("GET", `${path}/a`)).data.written;
  maps
    .When(a.ConfigMap)
    .IsDeleted()
    .Validate(async request => {
      isDeleting = true;
      await until(isWritten);
      return request.Approve();
    });
  maps
    .When(a.ConfigMap)
    .IsCreated()
    .WithLabel("on")
    .Reconcile(async ({ data: { age } }) => {
      calls.push(`reconcile ${age}`);
      if (age !== "old") return;
      // The run is still waiting for this reply when the object goes, and when its namesake comes.
      link.delay(Infinity, { match: ({ method }) => method === "PATCH" });
      await K8s(a.ConfigMap, { name: "a", namespace }).Patch([{ op: "add", path: "/data/written", value: "yes" }]);
    })
    .Finalize(({ data }) => void calls.push(`clean up ${data.age}`));
  const view = maps.View(a.ConfigMap, { namespace });
  const manifest = { keelson: { uuid: "test", onError: "reject", webhookTimeout: 30 } };
  const module = await runModule({
    cluster,
    kubeconfig: link.kubeconfig,
    only: [namespace],
    capabilities: [maps],
    manifest,
    logLevel: "silent",
  });
  onTestFinished(module.stop);

  const path = `/api/v1/namespaces/${namespace}/configmaps`;
  const labels = { on: "" };
  await api("POST", path, { metadata: { name: "a" }, data: { age: "old" } });
  const deletion = api("DELETE", `${path}/a`);
  await until(() => isDeleting);
  await api("PATCH", `${path}/a`, { metadata: { labels } });
  await deletion;
  await api("POST", path, { metadata: { name: "a", labels }, data: { age: "new" } });
  await until(() => view.get("a")?.data.age === "new");
  link.heal();
  await expect.poll(() => calls).toEqual(["reconcile old", "clean up old", "reconcile new"]);
  // While the link is still open.
  await module.stop();
});
