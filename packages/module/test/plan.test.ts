import { describe, expect, test } from "vitest";
import { a, GenericKind } from "@keelson/client";
import { ConfigurationError, describeModule, findingsAtStart, findingText, planOf } from "@keelson/module";
import { capability, define } from "./support.js";

const nothing = () => {};

function defined(declare, { block = {}, flavor = "keelson", ...options } = {}) {
  const rules = capability(options);
  declare(rules.When, rules);
  return define(rules, block, flavor);
}
const plan = (declare, options) => planOf(JSON.parse(JSON.stringify(describeModule(defined(declare, options)))));
const found = (declare, options) =>
  plan(declare, options).findings.map(each => `${each.severity}: ${findingText(each)}`);
const maps = When => When(a.ConfigMap).IsCreated();
const named = (group, version, kind, plural) => When => When(GenericKind, { group, version, kind, plural }).IsDeleted();
const strict = { block: { strict: true } };

describe("findings", () => {
  test.for([
    [W => maps(W).InNamespace("Prod"), 'InNamespace names "Prod", which no namespace can be called; write "prod"'],
    [W => maps(W).InNamespace("ok", "team-*"), "match several with InNamespaceRegex"],
    [W => maps(W).NotInNamespace("a,b"), 'NotInNamespace names "a,b"'],
    [W => maps(W).InNamespaceRegex(/^Team-.*/), "/^Team-.*/, which no namespace can match"],
    [W => maps(W).InNamespace(), "an empty InNamespace() means everywhere"],
    [W => maps(W).InNamespaceRegex(), "an empty InNamespaceRegex() means everywhere"],
    [W => maps(W).InNamespace("kube-system"), 'not called for the namespace "kube-system"; list it in keelson.addit'],
    [W => maps(W).InNamespace("keelson-system"), 'not called for the namespace "keelson-system"'],
    [W => W(a.Namespace).IsDeleted().WithName("kube-system"), 'not called for the namespace "kube-system"'],
    [W => maps(W).InNamespace("a").NotInNamespace("a"), "excludes every namespace"],
    [W => maps(W).InNamespace("a").InNamespaceRegex(/b/), "no namespace fits both"],
    [W => W(a.Node).IsCreated().InNamespace("a"), "a Node is in no namespace"],
    [W => W(a.Namespace).IsCreated().InNamespaceWithLabel("a"), "a Namespace is in no namespace"],
    [W => maps(W).InNamespaceWithLabel("tier=prod"), "give the key and the value apart"],
    [W => maps(W).WithLabel("env=prod"), 'WithLabel names the key "env=prod", which no object can have; give the key'],
    [W => maps(W).WithLabel("env", "prod*"), 'the value "prod*", which no label can have'],
    [W => maps(W).WithoutLabel("a b"), 'WithoutLabel names the key "a b"'],
    [W => maps(W).WithLabel("a").WithoutLabel("a"), 'WithLabel and WithoutLabel both name "a"'],
    [W => maps(W).WithAnnotation("a/b/c"), 'WithAnnotation names the key "a/b/c"'],
    [W => maps(W).WithName("web-*"), "match several with WithNameRegex"],
    [W => maps(W).WithName(""), 'WithName("") matches every name'],
    [W => maps(W).WithName("a").WithName("b"), 'WithName is given "b", which replaces "a"'],
    [W => maps(W).WithNameRegex(/a/).WithNameRegex(/b/), "WithNameRegex is given /b/, which replaces /a/"],
    [W => maps(W).WithLabel("env", "a").WithLabel("env", "b"), 'WithLabel("env") is given "b", which replaces "a"'],
    [W => maps(W).NotByUser("system:*"), '"system:*" is taken as one exact name'],
    [W => maps(W).NotByGroup("a", "system:authenticated"), "exempts every user and service account"],
    [named("batch", "v1beta1", "CronJob"), 'Kubernetes serves no "CronJob" in batch/v1beta1; write version: "v1"'],
    [named("networking", "v1", "Ingress"), 'write group: "networking.k8s.io"'],
    [named("apps", "v1", "deployment"), 'write kind: "Deployment"'],
    [named("extensions", "v1beta1", "ingresses"), 'write group: "networking.k8s.io", version: "v1", kind: "Ingress"'],
    [named("", undefined, "Deployment"), 'in the core group; write group: "apps"'],
    [named("core", "v1", "Pod"), 'write group: ""'],
    [named("apps/v1", undefined, "Deployment"), 'write group: "apps"'],
    [named("rbac.k8s.io", "v1", "Role"), 'write group: "rbac.authorization.k8s.io"'],
    [named("autoscaling", "v2beta2", "HorizontalPodAutoscaler"), 'write version: "v2"'],
    [
      named("", "v1", "ConfigMap", "configmap"),
      'no request for a ConfigMap names "configmap"; write plural: "configmaps"',
    ],
    [named("example.com", "v1", "Thing", "Things"), 'write plural: "things"'],
    [named("example.com", "example.com/v1", "Thing", "things"), '"example.com/v1" is no version'],
    [named("example.com", "v1", "Thing", "things.example.com"), 'write plural: "things"'],
    [named("policy", "v1", "Eviction", "evictions"), 'write When(a.Pod).IsCreated().SubResource("eviction")'],
    [named("autoscaling", "v1", "Scale", "scales"), "the kind Scale is sent only to a subresource"],
    [named("example.com", "*", "Thing", "things"), "leave it out for all"],
    [W => maps(W).InNamespaceRegex(/^kube-system$/), 'not called for the namespace "kube-system"'],
    [W => maps(W).InNamespaceWithLabel("kubernetes.io/metadata.name", "kube-system"), "not called for the namespace"],
    [W => maps(W).InNamespaceRegex(/^(Prod|Stage)$/), "which no namespace can match"],
    [W => maps(W).WithName("my_map"), "which no ConfigMap can be called"],
    [W => maps(W).WithName("web-"), "which no ConfigMap can be called"],
    [W => maps(W).WithNameRegex(/^Web-/), "which no ConfigMap can match"],
    [W => maps(W).WithOldOrNewLabel("a").WithoutLabel("a"), "a new object has no past"],
    [W => maps(W).WithDeletionTimestamp(), "never holds for a CREATE request"],
    [W => W(a.Pod).IsConnected().SubResource("exce"), 'a Pod has no subresource "exce"; choose one of'],
    [W => W(a.DaemonSet).IsUpdated().SubResource("scale"), 'a DaemonSet has no subresource "scale"'],
    [W => W(a.Secret).IsConnected(), "nothing connects to a Secret"],
    [W => W(a.MutatingWebhookConfiguration).IsDeleted(), "sends no MutatingWebhookConfiguration to a webhook"],
  ])("%s is a mistake", ([chain, text]) => {
    const declare = When => chain(When).Alias("rule").Validate(nothing);
    expect(found(declare)).toEqual([expect.stringContaining(text)]);
    expect(found(declare)[0]).toMatch(/^warning: rule: /);
    expect(findingsAtStart(defined(declare))).toHaveLength(1);
    expect(found(declare, strict)[0]).toMatch(/^error: rule: /);
    expect(() => findingsAtStart(defined(declare, strict))).toThrow(ConfigurationError);
  });

  test("no kind in a is misnamed, nor a custom one that shares its name", () => {
    const declare = (When, { View }) => {
      for (const Kind of Object.values(a)) if (Kind !== GenericKind) View(Kind);
      for (const [group, version, kind] of [
        ["serving.knative.dev", "v1", "Service"],
        ["networking.internal.knative.dev", "v1alpha1", "Ingress"],
        ["batch.volcano.sh", "v1alpha1", "Job"],
        ["apps.kruise.io", "v1beta1", "StatefulSet"],
        ["autoscaling", "v1", "HorizontalPodAutoscaler"],
        ["coordination.k8s.io", "v1beta1", "LeaseCandidate"],
        ["batch", undefined, "Job"],
      ]) {
        When(GenericKind, { group, version, kind, plural: `${kind.toLowerCase()}s` })
          .IsDeleted()
          .Validate(nothing);
      }
    };
    expect(found(declare, strict)).toEqual([]);
  });

  test("a misnamed kind is found in a view and a relation too", () => {
    const declare = (When, { View }) => {
      View({ group: "apps", version: "v1beta2", kind: "DaemonSet" });
      maps(When).Owns({ group: "apps", version: "v1", kind: "Job" }).Reconcile(nothing);
    };
    expect(found(declare, strict)).toEqual([
      expect.stringMatching(/^error: .*write version: "v1"/),
      expect.stringMatching(/^error: .*write group: "batch"/),
    ]);
  });

  test("a chain with no action is a mistake", () => {
    const declare = When => {
      const secrets = When(a.Secret);
      secrets.IsCreated().Validate(nothing);
      secrets.IsDeleted().WithName("a");
      When([a.Job, a.CronJob]);
    };
    expect(found(declare)).toEqual([
      expect.stringMatching(/^warning: In capability rules, When\(Secret\).IsDeleted\(\) has no action/),
      expect.stringContaining("When(Job, CronJob) has no action"),
    ]);
    expect(() => findingsAtStart(defined(declare, strict))).toThrow("has no action");
  });

  test.for([
    [c => c.InNamespace("a"), c => c.InNamespace("b"), 'InNamespace("a")'],
    [c => c.WithLabel("x", "1"), c => c.WithLabel("y"), 'WithLabel("x", "1")'],
    [c => c.WithName("a"), c => c, 'WithName("a")'],
    [c => c.WithName("a"), c => c.WithName("b")],
    [c => c.InNamespace("a"), c => c.InNamespace("b", "a")],
    [c => c, c => c.WithLabel("y")],
    [c => (c.WithLabel("x"), c), c => c],
  ])("on one chain, after %s, %s inherits %s", ([first, second, inherited]) => {
    const declare = When => {
      const chain = maps(When).WithAnnotation("shared");
      first(chain).Mutate(nothing);
      second(chain).Validate(nothing);
    };
    const text = `error: rules/ConfigMap/validate: it inherits ${inherited} from another action on its chain; start each binding from When`;
    expect(found(declare, strict)).toEqual(inherited ? [text] : []);
  });

  test("WithoutLabel refuses a value", () => {
    expect(() => defined(When => maps(When).WithoutLabel("a", "b"))).toThrow("takes one key and no value");
  });

  test("what only looks like a mistake is none", () => {
    const declare = When => {
      When(a.ClusterRole).IsUpdated().WithName("system:Some*Role").NotInNamespace("a").Validate(nothing);
      maps(When).InNamespace("kube-node-lease").Watch(nothing).Finalize(nothing);
      maps(When).InNamespace("kube-system").WithAnnotation("Example.com/Key", "any text").Validate(nothing);
      maps(When)
        .InNamespaceRegex(/^Team/i, /^a_*b/, /^\D+$/, /A|b/, /^(A)|(b)$/)
        .Validate(nothing);
      When(a.Role).IsUpdated().WithNameRegex(/^Web_/).WithOldOrNewLabel("a").WithoutLabel("a").Validate(nothing);
      const reused = maps(When).WithLabel("example.com/a_b.c");
      for (const team of ["a", "b"]) reused.WithLabel("team", team).WithLabel("team", team).Validate(nothing);
      When(a.Pod).IsCreated().Mutate(nothing).Validate(nothing);
      When(a.Pod).IsUpdated().Validate(nothing);
      maps(When).WithNameRegex(/_/).Mutate(nothing);
      named("", "v1", "Pod", "pods/*")(When).Validate(nothing);
    };
    const additionalWebhooks = [{ namespace: "kube-system", failurePolicy: "Ignore" }];
    expect(found(declare, { block: { strict: true, additionalWebhooks } })).toEqual([]);
  });

  test.for([
    [a.RoleBinding, "bind"],
    [a.Role, "escalate"],
  ])("owning a binding or a role asks for the verb that lets it grant more: %#", ([Kind, verb]) => {
    const declare = When => maps(When).Owns(Kind).Reconcile(nothing);
    const rbac = [{ apiGroups: ["rbac.authorization.k8s.io"], resources: ["roles"], verbs: [verb] }];
    expect(found(declare, strict)).toEqual([expect.stringMatching(new RegExp(`^warning: .*grant "${verb}"`))]);
    expect(found(declare, { block: { rbacMode: "scoped", rbac } })).toEqual([]);
    expect(found(declare, { block: { rbacMode: "admin", rbac } })[0]).toContain('with rbacMode "scoped"');
  });

  test.for([
    [{ when: "spec" }, /when.*"generation" or a function/],
    [{ backoff: { firstMs: 9, maxMs: 1 } }, /firstMs is at most its maxMs/],
    [{ concurrency: 0 }, /concurrency/],
    [{ onError: "log" }, /onError/],
  ])("Reconcile refuses %j", ([options, message]) => {
    expect(() => defined(When => maps(When).Reconcile(nothing, options))).toThrow(message);
  });

  test("what may be meant stays a warning in a strict module", () => {
    const declare = When => {
      When(a.Pod).IsCreated().Alias("new-pods").Validate(nothing);
      for (const [alias, version] of [
        ["a", "v1"],
        ["b", "v2"],
        ["c", "v1"],
      ]) {
        When(GenericKind, { group: "x.io", version, kind: "X", plural: "xs" }).IsCreated().Alias(alias).Mutate(nothing);
      }
    };
    expect(found(declare, strict)).toEqual([
      expect.stringMatching(/^warning: new-pods: .*kubectl set image.*; use IsCreatedOrUpdated\(\)$/),
      expect.stringMatching(/^warning: c: it runs before b, which is declared earlier/),
    ]);
  });

  test("a kind whose plural is namespaces is doubted where only a selector can tell its namespace", () => {
    const buses = named("bus.example.com", "v1", "Namespace", "namespaces");
    const rule = When => buses(When).InNamespace("a").Validate(nothing);
    const block = { additionalWebhooks: [{ namespace: "a", failurePolicy: "Ignore" }] };
    const doubt = [expect.stringMatching(/^warning: .*takes its labels for its namespace's/)];
    expect(found(rule)).toEqual([]);
    expect(found(rule, { block })).toEqual(doubt);
    const validationModes = { bus: [{ namespaces: ["a"], mode: "enforce" }, { mode: "audit" }] };
    expect(found(When => buses(When).Alias("bus").Validate(nothing), { block: { validationModes } })).toEqual(doubt);
    expect(found(When => buses(When).InNamespaceWithLabel("tier").Validate(nothing), strict)).toEqual(doubt);
  });

  test("an unknown key is reported wherever it stands, but for those that Pepr writes", () => {
    const block = { validationMode: {}, watch: { alwaysIgnore: { namespace: [] } }, peprVersion: "1" };
    expect(found(nothing, { block, flavor: "pepr" })).toEqual([
      expect.stringMatching(/^warning: pepr.validationMode is not a key .*; write "validationModes"$/),
      expect.stringMatching(/^warning: pepr.watch.alwaysIgnore.namespace is not a key .*; write "namespaces"$/),
    ]);
    expect(found(nothing, { block: { ...block, strict: true } })[2]).toMatch(/^error: keelson.peprVersion is not/);
  });

  test.for([
    [{ LOG_LEVEL: "loud" }, "LOG_LEVEL must be one of"],
    [{ KEELSON_CONCURRENCY: 0 }, "KEELSON_CONCURRENCY must be a whole number"],
    [{ KEELSON_STORE_BUDGET_MIB: "1Gi" }, "KEELSON_STORE_BUDGET_MIB must be a whole number"],
    [{ PEPR_RECONCILE_STRATEGY: "name" }, "PEPR_RECONCILE_STRATEGY must be one of"],
    [{ KEELSON_VALIDATION_MODES: "other=warn" }, 'received "other"'],
    [{ KEELSON_TRUST_DELAY_MS: "soon" }, "KEELSON_TRUST_DELAY_MS must be"],
    [{ PEPR_API_PATH: "a/b" }, "PEPR_API_PATH must hold only"],
    [{ PEPR_MODE: "build" }, "starts nothing"],
    [{ KEELSON_WATCH_MODE: true }, "both Deployments"],
    [{ KEELSON_LISTEN_PORT: 8443 }, "go to 3000"],
    [{ KEELSON_LISTEN_HOST: "localhost" }, "cannot reach"],
    [{ SSL_KEY_PATH: "/tls.key" }, "SSL_KEY_PATH cannot be set"],
    [{ "A=B": "c" }, 'a variable named "A=B"'],
  ])("the variables %j would stop the pods", ([env, text]) => {
    const findings = found(When => maps(When).Alias("rule").Validate(nothing), { block: { env } });
    expect(findings).toEqual([expect.stringContaining(text)]);
    expect(findings[0]).toMatch(/^error: The pods could not run: .*; change it in keelson.env$/);
  });
});

describe("the plan", () => {
  test("of a module with no filters has one entry for each phase, with no conditions", () => {
    const { webhooks } = plan(When =>
      When([a.ConfigMap, a.Secret]).IsCreatedOrUpdated().Mutate(nothing).Validate(nothing),
    );
    for (const entries of [webhooks.mutate, webhooks.validate]) {
      expect(entries).toMatchObject([{ name: "keelson-demo.keelson.dev", failurePolicy: "Fail", rules: [{}, {}] }]);
      expect(entries[0].matchConditions).toBeUndefined();
    }
  });

  test("takes a mode from the block's variables", () => {
    const policy = env =>
      plan(When => maps(When).Alias("rule").Validate(nothing), { block: { env } }).rules[0].whileDown;
    expect(policy({ OTHER: "x", PEPR_WATCH_MODE: "overridden" })).toMatchObject([{ failurePolicy: "Fail" }]);
    expect(policy({ KEELSON_VALIDATION_MODES: "rule=audit" })).toMatchObject([{ failurePolicy: "Ignore" }]);
  });

  test("needs no admission for an operator that does not finalize there", () => {
    const operator = When => maps(When).Reconcile(nothing).Finalize(nothing);
    expect(plan(operator).roles).toEqual({ admission: true, watcher: true });
    const { roles, webhooks } = plan(operator, { block: { finalizeAtAdmission: false } });
    expect([roles, webhooks]).toEqual([
      { admission: false, watcher: true },
      { mutate: [], validate: [] },
    ]);
  });

  test("names the subresources that pass a rule by, until a rule is about them", () => {
    const unseen = more =>
      plan(When => {
        When([a.Deployment, a.DaemonSet]).IsUpdated().Validate(nothing);
        When(a.Pod).IsDeleted().Validate(nothing);
        more(When);
      }).rules.flatMap(rule => rule.unseen.map(({ subResource }) => `${rule.binding.kind.kind} ${subResource}`));
    expect(unseen(nothing)).toEqual(["Deployment scale", "Pod eviction"]);
    expect(unseen(When => When(a.Pod).IsCreated().SubResource("eviction").Validate(nothing))).toEqual([
      "Deployment scale",
    ]);
  });

  test.for([
    [scale => scale.Validate(nothing), 0],
    [scale => scale.InNamespace("a", "b", "c").WithNameRegex(/^web/).Validate(nothing), 0],
    [scale => scale.InNamespace("a").Validate(nothing), 1],
    [scale => scale.WithName("web").Validate(nothing), 1],
    [scale => scale.InNamespaceWithLabel("tier").Validate(nothing), 1],
    [scale => scale.Validate(nothing, { mode: "audit" }), 1],
  ])("with %s, %i subresources stay open", ([guard, open]) => {
    const { rules } = plan(When => {
      When(a.Deployment).IsUpdated().InNamespace("a", "b").WithNameRegex(/^web/).WithLabel("x").Validate(nothing);
      guard(When(a.Deployment).IsUpdated().SubResource("scale"));
    });
    expect(rules[0].unseen).toHaveLength(open);
  });

  test("grants what reading the labels of namespaces needs, and nothing for a namespace that cannot exist", () => {
    const { permissions } = plan(
      When => {
        maps(When).InNamespaceWithLabel("tier").Validate(nothing);
        maps(When).InNamespace("a", "team-*").Watch(nothing);
      },
      { block: { namespacedRbac: true } },
    );
    expect(permissions.cluster.derived[0]).toMatchObject({
      resources: ["namespaces"],
      verbs: expect.arrayContaining(["list", "watch"]),
    });
    expect(permissions.confined.map(([namespace]) => namespace)).toEqual(["a"]);
  });
});

test.for([
  [When => When([]), "The list given to When must be one or more different kinds; received []"],
  [When => When([a.Pod, a.Pod]), "one or more different kinds; received [ 'Pod', 'Pod' ]"],
  [When => maps(When).NotByUser("a").Watch(nothing), "NotByUser selects admission requests"],
  [When => maps(When).WithOldOrNewLabel("a").Reconcile(nothing), "WithOldOrNewLabel selects admission requests"],
  [When => When(a.Pod).IsConnected().WithoutLabel("a").Validate(nothing), "does not carry the object"],
  [When => maps(When).Mutate(nothing, { failurePolicy: "ignore" }), 'one of "Fail", "Ignore"; received "ignore"'],
  [When => maps(When).Validate(nothing, { reinvocationPolicy: "IfNeeded" }), 'received "reinvocationPolicy"'],
])("%s is refused", ([declare, message]) => {
  expect(() => defined(declare)).toThrow(message);
});
