import { describe } from "vitest";
import { a } from "@keelson/client";
import { test, uniqueName } from "../../../tools/test-support/src/index.js";
import { capability, define, run } from "./support.js";

const nothing = () => {};
const note =
  (seen, prefix = "") =>
  ({ metadata }, phase) =>
    void seen.push(`${prefix}${phase} ${metadata.name}`);

describe.concurrent("in a watch,", () => {
  test("objects come and go with their own label and their namespace's", async ({
    cluster,
    api,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const [key, excluded] = [uniqueName("tier"), uniqueName("excluded")];
    await api("POST", "/api/v1/namespaces", { metadata: { name: excluded, labels: { [key]: "prod" } } });
    await api("POST", `/api/v1/namespaces/${excluded}/configmaps`, { metadata: { name: "excluded" } });
    const home = `/api/v1/namespaces/${namespace}`;
    const label = (path, labels) => api("PATCH", path, { metadata: { labels } });
    await api("POST", `${home}/configmaps`, { metadata: { name: "a" }, data: { text: "kept" } });
    await api("POST", `${home}/configmaps`, { metadata: { name: "b", labels: { skip: "" } } });

    const [seen, texts] = [[], new Set()];
    const rules = capability();
    for (const event of ["IsCreatedOrUpdated", "IsDeleted"]) {
      const maps = rules.When(a.ConfigMap);
      maps[event]()
        .InNamespaceWithLabel(key, "prod")
        .NotInNamespace(excluded)
        .WithoutLabel("skip")
        .Watch((map, phase) => (texts.add(map.data?.text), note(seen)(map, phase)));
    }
    await run({ cluster, namespace, onTestFinished }, define(rules));

    const expected = [];
    for (const [path, labels, ...changes] of [
      [home, { [key]: "prod" }, "ADDED a"],
      [`${home}/configmaps/b`, { skip: null }, "ADDED b"],
      [home, { other: "" }],
      [`${home}/configmaps/b`, { other: "" }, "MODIFIED b"],
      [`${home}/configmaps/b`, { skip: "" }, "DELETED b"],
      [home, { [key]: "dev" }, "DELETED a"],
      [`${home}/configmaps/a`, { other: "" }],
      [home, { [key]: "prod" }, "ADDED a"],
    ]) {
      await label(path, labels);
      expected.push(...changes);
      // The two kinds come through separate watches, so the edit of `a` may be heard of only after the last label.
      await expect.poll(() => seen.filter(line => line !== "MODIFIED a")).toEqual(expected);
    }
    expect(texts).toContain("kept");
  });

  test("a finalizer follows the namespace's label, while it runs and across a restart", async ({
    cluster,
    api,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const key = uniqueName("tier");
    const home = `/api/v1/namespaces/${namespace}`;
    const label = value => api("PATCH", home, { metadata: { labels: { [key]: value } } });
    const finalizers = async name => (await api("GET", `${home}/configmaps/${name}`)).metadata.finalizers ?? [];
    const cleaned = [];
    const start = () => {
      const rules = capability();
      const maps = () => rules.When(a.ConfigMap).IsCreatedOrUpdated().InNamespace(namespace);
      maps()
        .InNamespaceWithLabel(key)
        .Reconcile(nothing)
        .Finalize(({ metadata }) => void cleaned.push(metadata.name));
      maps()
        .WithName("shared")
        .Reconcile(nothing)
        .Finalize(() => void cleaned.push("by the other route"));
      return run({ cluster, namespace, onTestFinished }, define(rules, { leaderElection: false }));
    };
    for (const name of ["own", "shared"]) await api("POST", `${home}/configmaps`, { metadata: { name } });

    const first = await start();
    await label("1");
    await expect.poll(() => finalizers("own")).toHaveLength(1);
    await expect.poll(() => finalizers("shared")).toHaveLength(1);
    await label(null);
    await expect.poll(() => finalizers("own")).toEqual([]);
    await expect.poll(() => cleaned.toSorted()).toEqual(["own", "shared"]);
    expect(await finalizers("shared")).toHaveLength(1);

    await label("1");
    await expect.poll(() => finalizers("own")).toHaveLength(1);
    await first.runtime.stop();
    const second = await start();
    await api("POST", `${home}/configmaps`, { metadata: { name: "later" } });
    await expect.poll(() => finalizers("later")).toHaveLength(1);
    expect(cleaned).toHaveLength(2);

    await second.runtime.stop();
    await label(null);
    await start();
    await expect.poll(() => cleaned.slice(2).sort()).toEqual(["later", "own"]);
  });

  test("an object that is heard of before its namespace's label is not cleaned up", async ({
    cluster,
    api,
    namespace,
    link,
    onTestFinished,
    expect,
  }) => {
    const key = uniqueName("tier");
    const home = `/api/v1/namespaces/${namespace}`;
    const seen = [];
    const rules = capability();
    const maps = () => rules.When(a.ConfigMap).IsCreated().InNamespace(namespace);
    maps()
      .InNamespaceWithLabel(key)
      .Reconcile(note(seen))
      .Finalize(() => void seen.push("cleaned up"));
    maps().Watch(note(seen, "heard: "));
    await run({ cluster, namespace, onTestFinished }, define(rules), { kubeconfig: link.kubeconfig });

    link.delay(Infinity, {
      match: ({ path, watch }) => watch && path.startsWith("/api/v1/namespaces") && !path.includes(namespace),
    });
    await api("PATCH", home, { metadata: { labels: { [key]: "" } } });
    await api("POST", `${home}/configmaps`, { metadata: { name: "a", finalizers: ["keelson.dev/demo.rules"] } });
    await expect.poll(() => seen).toContain("heard: ADDED a");
    link.heal();
    await expect.poll(() => seen).toContain("ADDED a");
    expect(seen).toEqual(["heard: ADDED a", "ADDED a"]);
  });
});
