import { basename } from "node:path";
import { a, ApiError, type Client } from "@keelson/client";
import { profileOf, profiles, type Profile } from "@keelson/compat";
import { planProject, whyImage } from "../build/plan.js";
import { checkName } from "../check-name.js";
import { connect, type ClusterOptions, type Connection } from "../cluster.js";
import { retireStranded, reviewCrds } from "../crd/alter.js";
import { objectsOf, type ClusterObject, type Installation } from "../manifests/index.js";
import { confirm, count, plain, print, progress, UserError, warn } from "../output.js";
import { isInModule, readProject } from "../project/index.js";
import { createdAnnotation, installed, installedIn, refOf, removeWebhooks, titleOf } from "./objects.js";
import { awaitRollout } from "./rollout.js";

export interface DeployOptions extends ClusterOptions {
  entryPoint?: string;
  image?: string;
  force?: boolean;
  typeCheck?: boolean;
  yes?: boolean;
  withPullSecret?: string;
  timeout: number;
  pullSecret?: string;
  dockerServer?: string;
  dockerUsername?: string;
  dockerEmail?: string;
  dockerPassword?: string;
}

export async function deploy(options: DeployOptions): Promise<void> {
  const { pullSecret, dockerServer, dockerUsername, dockerEmail, dockerPassword } = options;
  const given = [pullSecret, dockerServer, dockerUsername, dockerEmail, dockerPassword].filter(Boolean).length;
  if (given > 0 && given < 5) {
    throw new UserError(
      "Give all of --pull-secret, --docker-server, --docker-username, --docker-email and --docker-password, or none",
    );
  }
  if (pullSecret && (options.image ?? options.withPullSecret)) {
    throw new UserError("--pull-secret only creates a Secret; give --image and --with-pull-secret to a second deploy");
  }
  checkName("--namespace", options.namespace);
  const connection = await connect(options);
  try {
    await (pullSecret ? createPullSecret : deployModule)(connection, options);
  } finally {
    await connection.client.close();
  }
}

async function deployModule(connection: Connection, options: DeployOptions): Promise<void> {
  const { client, context, server } = connection;
  const project = readProject({ directory: process.cwd(), entry: options.entryPoint });
  const planned = await planProject(project, options);
  const { plan } = planned;
  const { module } = plan.description.names;
  const reason = whyImage(planned);
  if (reason && !options.image) {
    throw new UserError(`${reason}, so it needs an image: run keelson build --image NAME --push, and give --image`);
  }
  if (reason) warn(`${reason}, so ${options.image} must have been built from this version of the module`);
  const question = `Deploy ${module} to the namespace ${plan.namespace} of the context ${context} (${server})?`;
  await confirm(question, options);
  const home = await installedIn(client, module);
  if (home && home !== plan.namespace) {
    throw new UserError(
      `${module} already runs in the namespace ${home}; give --namespace ${home}, or undeploy it first`,
    );
  }

  for (const [name] of plan.permissions.confined) {
    if (name === plan.namespace || (await client.find(a.Namespace, { name }))) continue;
    throw new UserError(`There is no namespace "${name}" for the module's Role; create it, or turn namespacedRbac off`);
  }

  if (
    plan.description.config.createNamespace === false &&
    !(await client.find(a.Namespace, { name: plan.namespace }))
  ) {
    throw new UserError(`There is no namespace "${plan.namespace}"; create it, or turn createNamespace on`);
  }

  await reviewCrds(client, plan.description, options);

  const objects = objectsOf(plan);
  progress(`Applying ${count(objects.length, "object")} to the context ${context} (${server})`);
  await ensureNamespace(client, plan.namespace, module);
  // A refusal halfway would leave parts of two versions.
  for (const dryRun of [true, false]) {
    if (!dryRun) await retireStranded(client, plan.description);
    for (const object of objects) await apply(client, plan, object, { dryRun, force: options.force });
  }
  await prune(client, plan, objects);
  if (options.timeout === 0) return print(`Applied ${module}; its rollout was not waited for`);
  await awaitRollout(client, plan, objects, options.timeout);
  print(`${module} is running in ${plan.namespace}`);
}

async function ensureNamespace(client: Client, name: string, creator: string): Promise<void> {
  if (await client.find(a.Namespace, { name })) return;
  await client.create(a.Namespace, { metadata: { name, annotations: { [createdAnnotation]: creator } } });
}

async function apply(
  client: Client,
  plan: Installation,
  object: ClusterObject,
  options: { dryRun: boolean; force?: boolean },
): Promise<void> {
  const ref = refOf(object);
  try {
    const { fieldManager } = plan.description.names;
    const live = await client.apply<object>(ref.kind, object, { ...options, fieldManager });
    if (object.kind === "Deployment" && !options.dryRun) warnOfKeptVariables(object, live);
  } catch (error) {
    if (!(error instanceof ApiError && error.status === 409)) throw error;
    throw new UserError(`Another tool manages ${titleOf(ref)}: ${error.data?.message}. Pass --force to take it over`);
  }
}

/** An apply removes only what it once set, even with force. A variable that stays may turn a rule off. */
function warnOfKeptVariables(object: ClusterObject, live: object): void {
  const [wanted, containers] = [object, live].map(each => (each as a.Deployment).spec?.template.spec?.containers ?? []);
  const { name: container, env = [] } = wanted![0]!;
  const kept = (containers!.find(({ name }) => name === container)?.env ?? [])
    .map(({ name }) => name)
    .filter(name => !env.some(each => each.name === name));
  if (kept.length === 0) return;
  const { name, namespace } = object.metadata;
  const command = `kubectl --namespace ${namespace} set env deployment/${name} ${kept.map(each => `${each}-`).join(" ")}`;
  warn(`${titleOf(refOf(object))} keeps ${kept.join(", ")}, which another tool set; to remove that, run ${command}`);
}

/** Removes what an earlier version of the module needed and this one does not. */
async function prune(
  client: Client,
  { description, namespace, roles }: Installation,
  objects: ClusterObject[],
): Promise<void> {
  const { module } = description.names;
  if (!roles.admission) await removeWebhooks(client, module);
  const wanted = new Set(objects.map(object => titleOf(refOf(object))));
  const mounted = await bundlesInUse(client, module, namespace);
  for (const ref of await installed(client, module, namespace)) {
    if (wanted.has(titleOf(ref)) || (ref.kind.kind === "Secret" && mounted.includes(ref.name))) continue;
    progress(`Deleting ${titleOf(ref)}, which the module no longer needs`);
    await client.delete(ref.kind, ref);
  }
}

/** The Secrets that the pods of earlier revisions need, to restart or to be rolled back to. */
async function bundlesInUse(client: Client, module: string, namespace: string): Promise<(string | undefined)[]> {
  const { items } = await client.list(a.ReplicaSet, {
    namespace,
    labelSelector: `app in (${module},${module}-watcher)`,
  });
  return items
    .flatMap(({ spec }) => spec?.template?.spec?.volumes ?? [])
    .flatMap(({ projected }) => projected?.sources ?? [])
    .map(({ secret }) => secret?.name);
}

/** That of the module, or outside one that of the executable which was run. */
function profileHere({ entryPoint: entry }: DeployOptions): Profile {
  const directory = process.cwd();
  if (entry !== undefined || isInModule(directory)) return profileOf(readProject({ directory, entry }).config);
  return profiles.find(({ name }) => name === basename(process.argv[1] ?? "")) ?? profiles[0];
}

async function createPullSecret(connection: Connection, options: DeployOptions): Promise<void> {
  const { client, context, server } = connection;
  const profile = profileHere(options);
  const { pullSecret: name = "", namespace = profile.defaultNamespace, dockerServer = "", force } = options;
  const { dockerUsername: username, dockerPassword: password, dockerEmail: email } = options;
  await confirm(`Write the Secret ${namespace}/${name} in the context ${context} (${server})?`, options);
  const encode = (text: string): string => Buffer.from(text).toString("base64");
  const auths = { [dockerServer]: { username, password, email, auth: encode(`${username}:${password}`) } };
  const secret = {
    metadata: { name, namespace },
    type: "kubernetes.io/dockerconfigjson",
    data: { ".dockerconfigjson": encode(JSON.stringify({ auths })) },
  };
  await ensureNamespace(client, namespace, profile.name);
  await client.apply(a.Secret, secret, { force, fieldManager: profile.name });
  print(plain(`Wrote the Secret ${namespace}/${name}; deploy with --with-pull-secret ${name} to use it`));
}
