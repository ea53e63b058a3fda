import { a, type Client, type GroupVersionKind } from "@keelson/client";
import type { Plan, PolicyRule } from "@keelson/module";
import { waitUntil } from "./wait.js";

const group = "rbac.authorization.k8s.io";
const review = { group: "authorization.k8s.io", version: "v1", kind: "SubjectAccessReview" };
const tokenSeconds = 7 * 86_400;

/** A ServiceAccount with the permissions that a module's manifests would give it, and no others. */
export interface Account {
  token: string;
  /** Deletes the roles and their bindings, and the account unless it is shared. */
  remove(): Promise<void>;
}

/**
 * Resolves once the permissions are in effect. `name` must be new, and the plan's namespaces must exist. The account has
 * that name too, unless `shared` names one that others may be using, which is created if need be.
 */
export async function createAccount(client: Client, plan: Plan, name: string, shared?: string): Promise<Account> {
  const account = shared ?? name;
  const { namespace: home, roles, permissions } = plan;
  const { cluster, own, confined } = permissions;
  // As separate roles, since a namespace can be both the module's own and one that it is confined to.
  const grants: [namespace: string | undefined, rules: readonly PolicyRule[]][] = [
    [undefined, [...cluster.declared, ...(roles.admission ? cluster.webhooks : []), ...cluster.derived]],
    [home, [...(roles.admission ? own.identity : []), ...own.store]],
    ...confined,
  ];

  const undo: (() => Promise<unknown>)[] = [];
  const remove = async (): Promise<void> => void (await Promise.all(undo.splice(0).map(step => step())));
  const create = async (
    kind: GroupVersionKind,
    at: { name: string; namespace?: string },
    fields = {},
  ): Promise<void> => {
    await client.create<object>(kind, { metadata: at, ...fields });
    undo.push(() => client.delete(kind, at));
  };
  try {
    if (shared)
      await client.apply(a.ServiceAccount, { metadata: { name: shared, namespace: home } }, { fieldManager: name });
    else await create({ group: "", version: "v1", kind: "ServiceAccount" }, { name, namespace: home });
    for (const [index, [namespace, rules]] of grants.entries()) {
      if (rules.length === 0) continue;
      const kind = namespace ? "Role" : "ClusterRole";
      const at = { name: `${name}-${index}`, namespace };
      await create({ group, version: "v1", kind }, at, { rules });
      await create({ group, version: "v1", kind: `${kind}Binding` }, at, {
        roleRef: { apiGroup: group, kind, name: at.name },
        subjects: [{ kind: "ServiceAccount", name: account, namespace: home }],
      });
      await inEffect(client, `system:serviceaccount:${home}:${account}`, namespace, rules.at(-1)!);
    }
    const request = {
      ...{ apiVersion: "authentication.k8s.io/v1", kind: "TokenRequest", metadata: { name: account, namespace: home } },
      spec: { expirationSeconds: tokenSeconds },
    };
    const issued = await client.create<object>(a.ServiceAccount, request, { subresource: "token" });
    return { token: (issued as { status: { token: string } }).status.token, remove };
  } catch (error) {
    await remove().catch(() => undefined);
    throw error;
  }
}

/** The authorizer reads roles from a cache of its own. */
async function inEffect(client: Client, user: string, namespace: string | undefined, rule: PolicyRule): Promise<void> {
  const [resource, subresource] = rule.resources?.[0]?.split("/") ?? [];
  const [verb, group, name] = [rule.verbs[0], rule.apiGroups?.[0], rule.resourceNames?.[0]];
  const spec = { user, resourceAttributes: { namespace, verb, group, resource, subresource, name } };
  await waitUntil(
    async () =>
      (await client.create<{ spec: object; status?: { allowed: boolean } }>(review, { spec })).status?.allowed,
    { what: `the permissions of ${user} to take effect` },
  );
}
