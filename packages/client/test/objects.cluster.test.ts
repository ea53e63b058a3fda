import { inspect } from "node:util";
import { a, ApiError, Client, RegisterKind, isMissingKind, isMissingObject } from "@keelson/client";
import { describe, expect } from "vitest";
import { defineKind, setServed, serviceAccount, uniqueName } from "../../../tools/test-support/src/index.js";
import { base64, configMap, failure, test } from "./support.js";

describe.concurrent("objects", () => {
  test("are created, read, replaced, patched and deleted over one connection", async ({ client, namespace, link }) => {
    const at = { namespace, name: "one" };
    const created = await client.create(a.ConfigMap, configMap(namespace, "one", { a: "1" }));
    await client.replace(a.ConfigMap, { ...created, data: { b: "2" } });
    expect(await failure(client.replace(a.ConfigMap, created))).toMatchObject({ status: 409, reason: "Conflict" });
    await client.patch(a.ConfigMap, at, { data: { c: "3" } });
    await client.patch(a.ConfigMap, at, [{ op: "remove", path: "/data/b" }]);
    expect((await client.get(a.ConfigMap, at, { retry: false })).data).toEqual({ c: "3" });
    expect((await failure(client.delete(a.ConfigMap, at, { preconditions: { uid: "other" } }))).status).toBe(409);
    expect(await client.delete(a.ConfigMap, at)).toBe(true);
    expect(await client.delete(a.ConfigMap, at)).toBe(false);
    await client.create(a.ConfigMap, configMap(namespace, "one"), { dryRun: true });
    expect(await client.find(a.ConfigMap, at, { retry: false })).toBeUndefined();
    expect(link.connections).toBe(1);
  });

  test("keep any text through apply and a fragmented reply", async ({ client, namespace, link }) => {
    const data = { text: "é😀 \u007f\u0085\u009f\u2028\ufeff\uffff\0\t\n\"'\\/<>: #" };
    link.fragment(3);
    expect((await client.apply(a.ConfigMap, configMap(namespace, "text", data))).data).toEqual(data);
  });

  test("take text that was cut inside a character alike by apply and by create", async ({ client, namespace }) => {
    const data = { cut: "a😀".slice(0, 2), rest: "😀".slice(1), spelt: "\\ud83d", after: "\\\ud83d" };
    const created = await client.create(a.ConfigMap, configMap(namespace, "created", data));
    expect((await client.apply(a.ConfigMap, configMap(namespace, "applied", data))).data).toEqual(created.data);
  });

  test("with odd names are reached by those names", async ({ client, namespace }) => {
    for (const name of ["system:a b", "what?watch=true", "a#b", "é&+"]) {
      await client.apply(a.Role, { metadata: { namespace, name } });
      expect((await client.get(a.Role, { namespace, name })).metadata?.name).toBe(name);
    }
  });

  test("are not addressed by a name that means something else", async ({ client, namespace, link }) => {
    for (const name of ["..", ".", "", "a/status", undefined!]) {
      await expect(client.delete(a.ConfigMap, { namespace, name })).rejects.toThrow("name must be");
      await expect(client.find(a.ConfigMap, { namespace, name })).rejects.toThrow("name must be");
    }
    await expect(client.delete(a.ConfigMap, { name: "x" })).rejects.toThrow("no namespace was given");
    expect(link.requests.map(request => request.path)).toEqual(["/api/v1"]);
  });
});

describe.concurrent("lists", () => {
  const fill = (client, namespace) =>
    Promise.all([..."abcde"].map(name => client.create(a.ConfigMap, configMap(namespace, name, { name }))));

  test("are paged from one snapshot, with kinds filled in", async ({ client, namespace }) => {
    await fill(client, namespace);
    const pages = [];
    for await (const page of client.pages(a.ConfigMap, { namespace, pageSize: 2 })) {
      pages.push(page);
      await client.delete(a.ConfigMap, { namespace, name: "e" });
    }
    expect(pages.map(page => page.items.map(item => item.data.name).join(""))).toEqual(["ab", "cd", "e"]);
    expect(new Set(pages.map(page => page.resourceVersion)).size).toBe(1);
    const { items } = await client.list(a.ConfigMap, {
      namespace,
      metadataOnly: true,
      fieldSelector: "metadata.name=b",
    });
    expect(items).toEqual([{ apiVersion: "v1", kind: "ConfigMap", metadata: expect.objectContaining({ name: "b" }) }]);
  });

  test("start again when the snapshot expires", async ({ client, namespace, link }) => {
    await fill(client, namespace);
    link.respondWith(410, { times: 1, match: request => request.query.has("continue") });
    const { items } = await client.list(a.ConfigMap, { namespace, pageSize: 2 });
    expect(items.map(item => item.metadata?.name).join("")).toBe("abcde");
    expect(link.requests.filter(request => request.status === 410)).toHaveLength(1);
  });
});

describe.concurrent("discovery", () => {
  test("gives the plural and scope that a registration leaves out, once it exists", async ({
    client,
    cluster,
    link,
  }) => {
    class Mouse {}
    const group = `${uniqueName("test")}.example.com`;
    RegisterKind(Mouse, { group, version: "v1", kind: "Mouse" });
    const missing = await failure(client.K8s(Mouse).Get());
    expect(missing).toMatchObject({ status: 404, data: "404 page not found\n" });
    expect(missing.message).toContain("is its CustomResourceDefinition installed?");

    await defineKind(cluster, { group, kind: "Mouse", plural: "mice", namespaced: false });
    link.clearRequests();
    await Promise.all([..."abc"].map(name => client.create(Mouse, { metadata: { name } }, { retry: false })));
    expect(await client.fork().resolve(Mouse)).toMatchObject({ plural: "mice", namespaced: false });
    expect(link.requests.filter(request => request.path === `/apis/${group}/v1`)).toHaveLength(1);
    expect((await client.resolve({ group, kind: "Mouse" })).apiVersion).toBe(`${group}/v1`);
  });

  test("is made again once a kind has gone", async ({ client, cluster, link, namespace }) => {
    const kind = await defineKind(cluster);
    const list = () => client.list(kind, { namespace, retry: false });
    await list();
    link.respondWith(404, { times: 1, body: "404 page not found" });
    await failure(list());
    await list();
    expect(link.requests.filter(request => request.path === `/apis/${kind.apiVersion}`)).toHaveLength(2);
  });

  test("tells a kind that is not served from an object that is gone", async ({ client, cluster, namespace }) => {
    const kind = await defineKind(cluster);
    const [at, strictly] = [{ name: "a", namespace }, { requireKind: true }];
    const verdicts = (error: unknown) => [isMissingKind(error), isMissingObject(error)];
    expect(verdicts(await failure(client.get(kind, at)))).toEqual([false, true]);
    expect(verdicts(await failure(client.get(kind, { name: "a" })))).toEqual([false, false]);
    expect([await client.find(kind, at, strictly), await client.delete(kind, at, strictly)]).toEqual([
      undefined,
      false,
    ]);

    await client.create(kind, { metadata: at });
    await setServed(cluster, kind, false);
    // The server answers the first, and discovery the second.
    expect(verdicts(await failure(client.delete(kind, at, strictly)))).toEqual([true, false]);
    expect(verdicts(await failure(client.find(kind, at, strictly)))).toEqual([true, false]);
    expect([await client.find(kind, at), await client.delete(kind, at)]).toEqual([undefined, false]);
    await setServed(cluster, kind, true);
    expect(await client.delete(kind, at, strictly)).toBe(true);
  });

  test("finds every built-in kind", async ({ client }) => {
    const kinds = Object.values(a).filter(kind => kind !== a.GenericKind);
    expect(await Promise.all(kinds.map(kind => client.resolve(kind)))).toHaveLength(47);
  });
});

describe.concurrent("a failure", () => {
  test("is an Error with the verb, the object, the reason and Pepr's fields", async ({ cluster, namespace }) => {
    const client = new Client(await serviceAccount(cluster, namespace, "nobody"));
    const error = await failure(client.get(a.ConfigMap, { namespace, name: "x" }));
    expect(error).toBeInstanceOf(ApiError);
    expect(error.message).toContain(
      `Could not get ConfigMap ${namespace}/x: 403 Forbidden: configmaps "x" is forbidden`,
    );
    expect(error).toMatchObject({
      status: 403,
      ok: false,
      statusText: "Forbidden",
      answered: true,
      data: { code: 403 },
    });
    expect(error.headers.get("content-type")).toBe("application/json");
  });

  test("holds no Secret value, though the server echoes them", async ({ client, namespace, api, link }) => {
    const metadata = { namespace, name: "s" };
    const path = `/api/v1/namespaces/${namespace}/secrets/s`;
    await client.create(a.Secret, { metadata, stringData: { stored: "hunter2-stored" } });
    const badPatch = [{ op: "add", path: "/data/new", value: "hunter2-not-base64!" }];
    expect((await failure(api("PATCH", path, badPatch))).message).toContain(base64("hunter2-stored"));

    const errors = [
      await failure(client.patch(a.Secret, metadata, badPatch)),
      await failure(client.patch(a.Secret, metadata, { data: { new: 86753091 } })),
      await failure(client.apply(a.Secret, { metadata, stringData: { pin: 86753091 as never } })),
      await failure(client.apply(a.Secret, { metadata, stringData: { deep: { a: "hunter2" } as never } })),
      await failure(
        client.create(a.Secret, {
          metadata,
          type: "kubernetes.io/dockerconfigjson",
          stringData: { ".dockerconfigjson": "hunter2" },
        }),
      ),
      await failure(
        client.request({
          method: "PATCH",
          path,
          body: JSON.stringify(badPatch),
          headers: { "Content-Type": "application/json-patch+json" },
        }),
      ),
    ];
    link.respondWith(400, { body: "a webhook says that hunter2-weak is weak" });
    errors.push(await failure(client.create(a.Secret, { metadata, data: { password: base64("hunter2-weak") } })));
    errors.push(
      await failure(client.create(a.ConfigMap, { metadata, data: { password: "hunter2-weak" } }, { sensitive: true })),
    );

    for (const error of errors) {
      expect(error.answered).toBe(true);
      expect(inspect(error, { depth: null, showHidden: true })).not.toMatch(/hunter2|aHVudGVy|86753091/);
    }
    expect(errors[0].message).toContain("illegal base64 data");
    expect(errors.at(-1).message).toContain("a webhook says that [redacted] is weak");
  });

  test("of any kind does not quote the object back", async ({ client, namespace }) => {
    await client.create(a.ConfigMap, configMap(namespace, "c", { text: "a-long-document" }));
    const error = await failure(client.patch(a.ConfigMap, { namespace, name: "c" }, { data: { count: 1 } }));
    expect(error.message).toContain("cannot unmarshal number");
    expect(inspect(error, { depth: null })).not.toContain("a-long-document");
  });
});

test.concurrent("a write sends what it was given, whatever is edited later", async ({ client, namespace, expect }) => {
  const names = ["applied", "created", "patched", "replaced"];
  const data = { v: "" };
  const object = name => ((data.v = name), { metadata: { namespace, name }, data });
  for (const name of names.slice(2)) await client.create(a.ConfigMap, { metadata: { namespace, name } });
  const writes = [
    client.K8s(a.ConfigMap).Apply(object("applied")),
    client.K8s(a.ConfigMap).Create(object("created")),
    client.patch(a.ConfigMap, { namespace, name: "patched" }, object("patched")),
    client.replace(a.ConfigMap, object("replaced")),
    client.apply(a.Secret, object("abcd")),
  ];
  data.v = "late";
  expect((await Promise.all(writes)).map(({ data }) => data.v)).toEqual([...names, "abcd"]);
});

test.concurrent("a selector of nothing but commas deletes nothing", async ({ client, namespace, expect }) => {
  await client.create(a.ConfigMap, { metadata: { namespace, name: "a" } });
  await expect(client.deleteMatching(a.ConfigMap, { namespace, fieldSelector: "," })).rejects.toThrow("Refusing");
});

describe.concurrent("options that a loop reuses are read at each call", () => {
  const ConfigMap = { group: "", version: "v1", kind: "ConfigMap" };
  const names = ({ items }) => items.map(item => item.metadata.name).join();

  test("a dry run stays one, and a write keeps its manager and force", async ({ client, namespace, expect }) => {
    for (const name of ["replaced", "deleted", "contested"])
      await client.create(a.ConfigMap, configMap(namespace, name, { v: "old" }));
    const options = { dryRun: true, force: true, fieldManager: "first" };
    const writes = Promise.all([
      client.create(a.ConfigMap, configMap(namespace, "created"), options),
      client.apply(a.ConfigMap, configMap(namespace, "contested", { v: "new" }), options),
      client.apply(a.Secret, configMap(namespace, "secret"), options),
      client.replace(a.ConfigMap, configMap(namespace, "replaced", { v: "new" }), options),
      client.delete(a.ConfigMap, { namespace, name: "deleted" }, options),
    ]);
    Object.assign(options, { dryRun: false, force: false, fieldManager: "second" });
    const [, applied] = await writes;
    expect(applied.metadata.managedFields.map(({ manager }) => manager)).toContain("first");
    const { items } = await client.list(a.ConfigMap, { namespace });
    expect(items.map(({ metadata, data }) => `${metadata.name}=${data?.v}`).join()).toBe(
      "contested=old,deleted=old,replaced=old",
    );
    expect(names(await client.list(a.Secret, { namespace }))).toBe("");
  });

  test("a listener still gets the caller's own kind", async ({ client, namespace, expect }) => {
    const isOwn = [];
    const stop = client.onUpdate(({ kind, at }) => at.namespace === namespace && isOwn.push(kind === ConfigMap));
    await client.apply(ConfigMap, configMap(namespace, "a"));
    await client.patch(ConfigMap, { namespace, name: "a" }, { data: { v: "new" } });
    stop();
    expect(isOwn).toEqual([true, true]);
  });

  test("a deletion keeps its preconditions, and a call its signal", async ({ client, namespace, expect }) => {
    const at = { namespace, name: "a" };
    const { metadata } = await client.create(a.ConfigMap, { metadata: at });
    const options = { preconditions: { uid: "other" }, signal: undefined };
    const deleted = client.delete(a.ConfigMap, at, options);
    options.preconditions.uid = metadata.uid;
    options.signal = AbortSignal.abort();
    await expect(deleted).rejects.toMatchObject({ status: 409 });
  });

  test("reads keep their selectors, paths and kinds", async ({ client, namespace, expect }) => {
    for (const name of ["a", "b"])
      await client.create(a.ConfigMap, { metadata: { namespace, name, labels: { name } } });
    await client.create(a.Secret, { metadata: { namespace, name: "a" } });
    const [kind, labels] = [{ ...ConfigMap }, { name: "a" }];
    const options = { namespace, labelSelector: "name=a" };
    const raw = {
      method: "GET",
      path: `/api/v1/namespaces/${namespace}/configmaps`,
      query: { labelSelector: "name=a" },
    };
    const pages = client.pages(kind, options);
    const chain = () => client.K8s(a.GenericKind, { kindOverride: kind, namespace, labels });
    const [kept, found, resolved] = [chain(), client.get(kind, { namespace, name: "a" }), client.resolve(kind)];
    const lists = [client.list(kind, options), client.request(raw), chain().Get()];
    const finalized = chain().Finalize("add", "example.com/hold", "a");
    options.labelSelector = raw.query.labelSelector = "name=b";
    [kind.kind, labels.name] = ["Secret", "b"];

    expect((await Promise.all([...lists, kept.Get()])).map(names)).toEqual(["a", "a", "a", "a"]);
    const paged = [];
    for await (const page of pages) paged.push(names(page));
    expect([paged, (await found).kind, (await resolved).kind]).toEqual([["a"], "ConfigMap", "ConfigMap"]);
    await finalized;
    expect((await client.get(ConfigMap, { namespace, name: "a" })).metadata.finalizers).toEqual(["example.com/hold"]);
  });

  test("a request keeps its bytes, and options may inherit", async ({ client, namespace, expect }) => {
    const body = Buffer.from(JSON.stringify(configMap(namespace, "sent")));
    const sent = client.request({ method: "POST", path: `/api/v1/namespaces/${namespace}/configmaps`, body });
    body.write("late", body.indexOf('"sent"') + 1);
    await sent;
    await client.apply(a.ConfigMap, configMap(namespace, "dry"), Object.create({ dryRun: true }));
    expect(names(await client.list(a.ConfigMap, { namespace }))).toBe("sent");
  });
});
