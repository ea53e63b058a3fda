import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { a, Client } from "@keelson/client";
import { storeCrd } from "@keelson/store";
import { test } from "../../../tools/test-support/src/index.js";
import { refOf } from "../src/deploy/objects.js";
import { writeShop } from "./deploy-support.js";
import { peprObjects } from "./pepr-objects.js";
import { runCli, slow, writeFiles } from "./support.js";

test(
  "undeploy removes a module that Pepr still runs",
  slow,
  async ({ cluster, namespace, directory, expect, onTestFinished }) => {
    const client = new Client({ kubeconfig: cluster.kubeconfig });
    onTestFinished(() => client.close());
    const all = await peprObjects({ name: `pepr-${namespace}`, namespace, apps: namespace });
    const objects = all.filter(({ kind }) => kind !== "Namespace");
    const at = objects.map(refOf);
    // The webhooks come last, and nothing here makes the ConfigMaps that they would block.
    for (const [index, object] of objects.entries()) await client.create(at[index]!.kind, object);

    const cwd = await writeShop(directory, "pepr", { uuid: namespace });
    const { code, stdout } = await runCli(["undeploy", "--yes", "--kubeconfig", cluster.kubeconfig], { cwd });
    expect(await Promise.all(at.map(ref => client.find(ref.kind, ref)))).toEqual(at.map(() => undefined));
    expect(stdout).toContain(`--purge --namespace ${namespace} deletes them`);
    expect(code).toBe(0);
  },
);

test("deploy writes nothing while a Role's namespace is missing", slow, async ({ link, directory, expect }) => {
  const cwd = await writeShop(directory, "keelson", { namespacedRbac: true });
  const { code, stderr } = await runCli(["deploy", "--yes", "--kubeconfig", link.kubeconfig], { cwd });
  expect(stderr).toContain('error: There is no namespace "keelson-apps"');
  expect([code, link.requests.filter(({ method }) => method !== "GET")]).toEqual([1, []]);
});

test.concurrent.for(["undeploy --purge --yes", "store export"])(
  "%s does not take a 404 for the store's whole kind for an empty store",
  slow,
  async (command, { cluster, link, namespace, directory, expect, onTestFinished }) => {
    const client = new Client({ kubeconfig: cluster.kubeconfig });
    onTestFinished(() => client.close());
    await client.apply(a.CustomResourceDefinition, storeCrd);
    link.respondWith(404, { match: ({ path }) => path.endsWith("/storebuckets") });
    const deletesCrd = ({ method, path }) => method === "DELETE" && path.includes("/customresourcedefinitions/");
    // Other tests share the CRDs.
    link.respondWith(200, { match: deletesCrd });

    const cwd = await writeShop(directory, "keelson", { uuid: namespace });
    const args = [...command.split(" "), "--namespace", namespace, "--kubeconfig", link.kubeconfig];
    const { code, stderr } = await runCli(args, { cwd });
    expect([code, link.requests.filter(deletesCrd).map(({ path }) => path)]).toEqual([1, []]);
    expect(stderr).toContain("404");
  },
);

test.concurrent.for([
  ["Role", "sites"],
  ["ClusterRole", "*"],
] as const)(
  "--purge deletes its own Lease, and spares a CRD that another module's %s grants as %s",
  slow,
  async ([kind, resource], { api, link, namespace, directory, expect }) => {
    const cwd = await writeShop(directory, "keelson", { uuid: namespace });
    const group = `${namespace}.example.com`;
    const source = await readFile(join(cwd, "keelson.ts"), "utf8");
    await writeFiles(cwd, { "keelson.ts": source.replace("keelson.example.com", group) });
    const name = `${namespace}-other`;
    const roles = kind === "Role" ? `namespaces/${namespace}/roles` : "clusterroles";
    await api("POST", `/apis/rbac.authorization.k8s.io/v1/${roles}`, {
      metadata: { name, labels: { "keelson.dev/module": name } },
      rules: [{ apiGroups: [group], resources: [resource], verbs: ["list", "watch"] }],
    });
    const leases = `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases`;
    for (const id of [namespace, name]) await api("POST", leases, { metadata: { name: `keelson-${id}-watcher` } });
    // Other tests share the store's CRD.
    link.respondWith(200, {
      match: ({ method, path }) => method === "DELETE" && path.includes("/customresourcedefinitions/"),
    });

    const args = ["undeploy", "--purge", "--yes", "--namespace", namespace, "--kubeconfig", link.kubeconfig];
    const { stdout, stderr } = await runCli(args, { cwd });
    expect(stdout, stderr).toMatch(RegExp(`Kept \\w+ sites.${group}: another module's ${kind}, \\S*${name}, names it`));
    expect((await api("GET", leases)).items.map(({ metadata }) => metadata.name)).toEqual([`keelson-${name}-watcher`]);
  },
);
