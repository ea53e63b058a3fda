import { defineModule, describeModule, planOf, readConfig } from "@keelson/module";
import { offline } from "@keelson/testing";
import { expect, test } from "vitest";
import { a, Capability, sdk, Workloads } from "../src/index.js";
import { parseImage } from "../src/policies.js";

const manifest = { keelson: { uuid: "workloads", onError: "reject" } };
const metadata = { name: "web", namespace: "shop" };
const templateOf = (image: string) => ({ spec: { containers: [{ name: "app", image }] } });
const inSpec = template => ({ spec: { template } });
const make = (apiVersion, kind, body, more = {}) => ({ apiVersion, kind, ...body, metadata: { ...metadata, ...more } });
const deployment = (image, more = {}, replicas = 1) =>
  make("apps/v1", "Deployment", { spec: { replicas, template: templateOf(image) } }, more);
const Rollout = { group: "example.com", version: "v1", kind: "Rollout", plural: "rollouts" };

function declared(declare: (When: Capability["When"]) => unknown) {
  const capability = new Capability({ name: "rules" });
  declare(capability.When);
  return [capability];
}
const moduleOf = declare => offline({ manifest, capabilities: declared(declare) });
const noBad = request => (request.PodSpec.containers[0].image === "bad" ? request.Deny("bad") : request.Approve());

test.for([
  ["v1", "Pod", template => template],
  ["v1", "PodTemplate", template => ({ template })],
  ["v1", "ReplicationController", inSpec],
  ...["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"].map(kind => ["apps/v1", kind, inSpec]),
  ["batch/v1", "Job", inSpec],
  ["batch/v1", "CronJob", template => ({ spec: { jobTemplate: inSpec(template) } })],
  ["example.com/v1", "Rollout", template => ({ spec: { pods: template } })],
])("one rule edits and judges the pods of %s %s", async ([apiVersion, kind, around]) => {
  const { admit } = moduleOf(When =>
    When(Workloads.with(Rollout, "spec.pods"))
      .IsCreatedOrUpdated()
      .Mutate(async request => {
        request.Merge({ metadata: { annotations: { seen: "yes" } } });
        await Promise.resolve();
        request.PodMetadata.labels = { ...request.PodMetadata.labels, meshed: "yes" };
        request.PodSpec = { ...request.PodSpec, priorityClassName: "low" };
        for (const container of sdk.containers(request)) container.tty = true;
      })
      .Validate(noBad),
  );
  const { object, allowed } = await admit(make(apiVersion, kind, around(templateOf("good"))));
  expect(allowed).toBe(true);
  const spec = { priorityClassName: "low", containers: [{ image: "good", tty: true }] };
  expect(object).toMatchObject(around({ metadata: { labels: { meshed: "yes" } }, spec }));
  expect(object.metadata.annotations).toMatchObject({ seen: "yes" });
  expect(await admit(make(apiVersion, kind, around(templateOf("bad"))))).toMatchObject({
    allowed: false,
    message: "bad",
  });
});

test("reading a template changes nothing", async () => {
  const { admit } = moduleOf(When =>
    When(Workloads)
      .IsCreated()
      .Mutate(request => request.PodMetadata.labels),
  );
  const { object, handled } = await admit(deployment("good"));
  expect(object.spec).toStrictEqual(deployment("good").spec);
  expect(handled).toMatchObject([{ name: "rules/Workloads/mutate", outcome: "unchanged" }]);
});

test("an update that keeps the template is refused only for a fault that it brings", async () => {
  const { admit } = moduleOf(When => {
    When(Workloads).IsCreatedOrUpdated().WithLabel("tier", "prod").Validate(noBad);
    When(Workloads)
      .IsCreatedOrUpdated()
      .Validate(request => (request.HasLabel("team") ? request.Approve() : request.Deny("no team")));
  });
  const update = async (oldObject, object) => (await admit(object, { oldObject })).message ?? "allowed";
  const [team, prod] = [{ labels: { team: "a" } }, { labels: { team: "a", tier: "prod" } }];
  expect(await update(deployment("bad", prod, 3), deployment("bad", prod, 0))).toBe("allowed");
  expect(await update(deployment("good", {}, 3), deployment("good", {}, 0))).toBe("allowed");
  expect(await update(deployment("good", team), deployment("good"))).toBe("no team");
  expect(await update(deployment("bad", team), deployment("bad", prod))).toBe("bad");
  expect(await update(deployment("good"), deployment("better"))).toBe("no team");
});

test("edits to a template that an update keeps are dropped, and count as none", async () => {
  const { admit } = moduleOf(When =>
    When(Workloads)
      .IsUpdated()
      .Mutate(({ PodSpec, PodMetadata }) => {
        PodSpec.containers[0].tty = true;
        PodMetadata.labels = { meshed: "yes" };
      }),
  );
  const { object, handled } = await admit(deployment("old", {}, 0), { oldObject: deployment("old") });
  expect(object.spec).toStrictEqual(deployment("old", {}, 0).spec);
  expect(handled).toMatchObject([{ outcome: "unchanged" }]);
});

test("a mutation that hangs does not turn a scaling into a rollout", async () => {
  const capabilities = declared(When =>
    When(Workloads)
      .IsUpdated()
      .Mutate(({ PodSpec }) => new Promise(() => (PodSpec.containers[0].tty = true))),
  );
  const { admit } = offline({
    capabilities,
    manifest: { keelson: { uuid: "x", onError: "ignore", webhookTimeout: 1 } },
  });
  const { object, handled } = await admit(deployment("old", {}, 0), { oldObject: deployment("old") });
  expect(handled).toMatchObject([{ outcome: "timeout" }]);
  expect(object.spec).toStrictEqual(deployment("old", {}, 0).spec);
});

test.for(["Mutate", "Validate"])("a workload on which a %s throws can be scaled down, but not made", async action => {
  const read = request => (parseImage(request.PodSpec.containers[0].image), request.Approve?.());
  for (const handler of [read, async request => read(request)]) {
    const { admit } = moduleOf(When => {
      const chain = When(Workloads).IsCreatedOrUpdated();
      chain[action](handler);
    });
    const oldObject = deployment("No Image");
    expect(await admit(deployment("No Image", {}, 0), { oldObject })).toMatchObject({ allowed: true });
    expect((await admit(oldObject)).message).toContain("An image must be like");
    expect((await admit(deployment("Nor This"), { oldObject })).message).toContain("An image must be like");
  }
});

test("a throw that an update brings about denies it, although the template stays", async () => {
  const { admit } = moduleOf(When =>
    When(Workloads)
      .IsUpdated()
      .Validate(({ Raw, Approve }) => Approve([Raw.metadata.labels.team])),
  );
  const oldObject = deployment("good", { labels: { team: "a" } });
  expect((await admit(deployment("good"), { oldObject })).message).toContain("Action failed with error");
});

test("a joined kind with a wrong path says so, without trapping what exists", async () => {
  const rollout = make("example.com/v1", "Rollout", inSpec(templateOf("bad")));
  const judging = options =>
    moduleOf(When =>
      When(Workloads.with(Rollout, "spec.tempalte", options))
        .IsCreatedOrUpdated()
        .Validate(noBad),
    );
  expect((await judging({}).admit(rollout)).message).toContain("the Rollout has no pod template at spec.tempalte");
  expect(await judging({}).admit(rollout, { oldObject: rollout })).toMatchObject({ allowed: true });
  expect(await judging({ optional: true }).admit(rollout)).toMatchObject({ allowed: true, handled: [] });
});

test("a built-in kind without a template is judged as having no containers", async () => {
  const { admit } = moduleOf(When =>
    When(Workloads)
      .IsCreated()
      .Validate(request => request.Deny(`${request.PodSpec.containers.length}`)),
  );
  expect((await admit(make("apps/v1", "Deployment", {}))).message).toBe("0");
});

test.for([
  [
    When =>
      When(Workloads)
        .IsCreated()
        .Watch(() => {}),
    "cannot end in Watch",
  ],
  [When => When(Workloads).IsUpdated().SubResource("scale").Validate(noBad), "When(a.Pod)"],
  [When => When(Workloads).IsConnected().Validate(noBad), "When(a.Pod)"],
  [When => When([Workloads, a.Service]), "cannot be in a list"],
  [() => Workloads.with(Rollout, "/spec/template"), '"spec.template"'],
  [() => Workloads.with(a.Job, "spec.template"), "does not have yet"],
  [() => Workloads.with(Rollout, "spec.template", { imutable: true }), "immutable and optional"],
])("a chain that cannot work is refused: %#", ([declare, message]) => {
  expect(() => declared(declare)).toThrow(message);
});

test("a rule has one name and one finding, and the rules share one webhook entry", () => {
  const capabilities = declared(When => {
    When(Workloads).IsCreated().Validate(noBad);
    When(Workloads).IsCreatedOrUpdated().Validate(noBad);
  });
  const { description, findings, webhooks } = planOf(describeModule(defineModule(readConfig(manifest), capabilities)));
  expect([...new Set(description.bindings.map(({ name }) => name))]).toEqual([
    "rules/Workloads/validate",
    "rules/Workloads/validate#2",
  ]);
  expect(findings).toMatchObject([{ binding: "rules/Workloads/validate", fix: "use IsCreatedOrUpdated()" }]);
  expect(webhooks.validate).toHaveLength(1);
});

test("a kind joins the set as it was at the call", async () => {
  const kind = { ...Rollout };
  const first = Workloads.with(kind, "spec.template");
  const both = first.with(Object.assign(kind, { kind: "Canary", plural: "canaries" }), "spec.template");
  const { admit } = moduleOf(When => When(both).IsCreated().Validate(noBad));
  expect(await admit(make("example.com/v1", "Rollout", inSpec(templateOf("bad"))))).toMatchObject({ allowed: false });
});
