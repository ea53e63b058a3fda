import { existsSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { print, UserError } from "../output.js";
import { readProject } from "../project/project.js";
import { checkNames, pluralOf, type CrdNames } from "./names.js";

export type CreateOptions = Omit<CrdNames, "plural" | "domain"> & Partial<CrdNames>;

export async function create(options: CreateOptions): Promise<void> {
  const names = checkNames(
    { ...options, plural: options.plural ?? pluralOf(options.kind), domain: options.domain ?? defaultDomain() },
    key => `--${key === "shortName" ? "short-name" : key}`,
  );
  const file = join("api", names.version, `${names.kind.toLowerCase()}_types.ts`);
  if (existsSync(file)) throw new UserError(`${file} exists; edit it, or remove it to start again`);
  await mkdir(dirname(file), { recursive: true });
  await writeFile(file, source(names));
  print(`Wrote ${file}. Edit it, then run keelson crd generate`);
}

/** Outside a module, as for a Pepr module, it is Pepr's. */
function defaultDomain(): string {
  try {
    return readProject({ directory: process.cwd() }).names.domain;
  } catch {
    return "pepr.dev";
  }
}

function source({ kind, group, version, domain, plural, scope, shortName }: CrdNames): string {
  return `// \`keelson crd generate\` reads these four lines, the two interfaces and \`details\`.
// Kind: ${kind}
// Group: ${group}
// Version: ${version}
// Domain: ${domain}

export interface ${kind}Spec {
  /**
   * How many copies to run.
   * @integer
   */
  replicas?: number;
}

export interface ${kind}Status {
  /** @integer */
  observedGeneration?: number;
  conditions?: ${kind}Condition[];
}

export interface ${kind}Condition {
  type: string;
  status: "True" | "False" | "Unknown";
  reason: string;
  message: string;
  lastTransitionTime: Date;
  /** @integer */
  observedGeneration?: number;
}

export const details = {
  plural: "${plural}",
  scope: "${scope}",
  shortName: "${shortName}",
};
`;
}
