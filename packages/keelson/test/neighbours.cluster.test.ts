// What one rule does, or asks for, must not change what another does.
import { runModule } from "@keelson/testing";
import { describe } from "vitest";
import { test } from "../../../tools/test-support/src/index.js";
import { a, Capability, GenericKind, Workloads } from "../src/index.js";
import { podSecurity } from "../src/policies.js";

async function run({ cluster, namespace, onTestFinished }, ...capabilities: Capability[]) {
  const manifest = { keelson: { uuid: "test", onError: "reject", webhookTimeout: 30 } };
  const module = await runModule({ cluster, manifest, capabilities, only: [namespace], logLevel: "silent" });
  onTestFinished(module.stop);
}

const pod = (name: string) => ({ metadata: { name }, spec: { containers: [{ name: "app", image: "app" }] } });

describe.concurrent("a rule", () => {
  test("that adds a constant adds it as written, whatever later mutations did to it in other requests", async ({
    cluster,
    namespace,
    onTestFinished,
    api,
    expect,
  }) => {
    const sidecar = { name: "proxy", image: "proxy" };
    const labels = { meshed: "yes" };
    const rules = new Capability({ name: "rules" });
    const workloads = () => rules.When(Workloads).IsCreated();
    workloads().Mutate(({ PodSpec, PodMetadata }) => {
      PodSpec.containers.push(sidecar);
      PodMetadata.labels = labels;
    });
    workloads()
      .WithName("first")
      .Mutate(request => {
        request.SetLabel("admin", "yes");
        for (const container of request.PodSpec.containers) container.image = `mirror/${container.image}`;
      });
    await run({ cluster, namespace, onTestFinished }, rules, podSecurity({ level: "restricted", defaults: true }));

    const create = async (name: string) => {
      const { metadata, spec } = await api("POST", `/api/v1/namespaces/${namespace}/pods?dryRun=All`, pod(name));
      return [metadata.labels, spec.containers[1].image];
    };
    expect(await create("first")).toEqual([{ meshed: "yes", admin: "yes" }, "mirror/proxy"]);
    expect(await create("second")).toEqual([{ meshed: "yes" }, "proxy"]);
    expect(sidecar).toEqual({ name: "proxy", image: "proxy" });
  });

  test("whose plural names a subresource still gets it once another rule has SubResource", async ({
    cluster,
    namespace,
    onTestFinished,
    api,
    expect,
  }) => {
    const rules = new Capability({ name: "rules" });
    rules
      .When(GenericKind, { group: "", version: "v1", kind: "Pod", plural: "pods/status" })
      .IsUpdated()
      .Validate(request => request.Deny("status is frozen"));
    rules
      .When(a.Pod)
      .IsUpdated()
      .SubResource("status")
      .WithName("other")
      .Validate(request => request.Approve());
    await run({ cluster, namespace, onTestFinished }, rules);

    const pods = `/api/v1/namespaces/${namespace}/pods`;
    await api("POST", pods, pod("web"));
    await expect(api("PATCH", `${pods}/web/status`, { status: { message: "x" } })).rejects.toThrow("status is frozen");
  });
});
