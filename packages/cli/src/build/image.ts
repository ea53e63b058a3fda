import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { isAbsolute, join, relative, resolve, sep } from "node:path";
import type { a } from "@keelson/client";
import { objectsOf, type Installation } from "../manifests/index.js";
import { messageOf, progress, UserError } from "../output.js";
import type { Project } from "../project/index.js";

/** The included files by their path within the project, which is also their path under the pod's working directory. */
export function readIncluded({ directory, config }: Project): Record<string, Buffer> {
  const key = `${config.flavor}.includedFiles`;
  const isFile = (path: string): boolean => {
    const found = statSync(path, { throwIfNoEntry: false });
    if (found) return found.isFile();
    throw new UserError(`${key} includes "${relative(directory, path)}", a link that leads nowhere; mend or delete it`);
  };
  const files = config.includedFiles.flatMap(name => {
    const path = resolve(directory, name);
    const inside = relative(directory, path);
    if (inside === "" || inside.split(sep)[0] === ".." || isAbsolute(inside)) {
      throw new UserError(`${key} lists "${name}", which is not inside the module's folder; move it there`);
    }
    const found = statSync(path, { throwIfNoEntry: false });
    if (!found) throw new UserError(`${key} lists "${name}", which does not exist; create it, or remove it there`);
    const all = found.isDirectory() ? readdirSync(path, { recursive: true, encoding: "utf8" }).sort() : [""];
    return all.map(file => join(path, file)).filter(isFile);
  });
  return Object.fromEntries(files.map(file => [relative(directory, file).replaceAll(sep, "/"), readFileSync(file)]));
}

/** Refuses a file that one of the pods' volumes would hide. */
export function checkUncovered(plan: Installation, included: Record<string, Buffer>): void {
  const mounts = objectsOf(plan)
    .flatMap(object => (object.kind === "Deployment" ? (object as a.Deployment).spec?.template.spec?.containers : []))
    .flatMap(container => container?.volumeMounts ?? []);
  for (const file of Object.keys(included)) {
    const mount = mounts.find(({ mountPath }) => `/app/${file}/`.startsWith(`${mountPath}/`));
    if (!mount) continue;
    const key = `${plan.description.config.flavor}.includedFiles`;
    throw new UserError(`${key} includes "${file}", but the pods mount a volume over ${mount.mountPath}; move it`);
  }
}

export async function pushImage(image: string, context: string): Promise<void> {
  progress(`Building and pushing ${image}`);
  await docker("build", "--tag", image, context);
  await docker("push", image);
}

async function docker(...args: string[]): Promise<void> {
  const child = spawn("docker", args, { stdio: ["ignore", process.stderr, process.stderr] });
  const [code] = await once(child, "close").catch((error: unknown) => {
    throw new UserError(`--registry-info needs docker (${messageOf(error)}); install it, or use --image and --push`);
  });
  if (code !== 0) throw new UserError(`docker ${args[0]} failed; its output above has the cause`);
}
