import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { condaProgram } from "../../../tools/test-support/src/index.js";
import { writeModule } from "./support.js";

export const description = `It's "quoted": yes # no\n---\n{{ fail "ran" }} \${HOME} \u2028 \u0085 \u001b[31m é`;

/** A policy and an operator, confined to the namespace `<flavor>-apps`. */
export function writeShop(directory: string, flavor: "keelson" | "pepr", block: object = {}) {
  const env = { SWITCH: "on", MODE: 755, PRICE: "$$5 $(MODE) $x" };
  const settings = { uuid: "shop", onError: "reject", rbacMode: "scoped", env, ...block };
  const source = `
import { a, Capability, PeprModule, RegisterKind } from "${flavor}";
import manifest from "./package.json";

class Site extends a.GenericKind {}
const group = "${flavor}.example.com";
RegisterKind(Site, { group, version: "v1", kind: "Site", plural: "sites" });
const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
const crd = {
  metadata: { name: "sites." + group },
  spec: {
    ...{ group, scope: "Namespaced", names: { kind: "Site", plural: "sites" } },
    versions: [{ name: "v1", served: true, storage: true, schema, subresources: { status: {} } }],
  },
};
const shop = new Capability({ name: "shop", description: "Sites", namespaces: ["${flavor}-apps"], crds: [crd] });
const { When, View, Store } = shop;
const accounts = View(a.ServiceAccount);

When(a.ConfigMap).IsCreated().Mutate(map => map.SetLabel("seen", "yes"));
When(a.ConfigMap).IsCreated().Validate(map => (map.HasLabel("bad") ? map.Deny("bad is refused") : map.Approve()));
When(Site).IsCreatedOrUpdated().Owns(a.ConfigMap).Reconcile(async (site, _phase, _log, context) => {
  await accounts.fresh();
  await Store.setItemAndWait("last", site.metadata!.name!);
  await context.apply(a.ConfigMap, { metadata: { name: site.metadata!.name }, data: { mode: process.env.MODE! } });
  await context.prune();
  context.event({ reason: "Built", message: "Built" });
  await context.status({ phase: "Ready" });
}).Finalize(() => undefined);

new PeprModule(manifest, [shop]);
`;
  return writeModule(directory, {
    "package.json": { name: "shop", version: "1.2.3", description, [flavor]: settings },
    "tsconfig.json": quickTypeCheck,
    [`${flavor}.ts`]: source,
  });
}

/** Checking against Kubernetes' types takes seconds, and has tests of its own. */
export const quickTypeCheck = {
  compilerOptions: {
    noCheck: true,
    noResolve: true,
    types: [],
    lib: ["es5"],
    module: "esnext",
    moduleResolution: "bundler",
  },
};

/** Real Helm, with a home of its own, and only the cluster that it is given. */
export async function helmIn(home: string, kubeconfig = "/nonexistent/kubeconfig") {
  const program = await condaProgram("helm", "kubernetes-helm");
  const env = { HOME: join(home, "helm-home"), KUBECONFIG: kubeconfig };
  return async (...args: string[]) => (await promisify(execFile)(program, args, { env, maxBuffer: 1e8 })).stdout;
}
