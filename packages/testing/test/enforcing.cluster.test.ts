import { describe } from "vitest";
import { a, GenericKind } from "@keelson/client";
import { Capability, defineModule, describeModule, K8s, readConfig } from "@keelson/module";
import { offline, registerWebhooks, runModule, unregisterWebhooks } from "@keelson/testing";
import { apiFor, defineKind, serviceAccount, test, uniqueName } from "../../../tools/test-support/src/index.js";

const manifestOf = block => ({ keelson: { uuid: "test", onError: "reject", webhookTimeout: 30, ...block } });
const deny = message => request => request.Deny(message);
const approve = request => request.Approve();

function declared(declare, options = {}) {
  const rules = new Capability({ name: "rules", ...options });
  declare(rules.When);
  return rules;
}

async function run(
  { cluster, namespace, onTestFinished },
  declare,
  { block, only = [namespace], home, kubeconfig, ...options } = {},
) {
  const capabilities = [declared(declare, options)];
  const module = await runModule({
    cluster,
    kubeconfig,
    only,
    namespace: home,
    capabilities,
    manifest: manifestOf(block),
    logLevel: "silent",
  });
  onTestFinished(module.stop);
  return module;
}

/** Registers a module's webhooks, at a port where nothing listens. */
async function down(context, declare, { block, only = [context.namespace] } = {}) {
  const { client } = await run(context, () => {});
  const description = describeModule(defineModule(readConfig(manifestOf(block)), [declared(declare)]));
  const name = uniqueName("down");
  const where = { url: "https://127.0.0.1:1", path: "x", ca: context.cluster.tls.ca };
  context.onTestFinished(() => unregisterWebhooks(client, name));
  await registerWebhooks(client, description, { name, namespace: "default", only, ...where });
}

const verdict = promise =>
  promise.then(
    () => "allowed",
    ({ message }) =>
      /failed calling webhook.*connection refused/.test(message)
        ? "blocked"
        : message.replace(/.*denied the request: /s, ""),
  );
const pod = (name, metadata = {}) => ({
  metadata: { name, ...metadata },
  spec: { containers: [{ name: "app", image: "x", resources: { requests: { cpu: "1" } } }] },
});

/** A custom kind that is served as v1, v2 and v3. */
function versioned(scope = "Namespaced") {
  const group = `${uniqueName("v")}.example.com`;
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  const versions = ["v1", "v2", "v3"].map(name => ({ name, served: true, storage: name === "v1", schema }));
  const crd = {
    metadata: { name: `things.${group}` },
    spec: { group, scope, names: { kind: "Thing", plural: "things" }, versions },
  };
  const create = (api, version, namespace) =>
    api("POST", `/apis/${group}/${version}${namespace ? `/namespaces/${namespace}` : ""}/things?dryRun=All`, {
      ...{ apiVersion: `${group}/${version}`, kind: "Thing", metadata: { name: "x" } },
    });
  return { crds: [crd], create, as: version => [GenericKind, { group, version, kind: "Thing" }] };
}

describe.concurrent("no way around a rule:", () => {
  test("another version, or another group, of a built-in kind", async ({
    cluster,
    namespace,
    onTestFinished,
    api,
    expect,
  }) => {
    await run({ cluster, namespace, onTestFinished }, When => {
      When(a.HorizontalPodAutoscaler)
        .IsCreated()
        .Validate(({ Raw }) => ({ allowed: Raw.spec.maxReplicas <= 10, statusMessage: `${Raw.apiVersion}: too many` }));
      When(GenericKind, { group: "autoscaling", version: "v1", kind: "HorizontalPodAutoscaler" })
        .IsCreated()
        .Validate(({ Raw }) => ({ allowed: Raw.spec.maxReplicas !== 7, statusMessage: `${Raw.apiVersion}: unlucky` }));
      When(a.CoreEvent).IsCreated().Validate(approve);
      When(a.Event)
        .IsCreated()
        .WithLabel("x")
        .Validate(event => event.Deny(event.Raw.apiVersion));
    });
    const scaler = (version, maxReplicas) =>
      verdict(
        api("POST", `/apis/autoscaling/${version}/namespaces/${namespace}/horizontalpodautoscalers?dryRun=All`, {
          metadata: { name: "x" },
          spec: { maxReplicas, scaleTargetRef: { apiVersion: "apps/v1", kind: "Deployment", name: "x" } },
        }),
      );
    for (const version of ["v1", "v2"]) {
      const verdicts = await Promise.all([500, 7, 3].map(most => scaler(version, most)));
      expect(verdicts).toEqual(["autoscaling/v2: too many", "autoscaling/v1: unlucky", "allowed"]);
    }
    const event = { metadata: { name: "x", labels: { x: "" } }, involvedObject: { namespace } };
    expect(await verdict(api("POST", `/api/v1/namespaces/${namespace}/events`, event))).toBe("events.k8s.io/v1");
  });

  test("another version of a custom kind, where each rule runs once and in order", async ({
    cluster,
    namespace,
    onTestFinished,
    api,
    expect,
  }) => {
    const { crds, create, as } = versioned();
    const judged = [];
    const declare = When => {
      for (const version of ["v2", "v1", undefined]) {
        const note = ({ Raw }) => `${version ?? "any"} saw ${Raw.apiVersion.slice(-2)}`;
        When(...as(version))
          .IsCreated()
          .Mutate(thing => void (thing.Raw.trail ??= []).push(note(thing)))
          .Validate(thing => (judged.push(note(thing)), thing.Approve()));
      }
    };
    await run({ cluster, namespace, onTestFinished }, declare, { crds });
    for (const version of ["v1", "v3"]) {
      const expected = ["v2 saw v2", "v1 saw v1", `any saw ${version}`];
      expect((await create(api, version, namespace)).trail).toEqual(expected);
      expect(judged.splice(0).sort()).toEqual(expected.sort());
    }
  });

  test("a subresource that changes a spec or a label", async ({ cluster, namespace, onTestFinished, api, expect }) => {
    const seen = [];
    await run({ cluster, namespace, onTestFinished }, When =>
      When([a.Pod, a.Service, a.Namespace])
        .IsCreatedOrUpdated()
        .Validate(({ Raw, Request }) => {
          seen.push(Request.subResource);
          if (Raw.metadata.labels?.admin) return { allowed: false, statusMessage: "no admins" };
          return { allowed: !(Raw.spec.containers?.[0].resources.requests.cpu > 2), statusMessage: "too much CPU" };
        }),
    );
    const core = `/api/v1/namespaces/${namespace}`;
    await api("POST", `${core}/pods`, pod("web"));
    await api("POST", `${core}/services`, { metadata: { name: "web" }, spec: { clusterIP: "None" } });
    await api("PATCH", `${core}/pods/web/status`, { status: { message: "not for the rule" } });
    expect(seen).toEqual([undefined, undefined]);

    const resize = cpu => [{ op: "replace", path: "/spec/containers/0/resources/requests/cpu", value: cpu }];
    expect(await verdict(api("PATCH", `${core}/pods/web/resize`, resize("64")))).toBe("too much CPU");
    expect(await verdict(api("PATCH", `${core}/pods/web/resize`, resize("2")))).toBe("allowed");
    const labels = { admin: "yes" };
    for (const path of ["pods/web/status", "services/web/status", "status"]) {
      expect(await verdict(api("PATCH", `${core}/${path}`, { metadata: { labels } })), path).toBe("no admins");
    }
    const live = await api("GET", core);
    expect(await verdict(api("PUT", `${core}/finalize`, { ...live, metadata: { ...live.metadata, labels } }))).toBe(
      "no admins",
    );
  });

  test("what the server discards, in an update through a subresource", async ({
    cluster,
    namespace,
    onTestFinished,
    api,
    expect,
  }) => {
    const cap = ({ Raw: { spec } }) => {
      const { requests } = spec.containers[0].resources;
      if (requests.cpu > 2) requests.cpu = "2";
      for (const each of spec.ephemeralContainers ?? []) each.securityContext = { privileged: false };
    };
    await run({ cluster, namespace, onTestFinished }, When => {
      When(a.Pod).IsUpdated().WithName("one").WithLabel("capped").Mutate(cap);
      When(a.Pod).IsUpdated().WithName("two").WithoutLabel("exempt").Mutate(cap);
      When(a.Pod)
        .IsUpdated()
        .WithName("three")
        .Mutate(it => it.HasLabel("exempt") || cap(it.SetLabel("seen", "")));
      const isTrusted = ({ spec, status }) =>
        spec.serviceAccountName === "trusted" || spec.containers[0].image === "trusted" || status.message === "trusted";
      When(a.Pod)
        .IsUpdated()
        .WithName("four")
        .Mutate(it => isTrusted(it.Raw) || cap(it));
    });
    const pods = `/api/v1/namespaces/${namespace}/pods`;
    const resize = { op: "replace", path: "/spec/containers/0/resources/requests/cpu", value: "64" };
    const value = [{ name: "debug", image: "x", securityContext: { privileged: true } }];
    for (const [name, labels, claimed] of [
      ["one", { capped: "" }, {}],
      ["two", {}, { exempt: "" }],
      ["three", {}, { exempt: "" }],
      ["four", {}, {}],
    ]) {
      await api("POST", pods, { ...pod(name), metadata: { name, labels } });
      const relabel = { op: "add", path: "/metadata/labels", value: claimed };
      const trusted = ["/spec/serviceAccountName", "/spec/containers/0/image", "/status/message"];
      const claims = [relabel, ...trusted.map(path => ({ op: "add", path, value: "trusted" }))];
      await api("PATCH", `${pods}/${name}/resize`, [resize, ...claims]);
      await api("PATCH", `${pods}/${name}/ephemeralcontainers`, [
        { op: "add", path: "/spec/ephemeralContainers", value },
        ...claims,
      ]);
      const { metadata, spec } = await api("GET", `${pods}/${name}`);
      expect(metadata.labels ?? {}).toEqual(labels);
      expect(spec).toMatchObject({
        containers: [{ resources: { requests: { cpu: "2" } } }],
        ephemeralContainers: [{ securityContext: { privileged: false } }],
      });
    }
  });

  test("a deletionTimestamp that a write makes up, or leaves out", async ({
    cluster,
    namespace,
    onTestFinished,
    api,
    expect,
  }) => {
    await run({ cluster, namespace, onTestFinished }, When => {
      When(a.ConfigMap)
        .IsCreated()
        .Mutate(map => void (map.Raw.metadata.deletionTimestamp || map.SetLabel("live", "")));
      When(a.ConfigMap)
        .IsUpdated()
        .WithDeletionTimestamp()
        .Mutate(map => void map.SetLabel("going", ""));
    });
    const path = `/api/v1/namespaces/${namespace}/configmaps/a`;
    const metadata = { name: "a", finalizers: ["example.com/held"] };
    const claimed = {
      apiVersion: "v1",
      kind: "ConfigMap",
      metadata: { ...metadata, deletionTimestamp: "2020-01-01T00:00:00Z" },
    };
    const made = await api("PATCH", `${path}?fieldManager=x`, claimed, "application/apply-patch+yaml");
    expect(made.metadata.labels).toEqual({ live: "" });
    await api("DELETE", path);
    expect((await api("PUT", path, { metadata, data: { a: "b" } })).metadata.labels).toEqual({ going: "" });
  });

  test("a status write that changes the owners, also beside a rule on status", async ({
    cluster,
    namespace,
    onTestFinished,
    api,
    expect,
  }) => {
    await run({ cluster, namespace, onTestFinished }, When => {
      When(a.Service).IsUpdated().SubResource("status").Validate(approve, { mode: "audit" });
      When(a.Service).IsUpdated().Validate(deny("frozen"));
    });
    const services = `/api/v1/namespaces/${namespace}/services`;
    const ownerReferences = [{ apiVersion: "v1", kind: "Pod", name: "x", uid: "1" }];
    await api("POST", services, { metadata: { name: "web" }, spec: { clusterIP: "None" } });
    const write = metadata => verdict(api("PATCH", `${services}/web/status`, { metadata }));
    expect(await write({ ownerReferences })).toBe("frozen");
    expect(await write({ annotations: { note: "a controller's" } })).toBe("allowed");
  });

  test("a port or a scheme beside the name, in a request for proxy", async ({
    cluster,
    namespace,
    onTestFinished,
    api,
    expect,
  }) => {
    await run({ cluster, namespace, onTestFinished }, When => {
      When(a.Service).IsConnected().WithName("web").Validate(deny("by name"));
      When(a.Pod).IsConnected().SubResource("proxy").WithNameRegex(/^web$/).Validate(deny("by pattern"));
    });
    const proxy = path => verdict(api("GET", `/api/v1/namespaces/${namespace}/${path}/proxy/`));
    for (const name of ["web", "web:", "web:80", "https:web:", "https:web:admin"]) {
      expect([await proxy(`services/${name}`), await proxy(`pods/${name}`)], name).toEqual(["by name", "by pattern"]);
    }
    expect(await proxy("services/db:web")).toContain("not found");
  });

  test("a custom kind whose plural is namespaces", async ({ cluster, namespace, onTestFinished, api, expect }) => {
    const bus = await defineKind(cluster, { kind: "Namespace" });
    const { apiVersion, kind } = bus;
    const declare = When => When(GenericKind, bus).IsCreated().InNamespace(namespace).Validate(deny("not here"));
    await run({ cluster, namespace, onTestFinished }, declare, { only: null, home: uniqueName("own") });
    const body = { apiVersion, kind, metadata: { name: "x" } };
    const create = where => verdict(api("POST", `/apis/${apiVersion}/namespaces/${where}/namespaces?dryRun=All`, body));
    expect([await create(namespace), await create("default")]).toEqual(["not here", "allowed"]);

    const anywhere = When => When(GenericKind, bus).IsCreated().Validate(deny("confined"));
    await run({ cluster, namespace, onTestFinished }, anywhere, { only: ["default"] });
    expect([await create("default"), await create("kube-public")]).toEqual(["confined", "allowed"]);
  });

  test("the filters of another rule, where a plural is a wildcard or names a subresource", async ({
    cluster,
    namespace,
    onTestFinished,
    api,
    expect,
  }) => {
    const core = (kind, plural) => [GenericKind, { group: "", version: "v1", kind, plural }];
    await run({ cluster, namespace, onTestFinished }, When => {
      When(...core("Secret", "*"))
        .IsCreated()
        .WithLabel("x")
        .Validate(deny("secret"));
      When(a.ConfigMap).IsCreated().Validate(deny("map"));
      When(a.Pod).IsUpdated().WithLabel("x").Validate(approve);
      When(...core("Pod", "pods/status"))
        .IsUpdated()
        .Validate(deny("status"));
    });
    const at = `/api/v1/namespaces/${namespace}`;
    expect(await verdict(api("POST", `${at}/configmaps`, { metadata: { name: "x" } }))).toBe("map");
    expect(await verdict(api("POST", `${at}/secrets`, { metadata: { name: "x", labels: { x: "" } } }))).toBe("secret");
    await api("POST", `${at}/pods`, pod("web"));
    expect(await verdict(api("PATCH", `${at}/pods/web/status`, { status: { message: "x" } }))).toBe("status");
  });

  test("another rule that names what cannot exist, or the removal of a label", async ({
    cluster,
    namespace,
    onTestFinished,
    api,
    expect,
  }) => {
    await run({ cluster, namespace, onTestFinished }, When => {
      const maps = () => When(a.ConfigMap).IsCreatedOrUpdated();
      maps()
        .InNamespace("team-*")
        .Validate(deny("wildcard"))
        .Watch(() => {});
      maps().InNamespaceWithLabel("a=b").Validate(deny("selector"));
      maps()
        .WithLabel("not a key")
        .Validate(deny("key"))
        .Watch(() => {});
      maps().InNamespace("Prod", namespace).WithName("bad").Validate(deny("bad name"));
      When(a.ConfigMap).IsUpdated().InNamespace(namespace).WithLabel("loose").Validate(deny("loose"));
      When(a.ConfigMap).IsUpdated().InNamespace(namespace).WithOldOrNewLabel("firm").Validate(deny("firm"));
    });
    const maps = `/api/v1/namespaces/${namespace}/configmaps`;
    expect(await verdict(api("POST", maps, { metadata: { name: "bad" } }))).toBe("bad name");
    for (const [name, expected] of [
      ["loose", "allowed"],
      ["firm", "firm"],
    ]) {
      await api("POST", maps, { metadata: { name, labels: { [name]: "" } } });
      expect(await verdict(api("PATCH", `${maps}/${name}`, { metadata: { labels: null } }))).toBe(expected);
    }
  });

  test("a namespace that was labelled a moment ago", async ({
    cluster,
    namespace,
    link,
    onTestFinished,
    api,
    expect,
  }) => {
    const declare = When => {
      When([a.ConfigMap, a.Secret]).IsCreated().Validate(approve);
      When(a.ConfigMap).IsCreated().InNamespaceWithLabel("tier", "prod").Validate(deny("prod"));
      When(a.Secret).IsCreated().InNamespaceWithLabel("tier", "prod").Validate(deny("prod"), { mode: "audit" });
    };
    await run({ cluster, namespace, onTestFinished }, declare, { kubeconfig: link.kubeconfig });
    link.delay(Infinity, { match: ({ watch }) => watch });
    const core = `/api/v1/namespaces/${namespace}`;
    const create = plural => verdict(api("POST", `${core}/${plural}?dryRun=All`, { metadata: { name: "x" } }));
    for (const tier of ["prod", "dev", "prod", null]) {
      await api("PATCH", core, { metadata: { labels: { tier } } });
      expect(await create("configmaps")).toBe(tier === "prod" ? "prod" : "allowed");
    }

    link.respondWith(403, { match: ({ watch }) => !watch });
    expect(await create("configmaps")).toContain("failed calling webhook");
    expect(await create("secrets")).toBe("allowed");
    link.heal();
  });

  test.for([
    ["ignore", "Fail", "failed calling webhook"],
    ["reject", "Ignore", "always"],
  ])(
    "nor labels that cannot be read, under onError %s and a namespace's own policy %s",
    async ([onError, failurePolicy, expected], { cluster, namespace, link, onTestFinished, api, expect }) => {
      const declare = When => {
        When(a.ConfigMap).IsCreated().Validate(deny("always"));
        When(a.ConfigMap).IsCreated().InNamespaceWithLabel("tier", "prod").Validate(approve);
      };
      const block = { onError, additionalWebhooks: [{ namespace, failurePolicy }] };
      await run({ cluster, namespace, onTestFinished }, declare, { block, kubeconfig: link.kubeconfig });
      link.respondWith(403, { match: ({ watch }) => !watch });
      const created = api("POST", `/api/v1/namespaces/${namespace}/configmaps`, { metadata: { name: "x" } });
      expect(await verdict(created)).toContain(expected);
      link.heal();
    },
  );
});

describe.concurrent("while no replica answers,", () => {
  test("only what an enforcing rule is about is refused", async ({
    cluster,
    namespace,
    onTestFinished,
    api,
    expect,
  }) => {
    const rules = [{ apiGroups: [""], resources: ["configmaps"], verbs: ["create"] }];
    const robot = apiFor({ ...cluster, ...(await serviceAccount(cluster, namespace, "robot", { rules })) });
    const declare = When => {
      const maps = () => When(a.ConfigMap).IsCreated();
      When(a.Secret).IsCreated().Validate(approve, { mode: "audit" });
      When(a.Secret).IsCreated().Alias("on-trial").Validate(approve);
      When(a.Secret).IsCreated().WithName("must").Validate(approve, { mode: "warn", failurePolicy: "Fail" });
      maps().WithLabel("guarded").NotByGroup("system:serviceaccounts").Validate(approve);
      maps()
        .WithNameRegex(/^sys-/)
        .Mutate(() => {});
      maps()
        .Mutate(() => {}, { failurePolicy: "Ignore" })
        .Validate(approve, { failurePolicy: "Ignore" });
      When([a.ConfigMap, a.Pod])
        .IsCreatedOrUpdated()
        .Reconcile(() => {})
        .Finalize(() => {});
      When(a.Secret)
        .IsCreated()
        .WithLabel("again")
        .Mutate(() => {}, { reinvocationPolicy: "IfNeeded" });
      When(a.Pod).IsConnected().Validate(approve, { mode: "audit" });
      When(a.Pod).IsConnected().SubResource("exec").Validate(approve);
      When(a.Namespace).IsUpdated().InNamespace(namespace).Validate(approve);
      When(a.Namespace).IsUpdated().InNamespaceWithLabel("tier").Validate(approve);
    };
    await down({ cluster, namespace, onTestFinished }, declare, { block: { validationModes: { "on-trial": "warn" } } });
    const core = `/api/v1/namespaces/${namespace}`;
    const create = (plural, metadata, as = api) => verdict(as("POST", `${core}/${plural}?dryRun=All`, { metadata }));
    const guarded = { name: "x", labels: { guarded: "" } };
    expect(await create("secrets", { name: "x" })).toBe("allowed");
    expect(await create("secrets", { name: "must" })).toBe("blocked");
    expect(await create("secrets", { name: "x", labels: { again: "" } })).toBe("blocked");
    expect(await create("configmaps", { name: "x" })).toBe("allowed");
    expect(await create("configmaps", { name: "sys-x" })).toBe("blocked");
    expect(await create("configmaps", guarded)).toBe("blocked");
    expect(await create("configmaps", guarded, robot)).toBe("allowed");
    expect(await verdict(api("PATCH", `${core}?dryRun=All`, { metadata: { labels: { tier: "" } } }))).toBe("allowed");
    await api("POST", `${core}/pods`, pod("web"));
    expect(await verdict(api("POST", `${core}/pods/web/exec?command=sh&stdout=true`))).toBe("blocked");
    expect(await verdict(api("POST", `${core}/pods/web/attach?stdout=true`))).toMatch(/does not have a host/);
  });

  test("more filters than the server can take leave every rule enforced", async ({
    cluster,
    namespace,
    onTestFinished,
    api,
    expect,
  }) => {
    await down({ cluster, namespace, onTestFinished }, When => {
      for (let i = 0; i < 1500; i++) When(a.ConfigMap).IsCreated().WithName(`map-${i}`).Validate(approve);
      for (let i = 0; i < 9; i++) When(a.Secret).IsCreated().InNamespaceWithLabel(`key-${i}`).Validate(approve);
    });
    const core = `/api/v1/namespaces/${namespace}`;
    await api("PATCH", core, { metadata: { labels: { "key-8": "" } } });
    expect(await verdict(api("POST", `${core}/configmaps`, { metadata: { name: "map-1499" } }))).toBe("blocked");
    await expect
      .poll(() => verdict(api("POST", `${core}/secrets?dryRun=All`, { metadata: { name: "x" } })))
      .toBe("blocked");
  });
});

describe.concurrent("reviews:", () => {
  test("mutations of either failure policy share one, and keep their order", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const reviews = new Set();
    const note = text => map => {
      reviews.add(map.Request.uid);
      map.Raw.data.trail += text;
      map.RemoveLabel("x");
    };
    const { client } = await run({ cluster, namespace, onTestFinished }, When => {
      const maps = () => When(a.ConfigMap).IsCreated();
      maps().WithLabel("x").Mutate(note("a"));
      maps().Mutate(note("b"), { failurePolicy: "Ignore" });
      maps().WithLabel("x").Mutate(note("c"));
      maps()
        .Watch(() => {})
        .Finalize(() => {});
    });
    for (const [labels, trail] of [
      [{ x: "" }, "abc"],
      [{}, "b"],
    ]) {
      const made = await client.create(a.ConfigMap, {
        metadata: { name: trail, namespace, labels },
        data: { trail: "" },
      });
      expect([made.data.trail, made.metadata.finalizers.length, reviews.size]).toEqual([trail, 1, 1]);
      reviews.clear();
    }
  });

  test.for([
    ["one Mutate", {}, { reinvocationPolicy: "IfNeeded" }, undefined],
    ["the block", { reinvocationPolicy: "IfNeeded" }, undefined, { reinvocationPolicy: "Never" }],
  ])(
    "reinvocation for %s sees a later webhook's sidecar, and repeats no other",
    async ([, block, again, once], { cluster, namespace, onTestFinished, expect }) => {
      const context = { cluster, namespace, onTestFinished };
      const add = name => pod => void pod.Raw.spec.containers.push({ name, image: "x" });
      const pin = pod => pod.Raw.spec.containers.forEach(container => (container.image = "pinned"));
      const { client } = await run(
        context,
        When => {
          When(a.Pod).IsCreated().Mutate(pin, again);
          When(a.Pod).IsCreated().Mutate(add("own"), once);
        },
        { block: { ...block, uuid: "a" } },
      );
      // Configurations are called in the order of their names.
      await run(context, When => When(a.Pod).IsCreated().Mutate(add("sidecar")), { block: { uuid: "z" } });
      const { spec } = await client.create(a.Pod, pod("web", { namespace }));
      expect(spec.containers.map(({ name, image }) => `${name} ${image}`)).toEqual([
        "app pinned",
        "own pinned",
        "sidecar pinned",
      ]);
    },
  );

  test.for([
    ["alone", false],
    ["beside another", true],
  ])(
    "reinvocation %s sees an object that a later webhook makes match",
    async ([, isMixed], { cluster, namespace, onTestFinished, expect }) => {
      const context = { cluster, namespace, onTestFinished };
      const maps = When => When(a.ConfigMap).IsCreated();
      const declare = When => {
        maps(When)
          .WithAnnotation("injected")
          .Mutate(map => map.SetLabel("seen", "yes"), { reinvocationPolicy: "IfNeeded" });
        if (isMixed) maps(When).Mutate(map => void (map.Raw.data.runs += "x"));
      };
      const { client } = await run(context, declare, { block: { uuid: "a" } });
      await run(
        context,
        When =>
          maps(When)
            .WithName("yes")
            .Mutate(map => map.SetAnnotation("injected", "")),
        { block: { uuid: "z" } },
      );
      for (const [name, labels] of [
        ["yes", { seen: "yes" }],
        ["no", undefined],
      ]) {
        const made = await client.create(a.ConfigMap, { metadata: { name, namespace }, data: { runs: "" } });
        expect([made.metadata.labels, made.data.runs]).toEqual([labels, isMixed ? "x" : ""]);
      }
    },
  );

  test("beside additionalWebhooks, a cluster-scoped object and a Namespace get one each", async ({
    cluster,
    namespace,
    onTestFinished,
    api,
    expect,
  }) => {
    const { crds, create, as } = versioned("Cluster");
    const seen = [];
    const note = request => (seen.push(request.Raw.kind), request.Approve());
    const declare = When => {
      When(...as("v1"))
        .IsCreated()
        .Validate(note);
      When([a.Namespace, a.ConfigMap]).IsCreatedOrUpdated().Validate(note);
    };
    const block = { additionalWebhooks: [{ namespace, failurePolicy: "Ignore" }] };
    await run({ cluster, namespace, onTestFinished }, declare, { crds, block });
    await create(api, "v1");
    await api("PATCH", `/api/v1/namespaces/${namespace}`, { metadata: { labels: { x: "" } } });
    await api("POST", `/api/v1/namespaces/${namespace}/configmaps`, { metadata: { name: "x" } });
    expect(seen).toEqual(["Thing", "Namespace", "ConfigMap"]);
  });

  test("without finalizeAtAdmission there is none, and the watcher adds the finalizer", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const finalized = [];
    const declare = When =>
      When([a.ConfigMap, a.Secret])
        .IsCreatedOrUpdated()
        .Alias("both")
        .Reconcile(() => {}, { resume: true })
        .Finalize(({ kind }) => void finalized.push(kind));
    const module = await run({ cluster, namespace, onTestFinished }, declare, {
      block: { finalizeAtAdmission: false },
    });
    const at = { name: "x", namespace };
    for (const kind of [a.ConfigMap, a.Secret]) {
      expect((await module.client.create(kind, { metadata: at })).metadata.finalizers).toBeUndefined();
      await module.waitFor(kind, at, ({ metadata }) => metadata.finalizers);
      await module.client.delete(kind, at);
      await module.waitForGone(kind, at);
    }
    expect(finalized).toEqual(["ConfigMap", "Secret"]);
  });
});

test("an eviction that asks for a dry run in its body is one", async ({
  cluster,
  namespace,
  onTestFinished,
  api,
  expect,
}) => {
  const seen = [];
  await run({ cluster, namespace, onTestFinished }, When =>
    When(a.Pod)
      .IsCreated()
      .SubResource("eviction")
      .Validate(async ({ IsDryRun, Approve }) => {
        await K8s(a.Secret).Create({ metadata: { name: `call-${seen.push(IsDryRun)}`, namespace } });
        return Approve();
      }),
  );
  const core = `/api/v1/namespaces/${namespace}`;
  await api("POST", `${core}/pods`, pod("web"));
  for (const dryRun of [["All"], []]) {
    const eviction = {
      apiVersion: "policy/v1",
      kind: "Eviction",
      metadata: { name: "web" },
      deleteOptions: { dryRun },
    };
    await api("POST", `${core}/pods/web/eviction`, eviction);
  }
  expect(seen).toEqual([true, false]);
  expect((await api("GET", `${core}/secrets`)).items.map(({ metadata }) => metadata.name)).toEqual(["call-2"]);
});

describe.concurrent("an older object that breaks a rule can lose its finalizers,", () => {
  test.for(["PATCH", "PUT"])(
    "by %s, beside a mutation that adds one",
    async (method, { cluster, namespace, onTestFinished, api, expect }) => {
      const maps = `/api/v1/namespaces/${namespace}/configmaps`;
      await api("POST", maps, { metadata: { name: "old", finalizers: ["example.com/held"] } });
      await api("DELETE", `${maps}/old`);
      await run({ cluster, namespace, onTestFinished }, When => {
        When(a.ConfigMap)
          .IsUpdated()
          .Mutate(map => void (map.SetLabel("a", "b").Raw.metadata.finalizers ??= []).push("example.com/backup"))
          .Validate(deny("no"));
      });
      await api(method, `${maps}/old`, { metadata: { name: "old", finalizers: null } });
      await expect(api("GET", `${maps}/old`)).rejects.toMatchObject({ status: 404 });
    },
  );

  test("also a Deployment, whose generation rises when the marker goes too", async ({
    cluster,
    namespace,
    onTestFinished,
    api,
    expect,
  }) => {
    const deployments = `/apis/apps/v1/namespaces/${namespace}/deployments`;
    const marker = "keelson.dev/finalizer.other";
    const labels = { app: "web" };
    await api("POST", deployments, {
      metadata: { name: "web", finalizers: ["pepr.dev/finalizer"], annotations: { [marker]: "x" } },
      spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: pod("web").spec } },
    });
    await api("DELETE", `${deployments}/web`);
    await run({ cluster, namespace, onTestFinished }, When => When(a.Deployment).IsUpdated().Validate(deny("no")));
    await api("PATCH", `${deployments}/web`, { metadata: { finalizers: null, annotations: { [marker]: null } } });
    await expect(api("GET", `${deployments}/web`)).rejects.toMatchObject({ status: 404 });
  });
});

test.concurrent(
  "offline runs the rules that the API server does, as often and in its order",
  async ({ cluster, namespace, api, onTestFinished, expect }) => {
    const ran = [];
    const label = (name, key) => map => void (ran.push(name), key && map.SetLabel(key, "yes"));
    const declare = When => {
      const maps = () => When(a.ConfigMap).IsCreated();
      maps().WithLabel("open").Mutate(label("open", "closed"), { failurePolicy: "Ignore" });
      maps().WithLabel("closed").Mutate(label("closed"));
      maps().WithLabel("late").Mutate(label("again", "seen"), { reinvocationPolicy: "IfNeeded" });
      maps().WithLabel("early").Mutate(label("early", "late"));
      maps()
        .WithLabel("nameless")
        .Mutate(map => void (map.Raw.metadata.name = "web-given"));
      maps()
        .WithNameRegex(/^web-/)
        .Validate(map => (ran.push(`named ${map.Request.name.length}`), map.Approve()));
    };
    await run({ cluster, namespace, onTestFinished }, declare);
    const { admit } = offline({ capabilities: [declared(declare)], manifest: manifestOf() });

    for (const [metadata, expected] of [
      [{ name: "a", labels: { open: "" } }, ["open", "open", "closed"]],
      [{ name: "a", labels: { early: "" } }, ["early", "again", "again"]],
      [{ generateName: "web-" }, ["named 9"]],
      [{ generateName: "db-", labels: { nameless: "" } }, ["named 9"]],
    ]) {
      const map = { apiVersion: "v1", kind: "ConfigMap", metadata: { ...metadata, namespace } };
      const created = await api("POST", `/api/v1/namespaces/${namespace}/configmaps?dryRun=All`, map);
      expect.soft(ran.splice(0), "in the cluster").toEqual(expected);
      const { object } = await admit(map);
      expect.soft(ran.splice(0), "offline").toEqual(expected);
      expect.soft(object.metadata.labels).toEqual(created.metadata.labels);
    }
    expect(
      (await admit({ apiVersion: "v1", kind: "ConfigMap", metadata: { generateName: "web-" } })).object.metadata,
    ).toEqual({ generateName: "web-" });
  },
);

test.concurrent.for([
  [
    "is in no reviewed namespace",
    When => When(a.ConfigMap).IsCreated().InNamespace("kube-system"),
    "IfNeeded",
    ["one"],
  ],
  [
    "has a wildcard plural",
    When => When(GenericKind, { group: "", version: "v1", kind: "ConfigMap", plural: "*" }).IsCreated(),
    "Never",
    ["one", "other"],
  ],
])(
  "offline repeats no mutation for another that %s",
  async ([, other, reinvocationPolicy, expected], { cluster, namespace, api, onTestFinished, expect }) => {
    const ran = [];
    const declare = When => {
      When(a.ConfigMap)
        .IsCreated()
        .Mutate(() => void ran.push("one"), { reinvocationPolicy });
      other(When).Mutate(() => void ran.push("other"));
    };
    await run({ cluster, namespace, onTestFinished }, declare);
    const map = { apiVersion: "v1", kind: "ConfigMap", metadata: { name: "a", namespace } };
    await api("POST", `/api/v1/namespaces/${namespace}/configmaps`, map);
    expect(ran.splice(0), "in the cluster").toEqual(expected);
    await offline({ capabilities: [declared(declare)] }).admit(map);
    expect(ran).toEqual(expected);
  },
);
