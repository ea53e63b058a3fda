import { randomBytes } from "node:crypto";
import { dirname, join } from "node:path";
import { type Access, writeKubeconfig } from "@keelson/control-plane";
import { vi } from "vitest";
import { apiFor } from "./api.js";
import { patience } from "./until.js";

export interface PolicyRule {
  verbs: readonly string[];
  apiGroups?: readonly string[];
  resources?: readonly string[];
  resourceNames?: readonly string[];
}

/** A name that no other test has. */
export function uniqueName(prefix: string): string {
  return `${prefix}-${randomBytes(5).toString("hex")}`;
}

/** Creates a service account. Its `rules` hold in its namespace by the time this resolves; `url` may be a link's. */
export async function serviceAccount(
  access: Access,
  namespace: string,
  name: string,
  { rules = [], url = access.url }: { rules?: readonly PolicyRule[]; url?: string } = {},
): Promise<{ token: string; kubeconfig: string }> {
  const api = apiFor(access);
  const accounts = `/api/v1/namespaces/${namespace}/serviceaccounts`;
  await api("POST", accounts, { metadata: { name } });
  const issued = await api("POST", `${accounts}/${name}/token`, { spec: { expirationSeconds: 86_400 } });
  const token: string = issued.status.token;

  const [rule] = rules;
  if (rule) {
    const rbac = `/apis/rbac.authorization.k8s.io/v1/namespaces/${namespace}`;
    await api("POST", `${rbac}/roles`, { metadata: { name }, rules });
    await api("POST", `${rbac}/rolebindings`, {
      metadata: { name },
      roleRef: { apiGroup: "rbac.authorization.k8s.io", kind: "Role", name },
      subjects: [{ kind: "ServiceAccount", name, namespace }],
    });
    const [resource, subresource] = rule.resources?.[0]?.split("/") ?? [];
    const [verb, group, object] = [rule.verbs[0], rule.apiGroups?.[0], rule.resourceNames?.[0]];
    const spec = {
      user: `system:serviceaccount:${namespace}:${name}`,
      resourceAttributes: { namespace, verb, group, resource, subresource, name: object },
    };
    await vi.waitUntil(
      async () => (await api("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", { spec })).status.allowed,
      patience,
    );
  }

  const kubeconfig = join(dirname(access.kubeconfig), `${uniqueName("account")}.kubeconfig`);
  await writeKubeconfig(kubeconfig, { ...access, url, token }, namespace);
  return { token, kubeconfig };
}

/** Creates a CRD that allows any fields and has a status subresource, and waits until it is served and discoverable. */
export async function defineKind(
  access: Access,
  options: { namespaced?: boolean; kind?: string; plural?: string; group?: string } = {},
): Promise<{ group: string; version: string; kind: string; plural: string; apiVersion: string }> {
  const { namespaced = true, kind = "Widget", group = `${uniqueName("test")}.example.com` } = options;
  const { plural = `${kind.toLowerCase()}s` } = options;
  const version = "v1";
  const apiVersion = `${group}/${version}`;
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  const api = apiFor(access);
  await api("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", {
    metadata: { name: `${plural}.${group}` },
    spec: {
      group,
      scope: namespaced ? "Namespaced" : "Cluster",
      names: { kind, plural },
      versions: [{ name: version, served: true, storage: true, schema, subresources: { status: {} } }],
    },
  });
  await vi.waitFor(async () => {
    const { resources } = await api("GET", `/apis/${apiVersion}`);
    if (!resources.some(({ name }: { name: string }) => name === plural)) throw new Error(`${plural} is not served`);
    // Unlike a plain list, this one is refused until the server's cache can serve watches.
    await api("GET", `/apis/${apiVersion}/${plural}?resourceVersion=0`);
  }, patience);
  return { group, version, kind, plural, apiVersion };
}

/** Stops or resumes serving a kind from `defineKind`. Its objects stay in etcd. */
export async function setServed(
  access: Access,
  { group, plural, apiVersion }: { group: string; plural: string; apiVersion: string },
  served: boolean,
): Promise<void> {
  const api = apiFor(access);
  const path = `/apis/apiextensions.k8s.io/v1/customresourcedefinitions/${plural}.${group}`;
  const { versions } = (await api("GET", path)).spec;
  await api("PATCH", path, { spec: { versions: [{ ...versions[0], served }] } });
  await vi.waitFor(async () => {
    for (const asked of [`/apis/${apiVersion}`, `/apis/${apiVersion}/${plural}?resourceVersion=0`]) {
      const status = await api("GET", asked).then(
        () => 200,
        (error: { status: number }) => error.status,
      );
      if (status !== (served ? 200 : 404)) throw new Error(`${asked} answers ${status}`);
    }
  }, patience);
}
