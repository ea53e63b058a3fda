import { describe, expect, test } from "vitest";
import { a, GenericKind } from "@keelson/client";
import { ConfigurationError, describeModule, readConfig } from "@keelson/module";
import { capability, define, manifest } from "./support.js";

const nothing = () => {};

describe("configuration", () => {
  test.for([
    [{ onError: "explode" }, 'keelson.onError must be one of "reject", "audit", "ignore"; received "explode"'],
    [{ onError: undefined }, 'keelson.onError must be one of "reject", "audit", "ignore"; received undefined'],
    [
      { uuid: "My Module" },
      'keelson.uuid must be 1 to 47 lowercase letters, digits or inner hyphens; received "My Module"',
    ],
    [{ webhookTimeout: 31 }, "keelson.webhookTimeout must be a whole number from 1 to 30; received 31"],
    [{ alwaysIgnore: { namespaces: "a" } }, 'keelson.alwaysIgnore.namespaces must be a list; received "a"'],
    [{ watch: { alwaysIgnore: { namespaces: [7] } } }, "keelson.watch.alwaysIgnore.namespaces[0] must be"],
    [
      { additionalWebhooks: [{ namespace: "a", failurePolicy: "fail" }] },
      '[0].failurePolicy must be one of "Fail", "Ignore"',
    ],
    [{ rbacMode: "all" }, 'keelson.rbacMode must be one of "admin", "scoped"; received "all"'],
    [{ rbac: [{ verbs: "get" }] }, 'keelson.rbac[0].verbs must be a list; received "get"'],
    [{ rbac: [{ resources: ["pods"] }] }, "keelson.rbac[0].verbs must list at least one verb"],
    [{ rbac: [{ verbs: ["get"], verb: [] }] }, "keelson.rbac[0].verb must be named one of verbs, apiGroups"],
    [{ webhookTimeout: 1.5 }, "keelson.webhookTimeout must be a whole number from 1 to 30; received 1.5"],
    [{ webhookTimeout: "0" }, 'keelson.webhookTimeout must be a whole number from 1 to 30; received "0"'],
    [{ watch: { port: 0 } }, "keelson.watch.port must be a whole number from 1 to 65535; received 0"],
    [
      { admission: { hostNetwork: true, port: 443 } },
      "keelson.admission.port must be 1024 or more on the host's network",
    ],
    [{ admission: { resources: { limit: {} } } }, "keelson.admission.resources.limit must be named requests or limits"],
    [
      { watch: { resources: { limits: { memory: "1GB" } } } },
      "keelson.watch.resources.limits.memory must be a quantity",
    ],
    [{ admission: [] }, "keelson.admission must be an object; received []"],
    [{ env: ["A=1"] }, "keelson.env must be an object; received [ 'A=1' ]"],
    [{ strict: "yes" }, 'keelson.strict must be true or false; received "yes"'],
    [{ logLevel: "loud" }, 'keelson.logLevel must be one of "trace", "debug"'],
    [{ env: { A: {} } }, "keelson.env.A must be a string; received {}"],
    [{ leaderElection: "no" }, 'keelson.leaderElection must be true or false; received "no"'],
    [{ validationModes: { x: "off" } }, 'keelson.validationModes.x must be one of "enforce", "warn", "audit"'],
  ])("%j is refused", ([block, message]) => {
    expect(() => readConfig(manifest(block))).toThrow(ConfigurationError);
    expect(() => readConfig(manifest(block))).toThrow(message);
  });

  test("exactly one block is needed", () => {
    expect(() => readConfig({})).toThrow("it has neither");
    expect(() => readConfig({ ...manifest(), ...manifest({}, "pepr") })).toThrow("it has both");
  });

  test("a real Pepr block's unknown keys and loose types are tolerated", () => {
    const block = {
      name: "x",
      peprVersion: "1.1.4",
      alwaysIgnore: { labels: [] },
      webhookTimeout: "15",
      env: { A: 1 },
    };
    expect(readConfig(manifest(block, "pepr"))).toMatchObject({ webhookTimeoutSeconds: 15, env: { A: "1" } });
  });

  test("null reads as absent, and any text can be a key of a map", () => {
    const block = { env: { constructor: "x" }, admission: null, rbac: null, logLevel: null, webhookTimeout: null };
    expect(readConfig(manifest(block))).toEqual({ ...readConfig(manifest()), env: { constructor: "x" } });
  });

  test("the block picks the names and the default RBAC", () => {
    expect(define([], {}, "pepr")).toMatchObject({
      config: { rbacMode: "admin" },
      names: { module: "pepr-demo", defaultNamespace: "pepr-system", fieldManager: "pepr", store: "pepr-demo-store" },
    });
    expect(define([])).toMatchObject({
      config: { rbacMode: "scoped" },
      names: { module: "keelson-demo", defaultNamespace: "keelson-system", fieldManager: "keelson-demo" },
    });
  });
});

describe("declarations", () => {
  const pod = When => When(a.Pod).IsCreated();

  test.for([
    [({ When }) => When(class Unknown {}), "The class Unknown is not a registered kind"],
    [({ When }) => When(undefined), "The kind given to When must be a class such as a.Pod; received undefined"],
    [({ When }) => pod(When).Mutate(), "The handler given to Mutate must be a function; received undefined"],
    [({ When }) => pod(When).InNamespace(undefined), "Each namespace given to InNamespace must be a non-empty string"],
    [({ When }) => pod(When).WithNameRegex("^a"), 'The pattern given to WithNameRegex must be a RegExp; received "^a"'],
    [({ When }) => pod(When).Watch(nothing, { resumes: true }), 'must be one of "resume"; received "resumes"'],
    [
      ({ When }) => pod(When).Validate(nothing, { mode: "soft" }),
      'The mode given to Validate must be one of "enforce"',
    ],
    [({ When }) => pod(When).Owns(a.Secret).Watch(nothing), "Owns and Watches need Reconcile"],
    [({ When }) => pod(When).SubResource("pods/exec"), "the part after the slash"],
    [({ When }) => pod(When).SubResource("status").Watch(nothing), "cannot end in Watch"],
    [({ When }) => When(a.Pod).IsConnected().Mutate(nothing), "can only be validated"],
    [({ When }) => pod(When).WithLabel("x").SubResource("eviction").Validate(nothing), "does not carry the object"],
    [({ When }) => pod(When).SubResource("exec").Validate(nothing), "exec is a CONNECT; use IsConnected()"],
    [({ When }) => pod(When).SubResource("status").Mutate(nothing), "status is an UPDATE; use IsUpdated()"],
    [({ When }) => When(a.Pod).IsDeleted().SubResource("eviction").Validate(nothing), "use IsCreated()"],
    [({ When }) => When(a.Pod).IsConnected().SubResource("log").Validate(nothing), "no request for log to a webhook"],
    [({ View }) => View(a.Pod, { namespaces: ["a"] }), 'received "namespaces"'],
    [({ OnSchedule }) => OnSchedule({ name: "x", every: 5, unit: "seconds", run: nothing }), "10 seconds"],
  ])("%s is refused", ([declare, message]) => {
    expect(() => declare(capability())).toThrow(message);
  });

  test("a CRD's name must be its plural and group", () => {
    const crd = {
      metadata: { name: "x" },
      spec: { group: "x.io", scope: "Cluster", names: { kind: "A", plural: "as" } },
    };
    expect(() => capability({ crds: [crd] })).toThrow('crds[0].metadata.name must be "as.x.io"; received "x"');
  });

  test("a view cannot be read before a module runs it", async () => {
    const view = capability().View(a.ConfigMap);
    expect(() => view.list()).toThrow("has not loaded");
    await expect(view.fresh()).rejects.toThrow("has not loaded");
  });

  test("two capabilities cannot share a name", () => {
    expect(() => define([capability(), capability()])).toThrow('Two capabilities are named "rules"');
  });

  test("an override must name the alias of a validation", () => {
    const rules = capability();
    pod(rules.When).Alias("strict").Validate(nothing);
    expect(() => define(rules, { validationModes: { strcit: "warn" } })).toThrow('one of "strict"; received "strcit"');
  });

  test("a subresource of a custom kind needs its plural", () => {
    const rules = capability();
    rules.When(GenericKind, { group: "x.io", kind: "Proxy" }).IsUpdated().SubResource("scale").Validate(nothing);
    expect(() => define(rules)).toThrow("needs the plural of Proxy");
  });
});

describe("the identity of saved state", () => {
  test("bindings that save state need one each; others may be alike", () => {
    const twice = declare => {
      const rules = capability();
      for (const alias of ["one", "two"]) declare(rules.When(a.Pod).IsCreated(), alias);
      return () => define(rules).entries.map(({ name }) => name);
    };
    expect(twice(chain => chain.Watch(nothing))()).toEqual(["rules/Pod/watch", "rules/Pod/watch#2"]);
    expect(twice(chain => chain.Watch(nothing, { resume: true }))).toThrow("give each an Alias");
    expect(twice(chain => chain.Owns(a.Secret).Reconcile(nothing))).toThrow("give each an Alias");
    expect(twice((chain, alias) => chain.Alias(alias).Watch(nothing, { resume: true }))()).toEqual(["one", "two"]);
  });

  test("it has a fixed form, which ignores position and the order of filters", () => {
    const rules = capability();
    rules.When(a.Secret).IsDeleted().Watch(nothing);
    rules.When(a.Deployment).IsCreated().InNamespace("b", "a").WithLabel("y").WithLabel("x", "1").Watch(nothing);
    expect(define(rules).entries[1].id).toBe(
      '["rules","apps","Deployment","CREATE","watch","label:x=1","label:y=","namespace:a","namespace:b"]',
    );
  });
});

describe("the description", () => {
  test("survives JSON, with plurals from the registry or the module's CRDs, and warns of a guess", () => {
    const spec = { group: "x.io", scope: "Namespaced", names: { kind: "Proxy", plural: "proxies" }, versions: [] };
    const rules = capability({ crds: [{ metadata: { name: "proxies.x.io" }, spec }] });
    const proxies = rules.When(GenericKind, { group: "x.io", version: "v1", kind: "Proxy" });
    proxies.IsCreated().WithNameRegex(/^a/i).Owns(a.NetworkPolicy).Owns(a.Pod).Reconcile(nothing);
    rules.View({ group: "y.io", version: "v1", kind: "Mesh" });

    const { bindings, warnings } = JSON.parse(JSON.stringify(describeModule(define(rules))));
    expect(bindings).toMatchObject([
      {
        kind: { plural: "proxies" },
        filters: { namePattern: "/^a/i" },
        owns: [{ plural: "networkpolicies" }, { plural: "pods" }],
      },
    ]);
    expect(warnings).toEqual([expect.stringContaining('Mesh has no plural, so rules and roles name "meshs"')]);
  });

  test("lists the mistakes that fail a build", () => {
    const rules = capability({ name: "My Rules", namespaces: ["a", "ignored"] });
    const created = () => rules.When(a.Pod).IsCreated();
    created().InNamespace("ignored", "b").Validate(nothing);
    created().InNamespaceRegex(/^ign/, /^z/).Validate(nothing);
    const { problems } = describeModule(define(rules, { alwaysIgnore: { namespaces: ["ignored"] } }, "pepr"));
    expect(problems).toEqual([
      expect.stringContaining('use "my-rules"'),
      expect.stringContaining('"ignored", which is ignored'),
      expect.stringContaining('"b", which is not among'),
      expect.stringContaining('/^ign/ matches "ignored"'),
      expect.stringContaining("/^z/ matches none"),
    ]);
  });
});

test("schedules are read when they are declared", () => {
  const rules = capability();
  const schedule = { every: 1, unit: "hour", startTime: new Date(0), run: nothing };
  for (const name of ["first", "second"]) {
    schedule.startTime.setUTCFullYear(schedule.startTime.getUTCFullYear() + 1);
    rules.OnSchedule({ ...schedule, name });
  }
  for (const name of ["third", "fourth"]) rules.OnSchedule(Object.assign(schedule, { name }));
  const { schedules } = describeModule(define(rules));
  expect(schedules.map(({ name, startTime }) => `${name} ${startTime.slice(0, 4)}`).join()).toBe(
    "first 1971,second 1972,third 1972,fourth 1972",
  );
});
