import { Client, type kind } from "@keelson/client";
import { ensureCrds } from "@keelson/kinds";
import { describe, expect } from "vitest";
import { serviceAccount, test, uniqueName, until } from "../../../tools/test-support/src/index.js";

const CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const newGroup = () => `${uniqueName("crds")}.example.com`;

/** With empty values that the server drops, and without the ones that it fills in. */
function crd(group: string, properties: object = {}, plural = "sites"): kind.CustomResourceDefinition {
  const size = { type: "integer", minimum: 0, nullable: false, description: "" };
  const spec = { type: "object", required: [], properties: { size, ...properties } };
  const schema = { openAPIV3Schema: { type: "object", properties: { spec } } };
  return {
    metadata: { name: `${plural}.${group}` },
    spec: {
      group,
      scope: "Namespaced",
      names: { kind: "Site", plural, shortNames: [] },
      versions: [{ name: "v1", served: true, storage: true, deprecated: false, schema, subresources: { status: {} } }],
    },
  };
}

function ensure(kubeconfig: string, ...crds: kind.CustomResourceDefinition[]) {
  const client = new Client({ kubeconfig });
  const abort = new AbortController();
  const reasons: (string | undefined)[] = [];
  const done = ensureCrds({ client, crds, signal: abort.signal, onWaiting: reason => reasons.push(reason) }).finally(
    () => client.close(),
  );
  async function waitsFor(reason: string) {
    await until(() => reasons.at(-1)?.includes(reason));
    abort.abort(new Error("enough"));
    await expect(done).rejects.toThrow("enough");
  }
  return { done, reasons, waitsFor };
}

describe.concurrent("ensureCrds", () => {
  test("keeps trying through refusals and lost replies, and resolves once the kind is served", async ({
    link,
    api,
  }) => {
    const group = newGroup();
    link.respondWith(403, { match: ({ method }) => method === "PATCH", times: 2 });
    link.dropReply({ match: ({ method }) => method === "PATCH" });
    const { done, reasons } = ensure(link.kubeconfig, crd(group));
    await done;
    expect((await api("GET", `/apis/${group}/v1/sites`)).items).toEqual([]);
    expect([reasons[0], reasons.at(-1)]).toEqual([`permission to create the CRD sites.${group}`, undefined]);
  });

  test("writes each real change, falsy values included, and nothing else", async ({ link }) => {
    const group = newGroup();
    const flag = { type: "boolean" };
    const count = { type: "integer" };
    for (const properties of [
      { flag },
      { flag: { ...flag, default: false } },
      { flag, count },
      { flag, count: { ...count, maximum: 0 } },
      {},
    ]) {
      link.clearRequests();
      await ensure(link.kubeconfig, crd(group, properties)).done;
      await ensure(link.kubeconfig, crd(group, properties)).done;
      expect(link.requests.filter(({ method }) => method !== "GET")).toHaveLength(1);
    }
  });

  test("protects a CRD that an installer made, once, and keeps what its annotations say", async ({
    api,
    link,
    onTestFinished,
  }) => {
    const [helm, argo, flux] = [
      "helm.sh/resource-policy",
      "argocd.argoproj.io/sync-options",
      "kustomize.toolkit.fluxcd.io/prune",
    ];
    const client = new Client({ kubeconfig: link.kubeconfig });
    onTestFinished(() => client.close());
    for (const [annotations, options] of [
      [{ [helm]: "keep" }, "Prune=false,Delete=false"],
      [{ [argo]: "ServerSideApply=true,Prune=confirm" }, "Delete=false,ServerSideApply=true,Prune=confirm"],
    ] as const) {
      const declared = crd(newGroup());
      await api("POST", CRDS, { ...declared, metadata: { ...declared.metadata, annotations } });
      await ensureCrds({ client, crds: [declared], protect: true });
      const { metadata } = await api("GET", `${CRDS}/${declared.metadata!.name}`);
      expect(metadata.annotations).toMatchObject({ [helm]: "keep", [argo]: options, [flux]: "disabled" });
      link.clearRequests();
      await ensureCrds({ client, crds: [declared], protect: true });
      expect(link.requests.filter(({ method }) => method !== "GET")).toEqual([]);
    }
  });

  test("needs only to read a CRD that is up to date, and names what differs otherwise", async ({
    cluster,
    api,
    namespace,
  }) => {
    const group = newGroup();
    const { kubeconfig } = await serviceAccount(cluster, namespace, "operator");
    await api("POST", CRDS, crd(group));
    await ensure(kubeconfig, crd(group)).waitsFor(`permission to read the CRD sites.${group}`);

    const rbac = "/apis/rbac.authorization.k8s.io/v1";
    const rules = [{ apiGroups: ["apiextensions.k8s.io"], resources: ["customresourcedefinitions"], verbs: ["get"] }];
    await api("POST", `${rbac}/clusterroles`, { metadata: { name: group }, rules });
    await api("POST", `${rbac}/clusterrolebindings`, {
      metadata: { name: group },
      roleRef: { apiGroup: "rbac.authorization.k8s.io", kind: "ClusterRole", name: group },
      subjects: [{ kind: "ServiceAccount", name: "operator", namespace }],
    });
    await ensure(kubeconfig, { ...crd(group), metadata: { name: `sites.${group}`, labels: { new: "label" } } }).done;
    await ensure(kubeconfig, crd(group, { colour: { type: "string" } })).waitsFor(
      `permission to update the CRD sites.${group}, which differs at spec.versions.0.schema.openAPIV3Schema.properties.spec.properties.colour`,
    );
  });

  test("says why a CRD is invalid, or not established", async ({ cluster }) => {
    const group = newGroup();
    await ensure(cluster.kubeconfig, crd(group, { size: { type: "huge" } })).waitsFor('Unsupported value: "huge"');
    await ensure(cluster.kubeconfig, crd(group)).done;
    await ensure(cluster.kubeconfig, crd(group, {}, "places")).waitsFor("is already in use");
  });

  test("refuses what is not a CRD", async ({ cluster }) => {
    await expect(ensure(cluster.kubeconfig, {} as never).done).rejects.toThrow(
      "crds[0] must be a CustomResourceDefinition",
    );
  });
});
