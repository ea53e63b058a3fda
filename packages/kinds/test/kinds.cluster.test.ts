import { a } from "@keelson/client";
import { defineKind, diffCrds, ensureCrds, pruneCrd, retireVersions } from "@keelson/kinds";
import { describe, vi } from "vitest";
import { z } from "zod";
import { test, uniqueName, patience } from "../../../tools/test-support/src/index.js";
import { clientFor, firstSite, liveCrd, names, secondSite, serve } from "./support.js";

const newGroup = () => `${uniqueName("kinds")}.example.com`;
/** A changed CRD takes effect a moment after it is written. */
const soon = attempt => vi.waitFor(attempt, patience);
const quickly = { settleMs: 500, perSecond: 1000 };

describe.concurrent("a defined kind", () => {
  test("is enforced by the API server as its schema says", async ({ cluster, namespace, expect, onTestFinished }) => {
    const client = clientFor({ cluster, onTestFinished });
    const port = z.object({ name: z.string().max(20), port: z.int().meta({ immutable: true }) });
    const Site = defineKind({
      ...{ ...names(newGroup()), version: "v1", shortNames: [uniqueName("st")], description: "A site." },
      spec: z
        .object({
          replicas: z.int().min(1).default(2).describe("How many."),
          ratio: z.number().positive().optional(),
          host: z.hostname().optional(),
          mail: z.email().optional(),
          code: z.string().startsWith("a").regex(/^[a-z\u00e9]+$/).optional(), // prettier-ignore
          tier: z.enum(["free", "paid"]).optional(),
          note: z.string().nullable().optional(),
          since: z.iso.datetime().optional(),
          labels: z.record(z.string(), z.string()).optional(),
          surge: z.union([z.int().min(0), z.string().regex(/%$/)]).optional(),
          ports: z.array(port).max(9).meta({ listKeys: ["name"] }).optional(), // prettier-ignore
          place: z.object({ namespace: z.string().max(63).meta({ immutable: true }) }).optional(),
          template: z.custom().meta({ embedded: true }).optional(),
          child: z.custom().meta({ embedded: "resource" }).optional(),
          any: z.unknown().optional(),
        })
        .meta({ rules: [{ rule: "self.replicas < 10", message: "too many" }] }),
      status: z.object({ replicas: z.int().optional(), selector: z.string().optional() }),
      scale: { spec: ".spec.replicas", status: ".status.replicas", selector: ".status.selector" },
      columns: [
        { name: "Replicas", jsonPath: ".spec.replicas" },
        { name: "Ready", jsonPath: '.status.conditions[?(@.type=="Ready")].status' },
      ],
      selectable: [".spec.host"],
      rules: [{ rule: "self.metadata.name.size() < 9", message: "a short name" }],
    });
    const reasons = [];
    await ensureCrds({
      client,
      crds: [Site.crd],
      signal: AbortSignal.timeout(60_000),
      onWaiting: r => reasons.push(r),
    }).catch(() => expect.fail(reasons.join()));
    expect(diffCrds(await liveCrd(client, Site), Site.crd)).toEqual([]);

    const at = { name: "blog", namespace };
    const spec = {
      ...{ host: "a.example.com", mail: "a@example.com", code: "aé", note: null, since: "2026-01-01T00:00:00Z" },
      ...{ surge: "5%", labels: { a: "b" }, ports: [{ name: "web", port: 80 }], place: { namespace: "x" } },
      ...{ template: { metadata: { labels: { a: "b" } }, spec: { containers: [{ name: "c" }] } }, any: [null, {}] },
    };
    await client.apply(Site, { metadata: at, spec });
    await client.apply(Site, { metadata: at, spec: { ports: [{ name: "dns", port: 53 }] } }, { fieldManager: "other" });
    const ports = [...spec.ports, { name: "dns", port: 53 }];
    expect((await client.get(Site, at)).spec).toEqual({ ...spec, ports, replicas: 2 });

    for (const [patch, message] of [
      [{ replicas: 0 }, "greater than or equal to 1"],
      [{ replicas: 10 }, "too many"],
      [{ ratio: 0 }, "greater than 0"],
      [{ host: "no host" }, "spec.host"],
      [{ mail: "nobody" }, "spec.mail"],
      [{ code: "b" }, "spec.code"],
      [{ code: "a1" }, "spec.code"],
      [{ tier: "gold" }, "Unsupported value"],
      [{ since: "today" }, "spec.since"],
      [{ labels: { a: 1 } }, "spec.labels.a"],
      [{ surge: -1 }, "spec.surge"],
      [{ surge: "5" }, "spec.surge"],
      [{ ports: [ports[0], ports[0]] }, "Duplicate value"],
      [{ ports: [{ name: "web", port: 81 }] }, "is immutable"],
      [{ place: { namespace: "y" } }, "is immutable"],
      [{ place: null }, "place.namespace is immutable"],
      [{ child: { spec: {} } }, "spec.child.kind"],
    ]) {
      await expect(client.patch(Site, at, { spec: patch }, { dryRun: true })).rejects.toThrow(message);
    }
    await expect(client.create(Site, { metadata: { namespace, name: "very-long" }, spec })).rejects.toThrow("a short");

    await client.K8s(Site).InNamespace(namespace).Scale(3, "blog");
    const status = { observedGeneration: 1, conditions: [{ type: "Ready", status: "True" }] };
    expect((await client.patch(Site, at, { status }, { subresource: "status" })).status).toEqual(status);
    const { rows } = await client.request({
      ...{
        method: "GET",
        path: `/apis/${Site.crd.spec.group}/v1/sites`,
        query: { fieldSelector: `spec.host=${spec.host}` },
      },
      headers: { accept: "application/json;as=Table;v=v1;g=meta.k8s.io" },
    });
    expect(rows[0].cells).toEqual(["blog", 3, "True", expect.any(String)]);
  });

  test("keeps each check when more are added to a schema", async ({ cluster, namespace, expect, onTestFinished }) => {
    const client = clientFor({ cluster, onTestFinished });
    const not = text => ({ rules: [{ rule: `string(self) != '${text}'`, message: `not ${text}` }] });
    const name = z.string().max(9).meta(not("1"));
    const layered = {
      again: name.meta(not("2")),
      optional: name.optional().meta(not("2")),
      nullable: name.nullable().meta(not("2")),
      named: name.meta({ id: uniqueName("name") }).default("0").meta(not("2")), // prettier-ignore
      either: z.union([z.int().meta(not("2")), name]),
    };
    const formatted = { url: z.url().regex(/^https:/), host: z.hostname().endsWith(".com") };
    const spec = z.object({ ...layered, ...formatted }).partial();
    const Site = defineKind({ ...names(newGroup()), version: "v1", spec });
    await ensureCrds({ client, crds: [Site.crd] });
    const create = spec => client.create(Site, { metadata: { name: "blog", namespace }, spec }, { dryRun: true });

    await create({ again: "3", either: 3, url: "https://example.com", host: "example.com" });
    for (const field of Object.keys(layered)) {
      for (const text of ["1", "2"]) await expect(create({ [field]: text })).rejects.toThrow(`not ${text}`);
    }
    await expect(create({ url: "https://no host" })).rejects.toThrow("spec.url");
    await expect(create({ url: "http://example.com" })).rejects.toThrow("spec.url");
    await expect(create({ host: "no host.com" })).rejects.toThrow("spec.host");
  });

  test("loses nothing to clients of either version", async ({ cluster, namespace, expect, onTestFinished }) => {
    const client = clientFor({ cluster, onTestFinished });
    const Site = secondSite(newGroup());
    const Old = Site.older.v1alpha1;
    await serve({ cluster, onTestFinished }, Site);
    const at = { name: "blog", namespace };
    const spec = async () => (await client.get(Site, at)).spec;

    await client.apply(Site, { metadata: at, spec: { note: "mine", owner: "me" } }, { fieldManager: "new" });
    await soon(() => client.apply(Old, { metadata: at, spec: { size: 5, legacy: "x" } }, { fieldManager: "old" }));
    await client.patch(Old, at, { status: { url: "u" } }, { subresource: "status" });
    await client.replace(Old, await client.get(Old, at));
    expect(await spec()).toEqual({ replicas: 5, note: "mine", owner: "me" });
    expect((await client.get(Old, at)).spec).toEqual({ size: 5, legacy: "x" });

    // What a manager no longer applies goes, and nothing else does.
    await client.apply(Site, { metadata: at, spec: { owner: "me" } }, { fieldManager: "new" });
    expect(await spec()).toEqual({ replicas: 5, owner: "me" });
    expect((await client.get(Old, at)).spec).toEqual({ size: 5, legacy: "x" });
    await client.apply(Old, { metadata: at, spec: { legacy: "y" } }, { fieldManager: "old" });
    expect(await spec()).toEqual({ replicas: 2, owner: "me" });
    expect((await client.get(Old, at)).spec).toEqual({ size: 2, legacy: "y" });
  });

  test.for([
    ["v1", "v2"],
    ["v2", "v1"],
  ])(
    "stored as %s, keeps a new field that the previous release converts from %s",
    async ([stored, written], { cluster, namespace, expect, onTestFinished }) => {
      const context = { cluster, onTestFinished };
      const [client, group, same] = [clientFor(context), newGroup(), ({ spec }) => ({ spec })];
      const release = more => {
        const spec = z.object({ ...more, ports: z.array(z.object({ name: z.string(), ...more })) });
        return defineKind({
          ...names(group),
          version: "v2",
          stored,
          spec,
          older: { v1: { spec, up: same, down: same } },
        });
      };
      const [Previous, Next] = [
        release({}),
        release({ mode: z.string().default("auto"), note: z.string().optional() }),
      ];
      const at = { name: "blog", namespace };
      const kind = version => ({ ...Next.groupVersionKind, version });
      const mine = { mode: "manual", note: "mine" };
      const spec = { ...mine, ports: [{ name: "web", ...mine }] };

      const previous = await serve(context, Previous);
      await ensureCrds({ client, crds: [Next.crd], converter: previous.address });
      await soon(() => client.create(kind(written), { metadata: at, spec }, { fieldValidation: "Strict" }));
      previous.stop();
      await serve(context, Next);
      expect((await soon(() => client.get(kind(written), at))).spec).toEqual(spec);

      await client.patch(kind(written), at, { spec: { mode: "auto" } });
      for (const version of [written, stored]) {
        expect((await client.get(kind(version), at)).spec).toEqual({ ...spec, mode: "auto" });
      }
    },
  );

  test("is migrated across a crash, rolled back, and brought forward again", async ({
    cluster,
    namespace,
    link,
    expect,
    onTestFinished,
  }) => {
    const context = { cluster, onTestFinished };
    const client = clientFor({ cluster, onTestFinished });
    const group = newGroup();
    const [First, Second] = [firstSite(group), secondSite(group)];
    const stored = async () => (await liveCrd(client, Second)).status.storedVersions;
    const ats = ["a", "b", "c", "d", "e"].map(name => ({ name, namespace }));
    await ensureCrds({ client, crds: [First.crd] });
    for (const metadata of ats) await client.apply(First, { metadata, spec: { size: 3, legacy: "old" } });

    const second = await serve(context, Second);
    expect(await stored()).toEqual(["v1alpha1"]);
    const crash = new AbortController();
    const isRewrite = ({ method, path }) => method === "PATCH" && path.includes(`/${namespace}/sites/`);
    link.respondWith(403, { match: request => isRewrite(request) && /sites\/[de]/.test(request.path), times: 2 });
    const leader = clientFor(context, link.kubeconfig);
    const crashed = Second.migrate({ client: leader, ...quickly, signal: crash.signal }).catch(() => "crashed");
    await vi.waitUntil(() => link.requests.filter(isRewrite).length === 5, { ...patience, interval: 1 });
    crash.abort();
    expect([await crashed, await stored()]).toEqual(["crashed", ["v1alpha1", "v1"]]);
    link.clearRequests();
    await Second.migrate({ client: leader, ...quickly });
    expect(link.requests.filter(isRewrite).map(({ path }) => path.split("/").at(-2))).not.toContain("a");
    expect(await stored()).toEqual(["v1"]);
    await client.apply(Second, { metadata: ats[0], spec: { note: "new" } }, { fieldManager: "new" });

    await retireVersions({ client, crd: First.crd, ...quickly });
    second.stop();
    await ensureCrds({ client, crds: [First.crd] });
    expect(await stored()).toEqual(["v1alpha1"]);
    await soon(() => client.apply(First, { metadata: ats[0], spec: { size: 4, legacy: "old" } }));
    expect((await client.list(First)).items.map(({ spec }) => spec.size + spec.legacy).join()).toBe(
      "4old,3old,3old,3old,3old",
    );

    await serve(context, Second);
    await Second.migrate({ client, ...quickly });
    expect([await stored(), (await client.get(Second, ats[0])).spec]).toEqual([["v1"], { replicas: 4, note: "new" }]);

    const Third = secondSite(group, { older: {} });
    await pruneCrd({ client, crd: Third.crd, ...quickly });
    expect(diffCrds(await liveCrd(client, Third), Third.crd)).toEqual([]);
    await soon(() => client.apply(Third, { metadata: ats[0], spec: { note: "last" } }, { fieldManager: "new" }));
    expect((await client.list(Third)).items.map(({ spec }) => spec.replicas)).toEqual([4, 3, 3, 3, 3]);
  });
});

describe.concurrent("server-side apply through two versions", () => {
  const text = z.string().optional();
  const same = ({ spec, status }) => ({ spec, status });
  const shapeOf = (more, mode) => ({
    spec: z.object({
      title: text,
      [mode]: z.string().default("auto"),
      ports: z
        .array(z.object({ name: z.string(), ...more }))
        .meta({ listKeys: ["name"] })
        .optional(),
    }),
    status: z.object({ url: text, ...more }),
  });

  /** Applies each step as its manager, and gives the object in both versions. */
  async function applied({ cluster, namespace, onTestFinished }, steps, more = { note: text }) {
    const v1 = { ...shapeOf({}, "oldMode"), up: same, down: same };
    const Site = defineKind({ ...names(newGroup()), version: "v2", ...shapeOf(more, "mode"), older: { v1 } });
    const client = clientFor({ cluster, onTestFinished });
    await serve({ cluster, onTestFinished }, Site);
    const [at, kinds] = [
      { name: "blog", namespace },
      { v1: Site.older.v1, v2: Site },
    ];
    await soon(() => client.create(kinds.v1, { metadata: at }, { dryRun: true }));
    for (const [fieldManager, version, content] of steps) {
      const options = { fieldManager, force: true, subresource: content.status && "status" };
      await client.apply(kinds[version], { metadata: at, ...content }, options);
    }
    return { v1: await client.get(kinds.v1, at), v2: await client.get(Site, at) };
  }

  test("keeps a field that is all that is left of its parent", async ({
    cluster,
    namespace,
    expect,
    onTestFinished,
  }) => {
    const { v2 } = await applied({ cluster, namespace, onTestFinished }, [
      ["user", "v1", { spec: { title: "a" } }],
      ["operator", "v2", { status: { url: "u" } }],
      ["operator", "v2", { status: { note: "n" } }],
    ]);
    expect(v2.status).toEqual({ note: "n" });
  });

  test("lets a manager change its version", async ({ cluster, namespace, expect, onTestFinished }) => {
    const { v2 } = await applied({ cluster, namespace, onTestFinished }, [
      ["other", "v2", { spec: { title: "a" } }],
      ["user", "v1", { spec: { oldMode: "x" } }],
      ["user", "v2", { spec: { title: "b" } }],
    ]);
    expect(v2.spec.title).toBe("b");
  });

  test("removes a field from just the item that lost it", async ({ cluster, namespace, expect, onTestFinished }) => {
    const [web, dns] = ["web", "dns"].map(name => ({ name, note: name }));
    const { v2 } = await applied({ cluster, namespace, onTestFinished }, [
      ["old", "v1", { spec: { title: "a" } }],
      ["new", "v2", { spec: { ports: [web, dns] } }],
      ["new", "v2", { spec: { ports: [{ name: "web" }, dns] } }],
    ]);
    expect(v2.spec.ports).toEqual([{ name: "web" }, dns]);
  });

  test("removes a part of a field that one version lacks", async ({ cluster, namespace, expect, onTestFinished }) => {
    const hosts = z.array(z.object({ name: z.string() })).meta({ listKeys: ["name"] });
    const tls = z.object({ secret: text, issuer: text, hosts }).optional();
    const status = (...names) => ({ tls: { secret: "s", hosts: names.map(name => ({ name })) } });
    const steps = [
      ["old", "v1", { spec: { title: "a" } }],
      ["new", "v2", { status: { tls: { ...status("c", "a", "b").tls, issuer: "i" } } }],
      ["new", "v2", { status: status("c", "b") }],
    ];
    const { v2 } = await applied({ cluster, namespace, onTestFinished }, steps, { tls });
    expect(v2.status).toEqual(status("c", "b"));
  });

  test("does not reset a field to its default", async ({ cluster, namespace, expect, onTestFinished }) => {
    const steps = [
      ["new", "v2", { spec: { mode: "m", ports: [{ name: "web" }] } }],
      ["old", "v1", { spec: { oldMode: "x", title: "a" } }],
      ["old", "v1", { spec: { oldMode: "y" } }],
    ];
    const { v1 } = await applied({ cluster, namespace, onTestFinished }, steps, { note: text.default("none") });
    expect(v1.spec.oldMode).toBe("y");
  });
});

describe.concurrent("a release that starts", () => {
  /** A hand-written CRD, from each version's spec fields. The last version is stored. */
  function crdOf(group, versions) {
    const entries = Object.entries(versions).map(([name, properties], index, all) => {
      const status = { type: "object", properties: { phase: { type: "string" } } };
      const schema = { type: "object", properties: { spec: { type: "object", properties }, status } };
      const storage = index === all.length - 1;
      return { name, served: true, storage, subresources: { status: {} }, schema: { openAPIV3Schema: schema } };
    });
    const spec = { group, scope: "Namespaced", names: { kind: "Site", plural: "sites" }, versions: entries };
    return { metadata: { name: `sites.${group}` }, spec };
  }
  const text = { type: "string" };
  const open = { type: "object", "x-kubernetes-preserve-unknown-fields": true };
  const nested = { type: "object", properties: { a: text } };
  const listOf = items => ({ type: "array", items });

  test.for([
    ["a field", { v1: {} }, { v1: { added: text } }, "x"],
    [
      "a field of list items",
      { v1: { added: listOf({ type: "object" }) } },
      { v1: { added: listOf(nested) } },
      [{ a: "x" }],
    ],
    ["unknown fields", { v1: { added: nested } }, { v1: { added: open } }, { b: "x" }],
    ["a map", { v1: { added: nested } }, { v1: { added: { type: "object", additionalProperties: text } } }, { b: "x" }],
    [
      "what its own type has no place for",
      { v1: { added: { ...listOf(nested), "x-kubernetes-list-type": "atomic" } } },
      { v1: { added: { "x-kubernetes-preserve-unknown-fields": true } } },
      { b: "x" },
    ],
    ["an object where it has a string", { v1: { added: text } }, { v1: { added: nested } }, { a: "x" }],
    ["another version's field", { v1: {} }, { v1: {}, v2: { added: text } }, "x"],
  ])(
    "keeps %s, whether it is the earlier release or the later",
    async ([, narrow, wide, added], { cluster, namespace, expect, onTestFinished }) => {
      const client = clientFor({ cluster, onTestFinished });
      await Promise.all(
        [[narrow, wide], [wide]].map(async history => {
          const group = newGroup();
          const start = versions =>
            ensureCrds({ client, crds: [crdOf(group, versions)], signal: AbortSignal.timeout(60_000) });
          const kind = version => ({ group, version, kind: "Site" });
          const [at, newest] = [{ name: "blog", namespace }, kind(Object.keys(wide).at(-1))];
          for (const versions of history) await start(versions);
          await soon(() => client.apply(newest, { metadata: at, spec: { added } }));

          await start(narrow);
          // The server has taken up the CRD once it shows this column.
          const column = { name: "Seen", type: "string", jsonPath: ".status.phase" };
          const patch = [{ op: "add", path: "/spec/versions/0/additionalPrinterColumns", value: [column] }];
          const { spec } = await client.patch(a.CustomResourceDefinition, { name: `sites.${group}` }, patch);
          const path = `/apis/${group}/${spec.versions[0].name}/sites`;
          const headers = { accept: "application/json;as=Table;v=v1;g=meta.k8s.io" };
          await expect
            .poll(async () => JSON.stringify(await client.request({ method: "GET", path, headers })))
            .toContain("Seen");
          await client.patch(kind("v1"), at, { status: { phase: "Ready" } }, { subresource: "status" });
          expect((await client.get(newest, at)).spec).toEqual({ added });
        }),
      );
    },
  );

  const ruled = optionalOldSelf => {
    const rules = [{ rule: "oldSelf != oldSelf", optionalOldSelf }];
    return { spec: { ...nested, "x-kubernetes-validations": rules } };
  };
  test.for([
    ["a limit on the name", {}, { metadata: { type: "object", properties: { name: { ...text, maxLength: 2 } } } }],
    [
      "a check of a field that was unknown",
      { spec: open },
      { spec: { ...open, properties: { a: { "x-kubernetes-preserve-unknown-fields": true, enum: ["y"] } } } },
    ],
    ["a rule about changes that now runs on creation", ruled(undefined), ruled(true)],
  ])("is known to break with %s", async ([, ...roots], { cluster, namespace, expect, onTestFinished }) => {
    const client = clientFor({ cluster, onTestFinished });
    const group = newGroup();
    const [before, after] = roots.map(root => {
      const crd = crdOf(group, { v1: { a: text } });
      Object.assign(crd.spec.versions[0].schema.openAPIV3Schema.properties, root);
      return crd;
    });
    const site = { metadata: { name: "blog", namespace }, spec: { a: "x" } };
    const create = () => client.create({ group, version: "v1", kind: "Site" }, site, { dryRun: true });
    await ensureCrds({ client, crds: [before] });
    await create();
    await ensureCrds({ client, crds: [after], signal: AbortSignal.timeout(60_000) });
    await soon(() => expect(create()).rejects.toThrow("422"));
    expect(diffCrds(before, after)).toContainEqual(expect.objectContaining({ breaking: true }));
  });

  test("finds another version's field after the objects were moved back to its own", async ({
    cluster,
    namespace,
    expect,
    onTestFinished,
  }) => {
    const client = clientFor({ cluster, onTestFinished });
    const group = newGroup();
    const [first, second] = [crdOf(group, { v1: {} }), crdOf(group, { v1: {}, v2: { added: text } })];
    const [at, v2] = [
      { name: "blog", namespace },
      { group, version: "v2", kind: "Site" },
    ];
    await ensureCrds({ client, crds: [second] });
    await client.apply(v2, { metadata: at, spec: { added: "x" } });

    await retireVersions({ client, crd: first, ...quickly });
    expect((await liveCrd(client, { crd: first })).status.storedVersions).toEqual(["v1"]);
    await ensureCrds({ client, crds: [first] });
    await ensureCrds({ client, crds: [second] });
    expect((await soon(() => client.get(v2, at))).spec).toEqual({ added: "x" });
  });

  test("does not count objects as moved while their kind answers 404", async ({
    cluster,
    link,
    namespace,
    expect,
    onTestFinished,
  }) => {
    const client = clientFor({ cluster, onTestFinished }, link.kubeconfig);
    const group = newGroup();
    const [first, second] = [crdOf(group, { v1: {} }), crdOf(group, { v1: {}, v2: {} })];
    await ensureCrds({ client, crds: [second] });
    await client.apply({ group, version: "v2", kind: "Site" }, { metadata: { name: "blog", namespace } });

    link.respondWith(404, { match: ({ path }) => path.includes("/sites/blog") });
    await expect(retireVersions({ client, crd: first, ...quickly })).rejects.toThrow(
      "1 of 1 objects were not rewritten",
    );
    expect((await liveCrd(client, { crd: first })).status.storedVersions).toContain("v2");
  });

  test("leaves a later declaration in force, until it is deliberately replaced", async ({
    cluster,
    expect,
    onTestFinished,
  }) => {
    const client = clientFor({ cluster, onTestFinished });
    const group = newGroup();
    const crd = (maxLength, more = {}) => crdOf(group, { v1: { a: { ...text, maxLength }, ...more } });
    const release = version => ({ name: "sites", version });
    const fields = async () =>
      (await liveCrd(client, { crd: crd(0) })).spec.versions[0].schema.openAPIV3Schema.properties.spec.properties;
    const start = async (version, declared) => {
      await ensureCrds({ client, crds: [declared], release: release(version) });
      return (await fields()).a.maxLength;
    };
    expect([
      await start("1.9.0", crd(1)),
      await start("1.9.0", crd(2)),
      await start("1.9.0", crd(1)),
      await start("1.10.0", crd(1)),
      await start("1.9.1", crd(3, { fix: text })),
    ]).toEqual([1, 2, 2, 1, 1]);
    expect(Object.keys(await fields())).toEqual(["a", "fix"]);

    await pruneCrd({ client, crd: crd(4), release: release("1.0.0") });
    expect(await fields()).toEqual({ a: { ...text, maxLength: 4 } });
  });

  test("does not overwrite a CRD that another created after it looked", async ({
    cluster,
    link,
    expect,
    onTestFinished,
  }) => {
    const context = { cluster, onTestFinished };
    const group = newGroup();
    const [client, late] = [clientFor({ cluster, onTestFinished }), clientFor(context, link.kubeconfig)];
    const later = crdOf(group, { v1: { added: text } });
    await ensureCrds({ client, crds: [later] });
    link.respondWith(404, { match: ({ path }) => path.endsWith(`sites.${group}`), times: 1 });
    await ensureCrds({ client: late, crds: [crdOf(group, { v1: {} })] });
    expect(diffCrds(later, await liveCrd(client, { crd: later }))).toEqual([]);
  });
});
