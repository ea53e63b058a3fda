import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { findOrInstall, hasGarbageCollector } from "@keelson/control-plane";

/**
 * The path of a program, from PATH or else installed from conda-forge into the control plane's cache. When the spec has
 * a version, as "nodejs=24" does, the program on PATH counts only if its `--version` prints that one.
 */
export function condaProgram(name: string, packageSpec: string): Promise<string> {
  const version = /^[\w.-]+=+(\d+(?:\.\d+)*)/.exec(packageSpec)?.[1];
  const accept = async (path: string): Promise<boolean> => {
    if (!version) return true;
    const { stdout } = await promisify(execFile)(path, ["--version"]).catch(() => ({ stdout: "" }));
    return `${/\d+(\.\d+)+/.exec(stdout)?.[0]}.`.startsWith(`${version}.`);
  };
  return findOrInstall(name, packageSpec, { accept });
}

/** False on a machine with nothing but Node, which can get neither the garbage collector nor Helm. CI skips nothing. */
export async function isEquipped(): Promise<boolean> {
  return Boolean(process.env.CI) || (await hasGarbageCollector());
}
