import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, test as base } from "vitest";
import { parse, parseAllDocuments } from "yaml";
import { isEquipped } from "../../../tools/test-support/src/index.js";
import { helmIn, writeShop } from "./deploy-support.js";
import { runCli, slow, writeFiles } from "./support.js";

const test = base.runIf(await isEquipped());

const resources = { requests: { cpu: "1" }, limits: { memory: "1Gi" } };
const block = {
  ...{ fixedUserIds: false, createNamespace: false },
  admission: { port: 9443, hostNetwork: true, resources },
  watch: { port: 443 },
};
const argo = "argocd.argoproj.io/sync-options";
const keep = {
  "helm.sh/resource-policy": "keep",
  [argo]: "Prune=false,Delete=false",
  "kustomize.toolkit.fluxcd.io/prune": "disabled",
};

let home: string;
let helm: Awaited<ReturnType<typeof helmIn>>;

const read = (project: string, path: string) => readFile(join(home, project, "dist", path), "utf8");
const byTitle = (text: string) =>
  Object.fromEntries(
    parseAllDocuments(text, { version: "1.1" })
      .map(each => each.toJS())
      .map(object => [`${object.kind} ${object.metadata.name}`, object]),
  );
const manifestsOf = async (project: string) => byTitle(await read(project, "keelson-module-shop.yaml"));

let renderings = 0;
async function render(project: string, values: object = {}) {
  const file = `values-${++renderings}.json`;
  await writeFiles(home, { [file]: values });
  return byTitle(await helm("template", "shop", join(home, project, "dist/shop-chart"), "--values", join(home, file)));
}

/** The Deployments and Services, less what differs with the bundle. */
function workloads(objects: ReturnType<typeof byTitle>) {
  return ["keelson-shop", "keelson-shop-watcher"].map(name => {
    const { strategy, template } = objects[`Deployment ${name}`].spec;
    const container = { ...template.spec.containers[0], args: undefined };
    const pod = { ...template.spec, containers: undefined, volumes: undefined };
    return { strategy, labels: template.metadata.labels, pod, container, ports: objects[`Service ${name}`].spec.ports };
  });
}

beforeAll(async () => {
  home = await mkdtemp(join(tmpdir(), "keelson-test-"));
  helm = await helmIn(home);
  for (const [project, settings] of Object.entries({ plain: {}, managed: block })) {
    const cwd = await writeShop(join(home, project), "keelson", settings);
    if (project === "managed") {
      const source = await readFile(join(cwd, "keelson.ts"), "utf8");
      const annotated = `"sites." + group, annotations: { "${argo}": "ServerSideApply=true, Prune=confirm" }`;
      await writeFiles(cwd, { "keelson.ts": source.replace('"sites." + group', annotated) });
    }
    const { code, stderr } = await runCli(["build"], { cwd });
    if (code !== 0) throw new Error(stderr);
  }
}, slow.timeout);
afterAll(() => rm(home, { recursive: true, force: true }));

describe.concurrent("for GitOps and managed platforms", slow, () => {
  test("no installer may prune the namespace or a CRD", async ({ expect }) => {
    const crd = "CustomResourceDefinition sites.keelson.example.com";
    for (const objects of [await manifestsOf("plain"), await render("plain")]) {
      expect(objects["Namespace keelson-system"].metadata.annotations).toEqual(keep);
      expect(objects[crd].metadata.annotations).toMatchObject(keep);
      // Argo CD would delete a hook.
      expect(objects[crd].metadata.annotations).not.toHaveProperty(["helm.sh/hook"]);
    }
    expect(parse(await read("plain", "shop-crds/sites.keelson.example.com.yaml")).metadata.annotations).toEqual(keep);

    expect((await manifestsOf("managed"))[crd].metadata.annotations[argo]).toBe(
      "Delete=false,ServerSideApply=true,Prune=confirm",
    );
    const annotated = await render("plain", { namespace: { annotations: { [argo]: "ServerSideApply=true" } } });
    expect(annotated["Namespace keelson-system"].metadata.annotations[argo]).toBe(`${keep[argo]},ServerSideApply=true`);
  });

  test("the namespace can be left out, and the kustomization lists the manifests", async ({ expect }) => {
    const outputs = [manifestsOf("managed"), render("managed"), render("plain", { namespace: { create: false } })];
    for (const objects of await Promise.all(outputs)) expect(objects).not.toHaveProperty(["Namespace keelson-system"]);
    expect(parse(await read("plain", "kustomization.yaml")).resources).toEqual(["keelson-module-shop.yaml"]);
  });

  test("the chart can leave out the CRDs", async ({ expect }) => {
    const all = Object.keys(await render("plain"));
    const without = Object.keys(await render("plain", { crds: { create: false } }));
    expect(all.filter(title => !without.includes(title))).toEqual([
      "CustomResourceDefinition sites.keelson.example.com",
    ]);
  });

  test("the block and the chart's values set ports, network, users and resources alike", async ({ expect }) => {
    const built = workloads(await manifestsOf("managed"));
    expect(built).toMatchObject([
      {
        strategy: { rollingUpdate: { maxUnavailable: 1 } },
        pod: { hostNetwork: true, dnsPolicy: "ClusterFirstWithHostNet" },
        container: { resources, ports: [{ name: "https", containerPort: 9443 }] },
        ports: [{ port: 443, targetPort: "https" }],
      },
      { pod: { securityContext: { sysctls: [{ name: "net.ipv4.ip_unprivileged_port_start", value: "443" }] } } },
    ]);
    expect(built[0]!.container.env).toContainEqual({ name: "KEELSON_LISTEN_PORT", value: "9443" });
    expect(JSON.stringify(built)).not.toMatch(/runAsUser|runAsGroup|fsGroup/);
    expect(workloads(await render("managed"))).toEqual(built);

    const only = { requests: { cpu: "1", memory: null }, limits: { cpu: null, memory: "1Gi" } };
    const values = { fixedUserIds: false, admission: { ...block.admission, resources: only }, watcher: block.watch };
    expect(workloads(await render("plain", values))).toEqual(built);
    expect(JSON.stringify(workloads(await render("managed", { fixedUserIds: true })))).toContain('"runAsUser":65532');
    const onKubelet = { admission: { hostNetwork: true, port: 10250 } };
    await expect(render("plain", onKubelet)).rejects.toThrow("not the kubelet's 10250");
  });

  test("the watcher rolls only while it holds a Lease", async ({ expect }) => {
    const watcher = async (values: object) => workloads(await render("plain", values))[1]!;
    const elected = await watcher({});
    expect(elected.strategy).toEqual({ type: "RollingUpdate", rollingUpdate: { maxUnavailable: 0, maxSurge: 1 } });
    expect(elected.labels).toHaveProperty(["keelson.dev/elected"]);
    const unelected = await watcher({ watcher: { env: [{ name: "KEELSON_LEADER_ELECTION", value: "false" }] } });
    expect(unelected.strategy).toEqual({ type: "Recreate" });
    expect(JSON.stringify(unelected)).not.toMatch(/elected/i);
  });

  test("antiAffinity adds to the user's own terms", async ({ expect }) => {
    const required = "requiredDuringSchedulingIgnoredDuringExecution";
    const own = { topologyKey: "topology.kubernetes.io/zone", labelSelector: { matchLabels: { app: "database" } } };
    const admission = { antiAffinity: true, affinity: { podAntiAffinity: { [required]: [own] } } };
    const { affinity } = workloads(await render("plain", { admission }))[0]!.pod;
    expect(affinity.podAntiAffinity[required]).toMatchObject([own, { topologyKey: "kubernetes.io/hostname" }]);
  });

  test("the chart's ignored namespaces add to a variable's, and no twin undoes a value", async ({ expect }) => {
    const [ignored, twin] = ["PEPR", "KEELSON"].map(prefix => `${prefix}_ADDITIONAL_IGNORED_NAMESPACES`);
    const values = {
      additionalIgnoredNamespaces: ["new"],
      secrets: { apiPath: btoa("chosen") },
      admission: { env: [twin, ignored, "KEELSON_API_PATH"].map((name, index) => ({ name, value: `old${index}` })) },
      watcher: { env: [{ name: ignored, value: "a, b" }] },
    };
    const read = workloads(await render("plain", values)).map(({ container }) =>
      container.env.filter(({ name }) => /IGNORED|API_PATH/.test(name)),
    );
    expect(read).toMatchObject([
      [{ name: ignored, value: "old0,new" }, { name: "PEPR_API_PATH" }],
      [{ name: ignored, value: "a, b,new" }],
    ]);
    const env = [{ name: ignored, valueFrom: { configMapKeyRef: { name: "a", key: "b" } } }];
    await expect(render("plain", { ...values, watcher: { env } })).rejects.toThrow("give them in one place");
  });

  test("the Job that waits for enforcement is no endpoint, and needs no port or user id", async ({ expect }) => {
    expect(await render("managed")).not.toHaveProperty(["Job keelson-shop-wait"]);
    const admission = { waitForEnforcement: { enabled: true }, podLabels: { app: "keelson-shop" } };
    const { template } = (await render("managed", { admission }))["Job keelson-shop-wait"].spec;
    expect(template.metadata.labels.app).toBe("keelson-shop-wait");
    expect(JSON.stringify(template)).not.toMatch(/hostNetwork|containerPort|runAsUser/);
  });
});
