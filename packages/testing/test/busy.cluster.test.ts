import { expect } from "vitest";
import { a } from "@keelson/client";
import { Capability, K8s } from "@keelson/module";
import { runModule } from "@keelson/testing";
import { test } from "../../../tools/test-support/src/index.js";

test("a policy can read and store while the module's own writes, more than its client has connections, wait for it", async ({
  cluster,
  namespace,
  onTestFinished,
}) => {
  const rules = new Capability({ name: "rules" });
  rules
    .When(a.ConfigMap)
    .IsCreated()
    .Validate(async map => {
      await K8s(a.Namespace).Get(namespace);
      await rules.Store.setItemAndWait("last", map.Raw.metadata.name);
      return map.Approve();
    });
  const manifest = { keelson: { uuid: "busy", onError: "reject", webhookTimeout: 30 } };
  const module = await runModule({ cluster, only: [namespace], manifest, capabilities: [rules] });
  onTestFinished(module.stop);

  const names = Array.from({ length: 40 }, (_, index) => `map-${index}`);
  const created = await Promise.all(names.map(name => K8s(a.ConfigMap).Create({ metadata: { name, namespace } })));
  expect(created.map(({ metadata }) => metadata.name)).toEqual(names);
});
