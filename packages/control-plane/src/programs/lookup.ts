import { accessSync, constants, statSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join, resolve } from "node:path";

export interface LookupOptions {
  /** The variables that say where programs and caches are. Default: `process.env`. */
  env?: NodeJS.ProcessEnv;
  /** Where an install or a download reports. Default: `process.stderr`. */
  progress?: { write(text: string): unknown; isTTY?: boolean };
  signal?: AbortSignal;
}

export type Lookup = LookupOptions & Required<Pick<LookupOptions, "env" | "progress">>;

export function withDefaults({ env = process.env, progress = process.stderr, signal }: LookupOptions): Lookup {
  signal?.throwIfAborted();
  return { env, progress, signal };
}

export function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

export function findIn(directories: readonly string[], name: string): string | undefined {
  return directories.map(directory => resolve(directory, name)).find(isExecutable);
}

export function pathDirectories(env: NodeJS.ProcessEnv): string[] {
  return (env.PATH ?? "").split(delimiter).filter(Boolean);
}

export function homeDirectory(env: NodeJS.ProcessEnv): string {
  return env.HOME || homedir();
}

export function cacheDirectory(env: NodeJS.ProcessEnv): string {
  return resolve(env.KEELSON_CACHE_DIR || join(env.XDG_CACHE_HOME || join(homeDirectory(env), ".cache"), "keelson"));
}
