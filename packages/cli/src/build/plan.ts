import { profileOf } from "@keelson/compat";
import { logLevels, planOf, type Config } from "@keelson/module";
import { checkName } from "../check-name.js";
import { reportFindings } from "../findings.js";
import { forImage, pack, stockImage, type Installation } from "../manifests/index.js";
import { kibibytes } from "../manifests/limits.js";
import { progress, UserError, warn } from "../output.js";
import { bundle, describeProject, typeCheck, warnOfOverrides, type Bundle, type Project } from "../project/index.js";
import { checkSizes, roomFor } from "./budget.js";

export interface PlanOptions {
  namespace?: string;
  typeCheck?: boolean;
  image?: string;
  withPullSecret?: string;
  customName?: string;
  rbacMode?: Config["rbacMode"];
  webhookTimeoutSeconds?: number;
}

export async function checkTypes(project: Project, options: Pick<PlanOptions, "typeCheck">): Promise<void> {
  if (options.typeCheck === false) return;
  progress("Type-checking");
  await typeCheck(project);
}

/** The level that the shell asks the pods for, where the block's profile heeds it. */
function logLevelFromShell(config: Config): Config["logLevel"] | undefined {
  const given = profileOf(config).inheritsLogLevel ? process.env.LOG_LEVEL : undefined;
  if (!given) return undefined;
  const level = logLevels.find(each => each === given.toLowerCase());
  if (level) progress(`The pods will log at ${level}, as LOG_LEVEL says`);
  else warn(`LOG_LEVEL is ignored, since "${given}" is none of ${logLevels.join(", ")}`);
  return level;
}

export interface Planned {
  plan: Installation;
  built: Bundle;
  /** How many bytes of compressed bundle Secrets can carry. */
  room: number;
}

/** Type-checks, bundles and describes the module. It touches no cluster. */
export async function planProject(project: Project, options: PlanOptions): Promise<Planned> {
  const { image = stockImage, withPullSecret } = options;
  const namespace = checkName("--namespace", options.namespace) ?? project.names.defaultNamespace;
  const customName = checkName("--custom-name", options.customName);
  if (!/^\S+$/.test(image))
    throw new UserError(`The image must be a reference such as ${stockImage}; received "${image}"`);

  await checkTypes(project, options);
  progress("Bundling");
  const built = await bundle(project);
  warnOfOverrides(project);
  const description = await describeProject(project, built);
  const { config } = description;
  config.logLevel = logLevelFromShell(config) ?? config.logLevel;
  config.rbacMode = options.rbacMode ?? config.rbacMode;
  config.webhookTimeoutSeconds = options.webhookTimeoutSeconds ?? config.webhookTimeoutSeconds;
  const plan = planOf(description, { namespace });
  reportFindings(plan.findings);
  if (config.rbacMode === "admin") {
    warn(
      `The module may read and write everything in the cluster; set ${config.flavor}.rbacMode to "scoped" to limit it`,
    );
  }
  const pullSecrets = withPullSecret ? [withPullSecret] : [];
  const payload = pack(built.code);
  const installation: Installation = { ...plan, payload, image, pullSecrets, customName };
  checkSizes(installation);
  const room = roomFor(installation);
  return { built, room, plan: payload.bytes <= room ? installation : { ...installation, payload: forImage(payload) } };
}

/** Why the stock image will not do, if it will not. */
export function whyImage({ plan: { description, payload }, room }: Planned): string | undefined {
  if (!payload.inSecrets) {
    return `The bundle is ${kibibytes(payload.bytes)} compressed, and Secrets can carry ${kibibytes(room)}`;
  }
  return description.config.includedFiles.length > 0 ? "The module has includedFiles" : undefined;
}
