import { describe, expect, test } from "vitest";
import type { MutateRequest } from "@keelson/admission";
import { a } from "@keelson/client";
import { Capability, defineModule, describeModule, planOf, readConfig } from "@keelson/module";
import { offline } from "@keelson/testing";

const manifestOf = (block: object) => ({ keelson: { uuid: "test", onError: "reject", ...block } });
const exceptions = { namespace: "waivers" };
const namespace = (name: string, labels = {}) => ({ apiVersion: "v1", kind: "Namespace", metadata: { name, labels } });
const podSpec = (image = "app:latest") => ({ containers: [{ name: "app", image }] });
const pod = (metadata: object = {}, image?: string) => ({
  ...{ apiVersion: "v1", kind: "Pod", spec: podSpec(image) },
  metadata: { name: "legacy-1", namespace: "shop", ...metadata },
});
const exception = (match: unknown, more: object = {}, home = "waivers") => ({
  ...{ apiVersion: "keelson.dev/v1", kind: "PolicyException", metadata: { name: "old", namespace: home } },
  spec: { rules: ["no-latest"], match, reason: "The vendor has no tags", ...more },
});

function rules(more?: (When: Capability["When"]) => void): Capability[] {
  const capability = new Capability({ name: "rules" });
  capability
    .When(a.Pod)
    .IsCreatedOrUpdated()
    .Alias("no-latest")
    .Validate(it => (it.Raw.spec!.containers[0]!.image!.endsWith(":latest") ? it.Deny("pin it") : it.Approve()));
  more?.(capability.When);
  return [capability];
}

const moduleWith = (block: object, objects: object[] = [], more?: Parameters<typeof rules>[0]) =>
  offline({ manifest: manifestOf(block), capabilities: rules(more), objects });
const planWith = (block: object) => planOf(describeModule(defineModule(readConfig(manifestOf(block)), rules())));
const outcome = async (admitted: Promise<{ handled: { outcome: string }[] }>) => (await admitted).handled[0]!.outcome;

test("the block's env changes modes and ignored namespaces, as it does in the pods", async () => {
  const env = { KEELSON_VALIDATION_MODES: "no-latest=warn", PEPR_ADDITIONAL_IGNORED_NAMESPACES: "lab" };
  const { admit } = moduleWith({ env, validationModes: { "no-latest": "enforce" } });
  expect(await outcome(admit(pod()))).toBe("warned");
  expect((await admit(pod({ namespace: "lab" }))).handled).toEqual([]);
});

describe("modes by namespace", () => {
  const byNamespace = (...entries: object[]) => ({ validationModes: { "no-latest": entries } });
  const inProd = { mode: "enforce", namespaceLabels: { tier: "prod" } };
  const staged = byNamespace(inProd, { mode: "warn", namespaces: ["shop", "bank"] }, { mode: "audit" });

  test("the first entry that fits decides, and the code's mode holds where none does", async () => {
    const objects = [namespace("bank", { tier: "prod" }), namespace("shop", { tier: "dev" }), namespace("lab")];
    const outcomes = (block: object) => {
      const { admit } = moduleWith(block, objects);
      return Promise.all(["bank", "shop", "lab"].map(namespace => outcome(admit(pod({ namespace })))));
    };
    expect(await outcomes(staged)).toEqual(["denied", "warned", "audited"]);
    const both = { mode: "audit", namespaces: ["shop", "lab"], namespaceLabels: { tier: "" } };
    expect(await outcomes(byNamespace(both))).toEqual(["denied", "audited", "denied"]);
  });

  test("a Namespace goes by its own labels, and another cluster-scoped object by the last entry", async () => {
    const { admit } = moduleWith(staged, [], When =>
      When([a.Namespace, a.Node])
        .IsCreated()
        .Alias("no-latest")
        .Validate(it => it.Deny("no")),
    );
    expect(await outcome(admit(namespace("new", { tier: "prod" })))).toBe("denied");
    expect(await outcome(admit(namespace("shop")))).toBe("warned");
    expect(await outcome(admit({ ...namespace("shop", { tier: "prod" }), kind: "Node" }))).toBe("audited");
  });

  test("a violation in a namespace whose labels are unknown is not passed", async () => {
    const { admit } = moduleWith(staged);
    await expect(admit(pod())).rejects.toThrow('the Namespace "shop", which is not among the objects');
    expect((await admit(pod({}, "app:1"))).allowed).toBe(true);
  });

  test("a variable's plain mode replaces the list", () => {
    const { webhooks } = planWith({ ...staged, env: { KEELSON_VALIDATION_MODES: "no-latest=warn" } });
    expect(webhooks.validate.map(({ failurePolicy }) => failurePolicy)).toEqual(["Ignore"]);
  });

  test("each namespace meets one webhook entry, which fails closed just where the rule enforces", async () => {
    const places = [
      { namespaces: ["a", "aprod"] },
      { namespaces: ["a", "b", "bdev"] },
      { namespaceLabels: { tier: "prod" } },
    ];
    places.push({ namespaceLabels: { tier: "" } }, {
      namespaces: ["b", "bdev"],
      namespaceLabels: { tier: "dev" },
    } as never);
    const labelled = ["a", "b", "c"].flatMap(name =>
      [{}, { tier: "prod" }, { tier: "dev" }].map(l => namespace(name + (l.tier ?? ""), l)),
    );
    const lists = places.flatMap(first =>
      places.flatMap(second => [
        [
          { mode: "enforce", ...first },
          { mode: "warn", ...second },
        ],
        [{ mode: "audit", ...first }, { mode: "enforce", ...second }, { mode: "warn" }],
      ]),
    );
    for (const list of lists) {
      const { validate } = planWith(byNamespace(...list)).webhooks;
      const { admit } = moduleWith(byNamespace(...list), labelled);
      for (const each of labelled) {
        const labels: Record<string, string> = {
          ...each.metadata.labels,
          "kubernetes.io/metadata.name": each.metadata.name,
        };
        const met = validate.filter(({ namespaceSelector }) =>
          namespaceSelector!.matchExpressions!.every(
            ({ key, operator, values }) =>
              (values ? values.includes(labels[key]!) : key in labels) === ["In", "Exists"].includes(operator),
          ),
        );
        const { allowed } = await admit(pod({ namespace: each.metadata.name }));
        const policies = met.map(({ failurePolicy }) => failurePolicy);
        expect(policies, JSON.stringify([list, labels])).toEqual([allowed ? "Ignore" : "Fail"]);
      }
    }
  });

  test("with more labels than entries have room for, the rest fail closed and a finding says so", () => {
    const many = Array.from({ length: 40 }, (_, at) => ({ mode: "enforce", namespaceLabels: { [`team-${at}`]: "" } }));
    const { webhooks, findings } = planWith(byNamespace(...many, { mode: "audit" }));
    expect(webhooks.validate.map(({ failurePolicy }) => failurePolicy)).toEqual(Array(32).fill("Fail"));
    expect(findings).toMatchObject([{ binding: "no-latest", cause: expect.stringContaining("holds up more") }]);
  });

  test.for<[object, string]>([
    [
      byNamespace({ mode: "warn", namespace: "shop" }),
      "Each key of keelson.validationModes.no-latest[0] must be one of",
    ],
    [byNamespace({ mode: "warn", namespaces: [] }), "no-latest[0].namespaces must be left out, or not empty"],
    [byNamespace({ mode: "warn", namespaceLabels: {} }), "no-latest[0].namespaceLabels must be left out, or not empty"],
    [byNamespace({ mode: "warn", namespaces: ["shop-*"] }), "no-latest[0].namespaces[0] must be 1 to 63 lowercase"],
    [byNamespace({ namespaces: ["shop"] }), "no-latest[0].mode must be one of"],
    [byNamespace(), "no-latest must be left out, or not empty"],
    [{ validationModes: { "no-latets": [inProd] } }, 'one of "no-latest"; received "no-latets"'],
    [{ exceptions: {} }, "keelson.exceptions.namespace must be 1 to 63 lowercase"],
    [{ exceptions: true }, "keelson.exceptions must be an object"],
  ])("%j is refused", ([block, message]) => expect(() => planWith(block)).toThrow(message));

  test.for<[object, string, string]>([
    [byNamespace({ mode: "audit" }, inProd), "mistake", "no-latest[1] never decides"],
    [byNamespace(inProd, { ...inProd, namespaces: ["shop"] }), "mistake", "no-latest[1] never decides"],
    [byNamespace({ mode: "warn", namespaceLabels: { "tier=prod": "" } }), "mistake", "which no object can have"],
    [byNamespace({ mode: "warn", namespaces: ["kube-system"] }), "doubt", "for which no webhook is called"],
    [{ exceptions: { ...exceptions, names: [] } }, "mistake", "keelson.exceptions.names is not a key"],
  ])("%j is a %s", ([block, grade, cause]) => {
    expect(planWith(block).findings).toMatchObject([{ grade, cause: expect.stringContaining(cause) }]);
  });
});

describe("exceptions", () => {
  const judged = (seeded: object, object = pod({ labels: { app: "old" } })) =>
    outcome(moduleWith({ exceptions }, [seeded]).admit(object));

  test.for<[object, string]>([
    [{ namespaces: ["shop"], names: ["legacy-*"], kinds: ["Pod"], labels: { app: "old" } }, "excepted"],
    [{ namespaces: ["bank", "sh*"] }, "excepted"],
    [{ namespaces: ["shop", "bank", "shop"] }, "excepted"],
    [{ namespaces: ["shop", "b*"] }, "excepted"],
    [{ namespaces: ["b*"] }, "denied"],
    [{ names: ["*ga*-1"] }, "excepted"],
    [{ labels: { app: "" } }, "excepted"],
    [{ namespaces: ["bank"], names: ["legacy-*"] }, "denied"],
    [{ names: ["legacy", "legacy.1", "egacy-*", "legacy-1*1"] }, "denied"],
    [{ kinds: ["Deployment", "Pod.apps"] }, "denied"],
    [{ labels: { app: "old", constructor: "" } }, "denied"],
  ])("a pod under %j is %s", async ([match, expected]) => expect(await judged(exception(match))).toBe(expected));

  test("one counts only for its rules, in the block's namespace, and until it expires", async () => {
    const match = { namespaces: ["shop"] };
    expect(await judged(exception(match, { expires: "2999-01-01T00:00:00Z" }))).toBe("excepted");
    expect(await judged(exception(match, { expires: "2001-01-01T00:00:00Z" }))).toBe("denied");
    expect(await judged(exception(match, { rules: ["another"] }))).toBe("denied");
    expect(await judged(exception(match, {}, "shop"))).toBe("denied");
    expect(await outcome(moduleWith({}, [exception(match)]).admit(pod()))).toBe("denied");
  });

  test("it lifts a warning and a failure too, and is not used by what passes", async () => {
    const objects = [exception({ namespaces: ["shop"] })];
    const { admit } = moduleWith({ exceptions, validationModes: { "no-latest": "warn" } }, objects);
    const handled = [{ phase: "validate", name: "no-latest", outcome: "excepted", exception: "old" }];
    expect(await admit(pod())).toMatchObject({ allowed: true, warnings: [], handled });
    expect(await admit({ ...pod(), spec: undefined })).toMatchObject({ allowed: true, warnings: [], handled });
    expect(await outcome(admit(pod({}, "app:1")))).toBe("allowed");
  });

  describe("for a mutation", () => {
    const edits: Record<string, (pod: MutateRequest<a.Pod>) => unknown> = {
      "edits in place": it => it.RemoveLabel("first").Raw.spec!.containers.unshift({ name: "sidecar" }),
      merges: it => it.Merge({ spec: { hostname: "x" } }),
      "edits and throws": it => {
        delete it.Raw.spec;
        throw new Error("oops");
      },
      "edits and hangs": it => {
        it.Raw.spec!.containers[0]!.image = "other";
        return new Promise(() => {});
      },
    };
    const cases = Object.keys(edits).flatMap(how => ["keelson", "pepr"].map(block => [how, block] as const));
    test.for(cases)("one that %s leaves no trace among the others, in a %s block", async ([how, block]) => {
      const admitted = (edit?: (typeof edits)[string]) => {
        const capabilities = rules(When => {
          const pods = () => When(a.Pod).IsCreated();
          pods()
            .Alias("first")
            .Mutate(it => void it.SetLabel("first", "yes"));
          if (edit)
            pods()
              .Alias("lifted")
              .Mutate(edit as () => void);
          pods()
            .Alias("idle")
            .Mutate(() => {});
          pods().Mutate(it => void it.SetLabel("containers", String(it.Raw.spec!.containers.length)));
        });
        const manifest = { [block]: manifestOf({ exceptions, webhookTimeout: 1 }).keelson };
        const objects = [exception({ kinds: ["Pod"] }, { rules: ["lifted", "idle"] })];
        return offline({ manifest, capabilities, objects }).admit(pod({}, "app:1"));
      };
      const { allowed, warnings, object, handled } = await admitted(edits[how]);
      expect({ allowed, warnings, object }).toEqual({ allowed: true, warnings: [], object: (await admitted()).object });
      expect(handled.map(({ outcome }) => outcome)).toEqual(["mutated", "excepted", "unchanged", "mutated", "allowed"]);
    });
  });

  test("a generated name fits only a pattern that any ending would", async () => {
    const generated = pod({ name: undefined, generateName: "legacy-" });
    expect(await judged(exception({ names: ["legacy-*"] }), generated)).toBe("excepted");
    expect(await judged(exception({ names: ["legacy-", "*-"] }), generated)).toBe("denied");
  });

  test("an eviction goes by its pod's kind and name, and not by labels that its sender wrote", async () => {
    const evict = (match: object) =>
      moduleWith({ exceptions }, [exception(match, { rules: ["stay"] })], When =>
        When(a.Pod)
          .IsCreated()
          .SubResource("eviction")
          .Alias("stay")
          .Validate(it => it.Deny("no")),
      ).admit(
        { apiVersion: "policy/v1", kind: "Eviction", metadata: pod({ labels: { app: "old" } }).metadata },
        { resource: "pods/eviction", group: "" },
      );
    expect(await outcome(evict({ kinds: ["Pod"], names: ["legacy-1"] }))).toBe("excepted");
    expect(await outcome(evict({ labels: { app: "old" } }))).toBe("denied");
  });

  test.for(["legacy-1", "legacy-1:80", "https:legacy-1:443"])("a proxy to %s goes by its pod's name", async name => {
    const module = moduleWith({ exceptions }, [exception({ names: ["legacy-1"] }, { rules: ["closed"] })], When =>
      When(a.Pod)
        .IsConnected()
        .Alias("closed")
        .Validate(it => it.Deny("no")),
    );
    const options = { apiVersion: "v1", kind: "PodProxyOptions" };
    const about = { resource: "pods/proxy", name, namespace: pod().metadata.namespace };
    expect(await outcome(module.admit(options, about))).toBe("excepted");
  });

  test.for<[object, string]>([
    [exception({}), "spec.match must name namespaces, names, kinds or labels"],
    [exception({ names: [] }), "spec.match.names must list some strings"],
    [{ ...exception({ kinds: ["Pod"] }), apiVersion: "keelson.dev/v1beta1" }, "apiVersion must be keelson.dev/v1;"],
    [exception({ labels: {} }), "spec.match.labels must map some keys"],
    [exception({ kinds: ["Pod"], namespace: "shop" }), "each key of spec.match must be one of"],
    [exception({ kinds: ["Pod"] }, { expires: "tomorrow" }), "spec.expires must be a time"],
    [exception({ kinds: ["Pod"] }, { reason: undefined }), "spec.reason must say why"],
  ])("one that a server would refuse is refused: %#", ([bad, message]) => {
    expect(() => moduleWith({ exceptions }, [bad])).toThrow(`In the PolicyException "old", ${message}`);
  });

  test("a module without the key gets no kind, watcher or permission for them", () => {
    const [plain, excepting] = [planWith({}), planWith({ exceptions })];
    expect(plain).toMatchObject({ crds: [], watches: [], roles: { watcher: false } });
    expect(JSON.stringify(plain.permissions)).not.toMatch(/policyexceptions|replicasets/);
    expect(excepting).toMatchObject({ crds: [{ metadata: { name: "policyexceptions.keelson.dev" } }], findings: [] });
    expect(excepting.webhooks).toEqual(plain.webhooks);
  });

  describe("for a workload", () => {
    const ownedBy = ({ apiVersion, kind, metadata: { name, uid } }: ReturnType<typeof workload>) => ({
      ownerReferences: [{ apiVersion, kind, name, uid, controller: true }],
    });
    const workload = (kind: string, metadata: object, image?: string, more = {}) => ({
      ...{ apiVersion: kind.endsWith("Job") ? "batch/v1" : "apps/v1", kind },
      metadata: { name: "made", namespace: "shop", uid: kind, ...metadata },
      spec: { template: { spec: podSpec(image) }, jobTemplate: { spec: { template: { spec: podSpec(image) } } } },
      ...more,
    });
    const userInfo = { username: "system:kube-controller-manager" };
    const forShop = exception({ kinds: ["Deployment.apps", "CronJob"], names: ["shop"] });
    const through = (top: ReturnType<typeof workload>, middle: ReturnType<typeof workload>) =>
      outcome(moduleWith({ exceptions }, [forShop, top, middle]).admit(pod(ownedBy(middle)), { userInfo }));
    const deployment = workload("Deployment", { name: "shop" });
    const replicaSet = workload("ReplicaSet", ownedBy(deployment));

    test("it covers what is stored or stands for its pods, and no namesake's", async () => {
      const { admit } = moduleWith({ exceptions }, [forShop, deployment, replicaSet]);
      expect(await outcome(admit(pod(ownedBy(replicaSet))))).toBe("denied");
      expect(await outcome(admit(pod(ownedBy(replicaSet)), { stored: true }))).toBe("excepted");
      expect(await outcome(admit(pod(), { madeBy: deployment }))).toBe("excepted");
      expect(await through(workload("Deployment", { name: "shop", uid: "new" }), replicaSet)).toBe("denied");
    });

    test("it does not cover a ReplicaSet that merely claims the Deployment", async () => {
      const labelled = (labels: object) =>
        workload("ReplicaSet", ownedBy(deployment), undefined, {
          spec: { template: { metadata: { labels }, spec: podSpec() } },
        });
      expect(await through(deployment, labelled({ "pod-template-hash": "1" }))).toBe("excepted");
      expect(await through(deployment, labelled({ admin: "yes" }))).toBe("denied");
      expect(await through(deployment, workload("ReplicaSet", ownedBy(deployment), "other:latest"))).toBe("denied");
    });

    test("it covers an earlier revision only while the rollout lasts", async () => {
      const edited = { name: "shop", generation: 2, managedFields: [{ time: "2027-01-02T00:00:00Z" }] };
      const at = (reason: string) =>
        workload("Deployment", edited, "app:2", {
          status: { observedGeneration: 2, conditions: [{ type: "Progressing", reason }] },
        });
      const from = (day: string) =>
        workload("ReplicaSet", { ...ownedBy(deployment), creationTimestamp: `${day}T00:00:00Z` });
      expect(await through(at("ReplicaSetUpdated"), from("2027-01-01"))).toBe("excepted");
      expect(await through(at("ReplicaSetUpdated"), from("2027-01-03"))).toBe("denied");
      expect(await through(at("NewReplicaSetAvailable"), from("2027-01-01"))).toBe("denied");
    });

    test("it covers a Job that has the CronJob's template, or that the CronJob runs", async () => {
      const cronJob = workload("CronJob", { name: "shop" });
      const other = workload("Job", ownedBy(cronJob), "other:latest");
      expect(await through(cronJob, workload("Job", ownedBy(cronJob)))).toBe("excepted");
      expect(await through(cronJob, other)).toBe("denied");
      expect(await through({ ...cronJob, ...{ status: { active: [{ uid: "Job" }] } } }, other)).toBe("excepted");
    });

    test("an update cannot slip past a mutation by claiming the owner", async () => {
      const lifting = exception(forShop.spec.match as object, { rules: ["unprivileged"] });
      const { admit } = moduleWith({ exceptions }, [lifting, deployment, replicaSet], When =>
        When(a.Pod)
          .IsCreatedOrUpdated()
          .Alias("unprivileged")
          .Mutate(async it => void it.RemoveLabel("admin")),
      );
      const claiming = (labels: object) => pod({ ...ownedBy(replicaSet), labels }, "app:1");
      const updated = (before: object, after: object) =>
        outcome(admit(claiming(after), { oldObject: claiming(before) }));
      expect(await updated({}, { admin: "yes" })).toBe("mutated");
      // Only the controller's own pod can have got in with the label.
      expect(await updated({ admin: "yes" }, { admin: "yes", seen: "yes" })).toBe("excepted");
      expect(await updated({ admin: "yes" }, { admin: "root" })).toBe("mutated");
    });

    test("an update cannot bring a violation into a pod that claims the owner", async () => {
      const { admit } = moduleWith({ exceptions }, [forShop, deployment, replicaSet], When =>
        When(a.Pod)
          .IsUpdated()
          .Alias("no-latest")
          .Validate(it => (it.HasLabel("debug") ? it.Deny("no") : it.Approve())),
      );
      const claiming = (labels: object, image?: string) => pod({ ...ownedBy(replicaSet), labels }, image);
      const allows = async (object: ReturnType<typeof pod>, oldObject: typeof object) =>
        (await admit(object, { oldObject })).allowed;
      expect(await allows(claiming({ seen: "yes" }), claiming({}))).toBe(true);
      expect(await allows(claiming({ debug: "yes" }), claiming({}))).toBe(false);
      expect(await allows(claiming({}), claiming({}, "app:1"))).toBe(false);
      expect(await allows(claiming({}), pod())).toBe(false);
    });
  });
});

test.for([
  [{}, { old: "" }, "mutated"],
  [{ old: "" }, {}, "excepted"],
])("a resize of a pod with the labels %j, which claims %j, is %s", async ([stored, claimed, expected]) => {
  const waiver = exception({ labels: { old: "" } }, { rules: ["cap"] });
  const { admit } = moduleWith({ exceptions }, [waiver], When =>
    When(a.Pod)
      .IsUpdated()
      .Alias("cap")
      .Mutate(({ Raw }) => void (Raw.spec.priority = 1)),
  );
  const options = { resource: "pods/resize", oldObject: pod({ labels: stored }) };
  expect(await outcome(admit(pod({ labels: claimed }), options))).toBe(expected);
});
