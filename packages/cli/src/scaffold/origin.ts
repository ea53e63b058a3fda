import { existsSync, realpathSync } from "node:fs";
import { basename, dirname, join, relative, resolve, sep } from "node:path";
import { readJson } from "../files.js";
import { UserError } from "../output.js";
import { foldersUpFrom, type PackageJson } from "../project/project.js";

/** Where the running copy of Keelson came from. */
export interface Origin {
  /** Where it lies now. */
  folder: string;
  /** What to put in `dependencies`, under `keelson` or an alias, to get the same. */
  spec: string;
  /** Tarballs of the `@keelson` packages, which `spec` needs and which no registry has. */
  parts: Record<string, string>;
  fromRegistry: boolean;
}

type Installed = Record<string, { resolved?: string; version?: string } | undefined>;

export function findOrigin(): Origin {
  const isKeelson = (folder: string): boolean =>
    existsSync(join(folder, "package.json")) && readJson<PackageJson>(join(folder, "package.json")).name === "keelson";
  const folder = foldersUpFrom(dirname(realpathSync(process.argv[1] ?? "."))).find(isKeelson);
  if (!folder) throw new UserError("This command must be run through the executable of the keelson package");

  // npm notes each package's source in this file. A checkout has no entry, nor has a global or another tool's install.
  const home = dirname(dirname(folder));
  const lockfile = join(home, "node_modules", ".package-lock.json");
  const isNoted = basename(dirname(folder)) === "node_modules" && existsSync(lockfile);
  const installed = isNoted ? readJson<{ packages: Installed }>(lockfile).packages : {};
  const own = installed[relative(home, folder).split(sep).join("/")];
  if (!own) return { folder, spec: `file:${folder}`, parts: {}, fromRegistry: false };

  const sourceOf = ({ resolved }: { resolved?: string } = {}): string | undefined => {
    if (resolved?.startsWith("file:")) return `file:${resolve(home, resolved.slice("file:".length))}`;
    // A registry keeps its tarballs in a folder called "-".
    return resolved && !/^https?:.*\/-\/[^/]+\.tgz$/.test(resolved) ? resolved : undefined;
  };
  const parts = Object.entries(installed).flatMap(([path, entry]) => {
    const [name, source] = [/^node_modules\/(@keelson\/[^/]+)$/.exec(path)?.[1], sourceOf(entry)];
    return name && source ? [[name, source] as const] : [];
  });
  const spec = sourceOf(own);
  return { folder, spec: spec ?? `^${own.version}`, parts: Object.fromEntries(parts), fromRegistry: !spec };
}
