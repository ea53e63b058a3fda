import { kind } from "@keelson/client";
import { PermanentError } from "@keelson/controller";
import { describe, expect, inject } from "vitest";
import { defineKind, foreignWebhook, setServed, type apiFor } from "../../../tools/test-support/src/index.js";
import { holdWatches, test, until, writes } from "./context-harness.js";

const { ConfigMap } = kind;
const map = (name: string, value = "1") => ({ metadata: { name }, data: { value } });
const names = async (api: ReturnType<typeof apiFor>, core: string) =>
  (await api("GET", `${core}/configmaps`)).items.map(({ metadata }: kind.ConfigMap) => metadata?.name);
const controlledBy = ({ apiVersion, kind, metadata }: kind.ServiceAccount) => [
  { apiVersion: apiVersion!, kind: kind!, name: metadata!.name!, uid: metadata!.uid!, controller: true },
];

describe.concurrent("apply", () => {
  test("makes a child in the parent's namespace, which goes when the parent does", async ({
    bind,
    parent,
    api,
    core,
    namespace,
    skip,
  }) => {
    const { run, reported } = await bind();
    const object = map("a");
    const child = await run(parent).apply(ConfigMap, object);
    expect(child.metadata).toMatchObject({
      namespace,
      ownerReferences: [{ ...controlledBy(parent)[0], blockOwnerDeletion: true }],
      managedFields: [{ manager: "operator", operation: "Apply" }],
    });
    expect([object, reported]).toEqual([map("a"), ["child a"]]);
    skip(!inject("garbageCollector"));
    await api("DELETE", `${core}/serviceaccounts/site`);
    await until(async () => (await names(api, core)).length === 0);
  });

  test("sends a child as it was at the call", async ({ bind, parent }) => {
    const { apply } = (await bind()).run(parent);
    const object = map("");
    const children = ["a", "b"].map(name => {
      object.metadata.name = object.data.value = name;
      return apply(ConfigMap, object);
    });
    expect(await Promise.all(children)).toMatchObject([map("a", "a"), map("b", "b")]);
  });

  test("adopts an object without a controller, taking over only its own fields", async ({
    bind,
    parent,
    api,
    core,
  }) => {
    const { run, sees } = await bind();
    await sees(await api("POST", `${core}/configmaps`, { metadata: { name: "a" }, data: { value: "0", theirs: "x" } }));
    expect((await run(parent).apply(ConfigMap, map("a"))).data).toEqual({ value: "1", theirs: "x" });
  });

  test("frees a child that is to be orphaned of a reference that another manager has set", async ({
    bind,
    parent,
    api,
    core,
  }) => {
    const { run, sees } = await bind();
    const other = await api("POST", `${core}/serviceaccounts`, { metadata: { name: "other" } });
    const theirs = { ...controlledBy(other)[0], controller: false };
    const metadata = { name: "a", ownerReferences: [...controlledBy(parent), theirs] };
    await sees(await api("POST", `${core}/configmaps`, { metadata }));
    const child = await run(parent).apply(ConfigMap, map("a"), { onDelete: "orphan" });
    await sees(child);
    await run(parent).prune();
    expect(await api("GET", `${core}/configmaps/a`)).toEqual(child);
    expect(child.metadata?.ownerReferences).toEqual([theirs]);
  });

  test("does not replace a child over what a webhook makes of every new one", async ({
    bind,
    parent,
    api,
    core,
    cluster,
    namespace,
    onTestFinished,
  }) => {
    await foreignWebhook({ cluster, namespace, onTestFinished }, "persistentvolumeclaims", ({ operation }) =>
      operation === "CREATE" ? [{ op: "add", path: "/spec/storageClassName", value: "encrypted" }] : undefined,
    );
    const Claim = kind.PersistentVolumeClaim;
    const claim = (tier: string, mode = "ReadWriteOnce") => ({
      metadata: { name: "data", labels: { tier } },
      spec: { storageClassName: "plain", accessModes: [mode], resources: { requests: { storage: "1Gi" } } },
    });
    const replace = { replace: true };
    const { run, sees } = await bind({ owns: [Claim] });
    const { uid } = (await run(parent).apply(Claim, claim("a"), replace)).metadata!;
    const path = `${core}/persistentvolumeclaims/data`;
    await sees(await api("PATCH", path, { metadata: { finalizers: null }, spec: { volumeName: "bound" } }));

    for (const [tier, options] of [
      ["a", replace],
      ["b", replace],
      ["c", {}],
    ] as const) {
      expect(await run(parent).apply(Claim, claim(tier), options)).toMatchObject({
        metadata: { uid, labels: { tier } },
        spec: { storageClassName: "encrypted", volumeName: "bound" },
      });
    }
    const replaced = await run(parent).apply(Claim, claim("c", "ReadWriteMany"), replace);
    expect(replaced.metadata?.uid).not.toBe(uid);
    expect(replaced.spec?.accessModes).toEqual(["ReadWriteMany"]);
  });

  test("does not take a parent for gone because its version is not served", async ({
    bind,
    parent,
    api,
    core,
    cluster,
    namespace,
  }) => {
    const Widget = await defineKind(cluster);
    const { run, sees } = await bind({ kind: Widget });
    const create = (name: string) =>
      api("POST", `/apis/${Widget.apiVersion}/namespaces/${namespace}/widgets`, {
        apiVersion: Widget.apiVersion,
        kind: Widget.kind,
        metadata: { name },
      });
    const [first, second] = [await create("first"), await create("second")];
    const earlier = { ...first, apiVersion: `${Widget.group}/v1alpha1` };
    await sees(await run(earlier).apply(ConfigMap, map("kept"), { onDelete: "orphan" }));
    await expect(run(second).apply(ConfigMap, map("kept"))).rejects.toThrow("controlled by Widget first");
    const ofAnotherKind = await bind();
    await expect(ofAnotherKind.run(parent).apply(ConfigMap, map("kept"))).rejects.toThrow("controlled by Widget first");

    await sees(await api("POST", `${core}/configmaps`, map("free")));
    await setServed(cluster, Widget, false);
    // A PermanentError would end the retries.
    await expect(run(second).apply(ConfigMap, map("free"))).rejects.toMatchObject({ status: 404 });
    await setServed(cluster, Widget, true);
  });

  test("knows a kept child again, whatever its parent is called", async ({ bind, api, namespace }) => {
    const { run, sees } = await bind({ kind: kind.Role });
    const roles = `/apis/rbac.authorization.k8s.io/v1/namespaces/${namespace}/roles`;
    const odd = await api("POST", roles, { metadata: { name: "a b\u2028c\n" } });
    const rival = await api("POST", roles, { metadata: { name: "rival" } });
    await sees(await run(odd).apply(ConfigMap, map("kept"), { onDelete: "orphan" }));
    await expect(run(rival).apply(ConfigMap, map("kept"))).rejects.toThrow("controlled by Role a b");
  });

  test("does not take back an orphan, even before it has heard of its parent's deletion", async ({
    bind,
    parent,
    api,
    core,
  }) => {
    const { run, sees } = await bind();
    await run(parent).apply(ConfigMap, map("a"));
    await api("PATCH", `${core}/serviceaccounts/site`, { metadata: { finalizers: ["example.com/hold"] } });
    await api("DELETE", `${core}/serviceaccounts/site`);
    await sees(await api("PATCH", `${core}/configmaps/a`, { metadata: { ownerReferences: null } }));

    await expect(run(parent).apply(ConfigMap, map("a"))).rejects.toThrow("its parent is being deleted");
    expect((await api("GET", `${core}/configmaps/a`)).metadata.ownerReferences).toBeUndefined();
  });

  test("nor before it has heard that the child was orphaned", async ({ bind, parent, api, core, link }) => {
    const { run, sees } = await bind();
    await sees(await run(parent).apply(ConfigMap, map("a")));
    holdWatches(link);
    const orphan = await api("PATCH", `${core}/configmaps/a`, { metadata: { ownerReferences: null } });
    await expect(run(parent).apply(ConfigMap, map("a", "2"), { adopt: false })).rejects.toThrow("is nobody's child");
    await api("DELETE", `${core}/serviceaccounts/site`);
    await expect(run(parent).apply(ConfigMap, map("a", "2"))).rejects.toThrow("its parent is being deleted");
    expect(await api("GET", `${core}/configmaps/a`)).toEqual(orphan);
  });

  test.for(["delete", "orphan"] as const)(
    "does not take what another process has just made, with onDelete: %s",
    async (onDelete, { bind, parent, api, core, link }) => {
      const [one, two] = [await bind(), await bind()];
      const rival = await api("POST", `${core}/serviceaccounts`, { metadata: { name: "rival" } });
      holdWatches(link);
      await one.run(rival).apply(ConfigMap, map("a"), { onDelete });
      await expect(two.run(parent).apply(ConfigMap, map("a"))).rejects.toThrow("controlled by ServiceAccount rival");
    },
  );

  test("gets past a lost reply, and past an edit that it has not heard of", async ({
    bind,
    parent,
    api,
    core,
    link,
  }) => {
    const { run } = await bind();
    holdWatches(link);
    link.dropReply({ match: ({ method }) => method === "PATCH" });
    await run(parent).apply(ConfigMap, map("a"));
    await api("PATCH", `${core}/configmaps/a`, { data: { theirs: "1" } });
    expect((await run(parent).apply(ConfigMap, map("a", "2"))).data).toEqual({ theirs: "1", value: "2" });
  });

  test("gets through to a child that changes during every round trip", async ({ bind, parent, api, core, link }) => {
    const { run } = await bind();
    await run(parent).apply(ConfigMap, map("a"));
    link.delay(100);
    let [edits, isDone] = [0, false];
    const edit = () => api("PATCH", `${core}/configmaps/a`, { data: { theirs: String(++edits) } });
    await edit();
    const applying = run(parent)
      .apply(ConfigMap, map("a", "2"))
      .finally(() => (isDone = true));
    const editing = async () => {
      while (!isDone) await edit();
    };
    const [applied] = await Promise.all([applying, editing()]);
    expect(applied.data.value).toBe("2");
  });

  test("makes a child for a terminating parent, unless the deletion waits for its children", async ({
    bind,
    parent,
    api,
    core,
  }) => {
    const { run } = await bind();
    const terminating = finalizer => ({
      ...parent,
      metadata: { ...parent.metadata, deletionTimestamp: "2030-01-01T00:00:00Z", finalizers: [finalizer] },
    });
    await run(terminating("example.com/hold")).apply(ConfigMap, map("clean-up"));
    await expect(run(terminating("foregroundDeletion")).apply(ConfigMap, map("late"))).rejects.toThrow(PermanentError);
    expect(await names(api, core)).toEqual(["clean-up"]);
  });

  test("accepts a copy of a stored object, and a kind named by group and version", async ({
    bind,
    parent,
    api,
    core,
  }) => {
    const { run } = await bind();
    const original = await api("POST", `${core}/configmaps`, map("original"));
    const gvk = { group: "", version: "v1", kind: "ConfigMap" };
    await run(parent).apply(gvk, { ...original, metadata: { ...original.metadata, name: "copy" } });
    expect(await names(api, core)).toEqual(["copy", "original"]);
  });

  test("refuses what Kubernetes would not honour, before writing", async ({ bind, parent, link }) => {
    const { apply } = (await bind({ owns: [ConfigMap, kind.Namespace] })).run(parent);
    const rival = [{ ...controlledBy(parent)[0]!, name: "rival", uid: "1" }];
    for (const [attempt, message] of [
      [() => apply(kind.Secret, map("a")), "declare it with .Owns(Secret)"],
      [() => apply(ConfigMap, { metadata: { name: "a", namespace: "default" } }), "another namespace (default)"],
      [() => apply(kind.Namespace, { metadata: { name: "a" } }), "cannot own a cluster-scoped one"],
      [() => apply(ConfigMap, { metadata: { generateName: "a-" } }), "without metadata.name"],
      [() => apply(ConfigMap, { metadata: { name: "a", ownerReferences: rival } }), "ServiceAccount rival as its"],
    ] as const) {
      const error = await attempt().catch(error => error);
      expect(error).toBeInstanceOf(PermanentError);
      expect(error.message).toContain(message);
    }
    expect(writes(link)).toEqual([]);
  });

  test("a cluster-scoped parent must say where a namespaced child goes", async ({ bind, api, core, namespace }) => {
    const { apply } = (await bind({ kind: kind.Namespace })).run(await api("GET", core));
    await expect(apply(ConfigMap, map("a"))).rejects.toThrow("set metadata.namespace");
    const child = await apply(ConfigMap, { metadata: { name: "a", namespace } });
    expect(child.metadata?.ownerReferences).toMatchObject([{ kind: "Namespace", name: namespace }]);
  });

  test("refuses a child that another controls, whether or not the cache knows", async ({
    bind,
    parent,
    api,
    core,
    link,
  }) => {
    const { run, sees } = await bind();
    const rival = await api("POST", `${core}/serviceaccounts`, { metadata: { name: "rival" } });
    const theirs = (name: string) =>
      api("POST", `${core}/configmaps`, { metadata: { name, ownerReferences: controlledBy(rival) } });
    await sees(await theirs("seen"));
    await expect(run(parent).apply(ConfigMap, map("seen"))).rejects.toThrow("controlled by ServiceAccount rival");

    holdWatches(link);
    await theirs("unseen");
    await expect(run(parent).apply(ConfigMap, map("unseen"))).rejects.toThrow(
      "it is controlled by ServiceAccount rival",
    );
    const race = await Promise.allSettled([rival, parent].map(owner => run(owner).apply(ConfigMap, map("raced"))));
    expect(race.map(({ status }) => status)).toEqual(["fulfilled", "rejected"]);
    await expect(run(parent).apply(ConfigMap, map("raced"))).rejects.toThrow("controlled by ServiceAccount rival");
  });

  test("a converged child costs no request, ahead of the cache or behind it", async ({ bind, parent, link }) => {
    const { run, sees, clock } = await bind();
    holdWatches(link);
    const child = await run(parent).apply(ConfigMap, map("a"));
    const again = await run(parent).apply(ConfigMap, map("a"));
    expect(again).toEqual(child);
    again.data!.value = child.data!.value = "edited by the handler";
    link.heal();
    await sees(child);
    await clock.advance(3_600_000);
    const context = run(parent);
    expect((await context.apply(ConfigMap, map("a"))).data).toEqual({ value: "1" });
    await context.prune();
    expect(writes(link)).toHaveLength(1);
    expect((await run(parent).apply(ConfigMap, map("a", "2"))).data).toEqual({ value: "2" });
  });

  test("nor do the server's defaults and rewritten values, or a change of status", async ({
    bind,
    parent,
    api,
    core,
    link,
  }) => {
    const { run, sees } = await bind({ owns: [kind.ResourceQuota] });
    const quota = { metadata: { name: "a" }, spec: { hard: { cpu: "0.5" } } };
    expect((await run(parent).apply(kind.ResourceQuota, quota)).spec?.hard).toEqual({ cpu: "500m" });
    await sees(await api("PATCH", `${core}/resourcequotas/a/status`, { status: { used: { cpu: "0" } } }));
    expect((await run(parent).apply(kind.ResourceQuota, quota)).status?.used).toEqual({ cpu: "0" });
    expect(writes(link)).toHaveLength(1);
  });

  test("repairs every kind of drift", async ({ bind, parent, api, core }) => {
    const { run, sees, cached } = await bind();
    const { data, metadata } = await run(parent).apply(ConfigMap, map("a"));
    const whole = {
      data,
      metadata: { annotations: metadata!.annotations, ownerReferences: metadata!.ownerReferences },
    };
    for (const drift of [
      { data: { value: "2" } },
      { data: null },
      { metadata: { ownerReferences: null } },
      { metadata: { annotations: null } },
    ]) {
      await sees(await api("PATCH", `${core}/configmaps/a`, drift));
      await sees(await run(parent).apply(ConfigMap, map("a")));
      expect(await api("GET", `${core}/configmaps/a`)).toMatchObject(whole);
    }
    await api("DELETE", `${core}/configmaps/a`);
    await until(() => !cached("a"));
    await run(parent).apply(ConfigMap, map("a"));
    expect(await api("GET", `${core}/configmaps/a`)).toMatchObject(whole);
  });

  test("recreates a child that was deleted before the reply to its creation came", async ({
    bind,
    parent,
    api,
    core,
    link,
  }) => {
    const { run, cached } = await bind();
    link.delay(3_600_000, { match: ({ method }) => method === "PATCH" });
    const applying = run(parent).apply(ConfigMap, map("a"));
    await until(() => cached("a"));
    await api("DELETE", `${core}/configmaps/a`);
    await until(() => !cached("a"));
    link.heal();
    await applying;
    await run(parent).apply(ConfigMap, map("a"));
    expect(await names(api, core)).toEqual(["a"]);
  });

  test("stops trusting a reply that the cache never confirms", async ({ bind, parent, api, core, link }) => {
    const { run, clock } = await bind();
    holdWatches(link);
    await run(parent).apply(ConfigMap, map("a"));
    await api("DELETE", `${core}/configmaps/a`);
    await clock.advance(15_000);
    await run(parent).apply(ConfigMap, map("a"));
    expect(await names(api, core)).toEqual(["a"]);
  });

  test("does not take a child for converged after an apply whose outcome is unknown", async ({
    bind,
    parent,
    api,
    core,
    link,
  }) => {
    const { run, sees } = await bind();
    await sees(await run(parent).apply(ConfigMap, map("a", "1")));
    link.delay(3_600_000);
    const abort = new AbortController();
    const applying = run(parent, abort.signal).apply(ConfigMap, map("a", "2"));
    await until(async () => (await api("GET", `${core}/configmaps/a`)).data.value === "2");
    abort.abort(new Error("timed out"));
    await expect(applying).rejects.toThrow("timed out");
    const restoring = run(parent).apply(ConfigMap, map("a", "1"));
    await until(() => writes(link).length === 3);
    link.heal();
    await restoring;
    expect((await api("GET", `${core}/configmaps/a`)).data.value).toBe("1");
  });

  test("two bindings that apply the same child come to rest", async ({ bind, parent, link }) => {
    const bindings = [await bind({ routeId: "one" }), await bind({ routeId: "two" })];
    for (const { run } of [...bindings, ...bindings]) {
      const child = await run(parent).apply(ConfigMap, map("a"));
      await Promise.all(bindings.map(({ sees }) => sees(child)));
    }
    expect(writes(link)).toHaveLength(2);
  });
});

describe.concurrent("prune", () => {
  test("spares a child that was applied through another version of its kind", async ({
    bind,
    parent,
    api,
    namespace,
  }) => {
    const [v2, v1] = ["v2", "v1"].map(version => ({ group: "autoscaling", version, kind: "HorizontalPodAutoscaler" }));
    const { run, sees } = await bind({ owns: [v2, v1] });
    const spec = { maxReplicas: 2, scaleTargetRef: { apiVersion: "apps/v1", kind: "Deployment", name: "web" } };
    const context = run(parent);
    await sees(await run(parent).apply(v1, { metadata: { name: "old" }, spec }));
    await sees(await context.apply(v1, { metadata: { name: "new" }, spec }));
    await context.prune();
    const { items } = await api("GET", `/apis/autoscaling/v2/namespaces/${namespace}/horizontalpodautoscalers`);
    expect(items.map(({ metadata }) => metadata.name)).toEqual(["new"]);
  });

  test("fails while the child's version is not served", async ({ bind, parent, cluster }) => {
    const Widget = await defineKind(cluster);
    const { run, sees, reported } = await bind({ owns: [Widget] });
    await sees(await run(parent).apply(Widget, { metadata: { name: "stale" } }));
    await setServed(cluster, Widget, false);
    await expect(run(parent).prune()).rejects.toMatchObject({ status: 404 });
    await setServed(cluster, Widget, true);
    await run(parent).prune();
    expect(reported).toEqual(["child stale", "pruned stale"]);
  });

  test("after a restart, deletes this binding's other children of this parent, and nothing else", async ({
    bind,
    parent,
    api,
    core,
  }) => {
    const sibling = await api("POST", `${core}/serviceaccounts`, { metadata: { name: "sibling" } });
    const owns = [ConfigMap, kind.Secret];
    const [before, other] = [await bind({ owns }), await bind({ routeId: "other" })];
    await before.run(parent).apply(ConfigMap, map("kept"));
    await before.run(parent).apply(ConfigMap, map("stale"));
    await before.run(parent).apply(kind.Secret, { metadata: { name: "kept" } });
    await before.run(sibling).apply(ConfigMap, map("other-parent"));
    await other.run(parent).apply(ConfigMap, map("other-binding"));
    await api("POST", `${core}/configmaps`, { metadata: { name: "by-hand", ownerReferences: controlledBy(parent) } });
    await before.stop();

    const { run, reported } = await bind({ owns });
    const { apply, prune } = run(parent);
    await apply(ConfigMap, map("kept"));
    await prune();
    expect(await names(api, core)).toEqual(["by-hand", "kept", "other-binding", "other-parent"]);
    expect((await api("GET", `${core}/secrets`)).items).toEqual([]);
    expect(reported.toSorted()).toEqual(["child kept", "pruned kept", "pruned stale"]);
  });

  test("is right while the cache lags behind our own writes", async ({ bind, parent, api, core, link }) => {
    const { run, sees } = await bind();
    await sees(await run(parent).apply(ConfigMap, map("seen")));
    holdWatches(link);
    await run(parent).apply(ConfigMap, map("unseen"));
    await run(parent).prune();
    await run(parent).prune();
    expect(await names(api, core)).toEqual([]);
    expect(writes(link).filter(({ method }) => method === "DELETE")).toHaveLength(2);

    await run(parent).apply(ConfigMap, map("seen"));
    expect(await names(api, core)).toEqual(["seen"]);
    await run(parent).prune();
    expect(await names(api, core)).toEqual([]);
  });

  test("spares what was replaced or changed hands unseen, but not what was only edited", async ({
    bind,
    parent,
    api,
    core,
    link,
  }) => {
    const { run, sees } = await bind();
    for (const name of ["edited", "released", "replaced"]) await sees(await run(parent).apply(ConfigMap, map(name)));
    holdWatches(link);
    await api("PATCH", `${core}/configmaps/edited`, { data: { more: "x" } });
    await api("PATCH", `${core}/configmaps/released`, { metadata: { ownerReferences: null } });
    await api("DELETE", `${core}/configmaps/replaced`);
    await api("POST", `${core}/configmaps`, map("replaced"));
    await run(parent).prune();
    expect(await names(api, core)).toEqual(["released", "replaced"]);
  });

  test("still finds the children of a parent that was forgotten and came back", async ({ bind, parent, api, core }) => {
    const { run, sees, contexts } = await bind();
    await sees(await run(parent).apply(ConfigMap, map("a")));
    contexts.forget(parent.metadata.uid);
    await run(parent).prune();
    expect(await names(api, core)).toEqual([]);
  });

  test("leaves a child that is already being deleted", async ({ bind, parent, api, core, link }) => {
    const { run, sees } = await bind();
    await run(parent).apply(ConfigMap, { metadata: { name: "a", finalizers: ["example.com/hold"] } });
    await sees(await api("DELETE", `${core}/configmaps/a`));
    await run(parent).prune();
    expect(writes(link)).toHaveLength(1);
  });

  test("reports a failed deletion, after trying the rest", async ({ bind, parent, api, core, link }) => {
    const { run } = await bind();
    for (const name of ["a", "b"]) await run(parent).apply(ConfigMap, map(name));
    link.respondWith(403, { match: ({ method }) => method === "DELETE", times: 1 });
    await expect(run(parent).prune()).rejects.toMatchObject({ status: 403 });
    expect(await names(api, core)).toEqual(["a"]);
    await run(parent).prune();
    expect(await names(api, core)).toEqual([]);
  });

  test("rejects after a failed apply, and during a pending one", async ({ bind, parent, api, core }) => {
    const { run } = await bind();
    await run(parent).apply(ConfigMap, map("old"));
    const failed = run(parent);
    const cause = await failed.apply(ConfigMap, map("Not_Valid")).catch(error => error);
    await expect(failed.prune()).rejects.toMatchObject({ message: expect.stringContaining("failed"), cause });

    const hasty = run(parent);
    const applying = hasty.apply(ConfigMap, map("new"));
    await expect(hasty.prune()).rejects.toThrow("still pending");
    await applying;
    expect(await names(api, core)).toEqual(["new", "old"]);
  });
});

test("a context whose signal has aborted writes nothing", async ({ bind, parent, link }) => {
  const { run, events } = await bind();
  await run(parent).apply(ConfigMap, map("old"));
  link.clearRequests();
  const abort = new AbortController();
  const context = run(parent, abort.signal);
  const begun = context.apply(ConfigMap, map("begun"));
  abort.abort(new Error("paused"));
  for (const call of [
    () => begun,
    () => context.apply(ConfigMap, map("a")),
    context.prune,
    () => context.status({ a: 1 }),
  ]) {
    await expect(call()).rejects.toThrow("paused");
  }
  context.event({ reason: "Late", message: "" });
  await events.close();
  expect(writes(link)).toEqual([]);
});
