import { createHash } from "node:crypto";
import { createReadStream, createWriteStream, existsSync, readdirSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { join, posix } from "node:path";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { createGunzip } from "node:zlib";
import { parse } from "yaml";
import { fillCache } from "./cache.js";
import { download } from "./download.js";
import { cacheDirectory, homeDirectory, type Lookup } from "./lookup.js";

const officialIndex = "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml";
const minorVersion = "1.34";
const platform = `${process.platform}-${process.arch === "x64" ? "amd64" : process.arch}`;
const newestFirst = (a: string, b: string): number => b.localeCompare(a, "en", { numeric: true });

export const envtestPrograms = ["etcd", "kube-apiserver", "kubectl"];

type Index = { releases?: Record<string, Record<string, { hash?: string; selfLink?: string } | null> | null> } | null;

/** Where the downloaded programs are, once downloaded. */
export function envtestDirectory(env: NodeJS.ProcessEnv): string {
  return join(cacheDirectory(env), "envtest", `${minorVersion}-${platform}`, "bin");
}

/** The cache that setup-envtest fills, and its releases for this platform, newest first. It is never written to. */
export function setupEnvtestCache(env: NodeJS.ProcessEnv): { root: string; releases: string[] } {
  const base =
    process.platform === "darwin"
      ? join(homeDirectory(env), "Library/Application Support/io.kubebuilder.envtest")
      : join(env.XDG_DATA_HOME || join(homeDirectory(env), ".local/share"), "kubebuilder-envtest");
  const root = join(base, "k8s");
  const names = existsSync(root) ? readdirSync(root).filter(name => name.endsWith(`-${platform}`)) : [];
  return { root, releases: names.sort(newestFirst).map(name => join(root, name)) };
}

/** Downloads the newest stable patch release. Nothing is unpacked before the archive's SHA-512 matches the index. */
export async function downloadEnvtest(lookup: Lookup): Promise<void> {
  const indexUrl = lookup.env.KEELSON_ENVTEST_INDEX || officialIndex;
  if (indexUrl === "off") throw new Error('KEELSON_ENVTEST_INDEX is "off"');
  const { url, hash } = await chooseRelease(indexUrl, lookup.signal);
  lookup.progress.write(`Downloading ${url} (needed only once)\n`);

  await fillCache(join(envtestDirectory(lookup.env), ".."), envtestPrograms, async (draft, workspace) => {
    const archive = join(workspace.directory, "envtest.tar.gz");
    await pipeline(download(url, lookup), createWriteStream(archive));
    const digest = createHash("sha512");
    for await (const chunk of createReadStream(archive)) digest.update(chunk);
    const actual = digest.digest("hex");
    if (actual !== hash) throw new Error(`the SHA-512 checksum of ${url} is ${actual}, but the index says ${hash}`);
    await unpack(archive, join(draft, "bin"));
  });
}

async function chooseRelease(indexUrl: string, signal?: AbortSignal): Promise<{ url: string; hash: string }> {
  const index: Index = parse(await text(download(indexUrl, { signal })));
  const stable = Object.keys(index?.releases ?? {}).filter(name => /^v(.*)\.\d+$/.exec(name)?.[1] === minorVersion);
  for (const version of stable.sort(newestFirst)) {
    const archive = index?.releases?.[version]?.[`envtest-${version}-${platform}.tar.gz`];
    if (archive?.hash && archive.selfLink) return { url: new URL(archive.selfLink).href, hash: archive.hash };
  }
  throw new Error(`${indexUrl} lists no ${minorVersion} release for ${platform}`);
}

/** Takes only the expected regular files, by base name, so that no path in the archive decides where anything goes. */
async function unpack(archive: string, directory: string): Promise<void> {
  const { extract } = await import("tar-stream");
  await mkdir(directory, { recursive: true });
  const entries = extract();
  const save = async (): Promise<void> => {
    for await (const entry of entries) {
      const name = posix.basename(entry.header.name);
      const wanted = entry.header.type === "file" && envtestPrograms.includes(name);
      if (wanted) await pipeline(entry, createWriteStream(join(directory, name), { mode: 0o755 }));
      else entry.resume();
    }
  };
  await Promise.all([pipeline(createReadStream(archive), createGunzip(), entries), save()]);
}
