import { createHash } from "node:crypto";
import { once } from "node:events";
import { mkdir, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { basename, dirname, join } from "node:path";
import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { findOrInstall, findPrograms, hasGarbageCollector } from "@keelson/control-plane";
import { pack } from "tar-stream";
import { describe } from "vitest";
import { stringify } from "yaml";
import { test as base } from "../../../tools/test-support/src/index.js";
import { processesMentioning, script } from "./support.js";

const platform = `${process.platform}-${process.arch.replace("x64", "amd64")}`;
const sha512 = data => createHash("sha512").update(data).digest("hex");

/** Stands in for conda: makes the programs, each holding its own process id and arguments, once `ready` holds. */
const installer = (ready = "true") => `
  const fs = require("node:fs");
  const bin = process.argv[process.argv.indexOf("--prefix") + 1] + "/bin/";
  const make = name => fs.writeFileSync(bin + name, [process.pid, ...process.argv].join(" "), { mode: 0o755 });
  fs.mkdirSync(bin, { recursive: true });
  make("etcd");
  fs.appendFileSync(process.env.HOME + "/installs", "x");
  const timer = setInterval(() => {
    if (!(${ready})) return;
    ["kube-apiserver", "kube-controller-manager", "kubectl", "helm"].forEach(make);
    clearInterval(timer);
  }, 10);
`;

async function archiveOf(names = ["etcd", "kube-apiserver", "kubectl"]) {
  const tar = pack();
  for (const name of names) tar.entry({ name: `controller-tools/envtest/${name}` }, `downloaded ${name}`);
  tar.entry({ name: "../../stray" }, "stray");
  tar.entry({ name: "other/etcd", type: "symlink", linkname: "../stray" });
  tar.finalize();
  return gzipSync(await buffer(tar));
}

const test = base.extend({
  /** A machine with nothing on it, whose envtest index is the loopback one below. */
  async machine({ directory, release }, use) {
    const home = join(directory, "my home");
    await mkdir(home);
    const env = { HOME: home, PATH: join(home, "bin"), KEELSON_ENVTEST_INDEX: `${release.url}/index.yaml` };
    const progress = { text: "", write: text => (progress.text += text) };
    const cache = source => readdir(join(home, ".cache/keelson", source));
    const installs = () => readFile(join(home, "installs"), "utf8").catch(() => "");
    await use({ home, env, progress, cache, installs });
  },
  // eslint-disable-next-line no-empty-pattern
  async release({}, use) {
    const release = { archive: await archiveOf(), versions: ["v1.34.2", "v1.34.10", "v1.34.11-rc.0", "v1.35.0"] };
    release.requests = [];
    release.send = response => response.end(release.archive);
    const server = createServer(({ url }, response) => {
      release.requests.push(url);
      if (url === "/index.yaml") {
        const hash = release.hash ?? sha512(release.archive);
        const entry = name => ({
          [`envtest-${name}-${platform}.tar.gz`]: { hash, selfLink: `${release.url}/${name}` },
        });
        response.end(stringify({ releases: Object.fromEntries(release.versions.map(name => [name, entry(name)])) }));
      } else if (url.startsWith("/v")) response.writeHead(302, { location: "/archive" }).end();
      else release.send(response.setHeader("content-length", release.archive.length));
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    release.url = `http://127.0.0.1:${server.address().port}`;
    await use(release);
    server.close().closeAllConnections();
  },
});

describe("the lookup", () => {
  test("goes through variables, caches, PATH, conda-forge and the release", async ({ machine, release, expect }) => {
    const { home, env } = machine;
    const shared = join(home, ".local/share/kubebuilder-envtest/k8s");
    await script(join(shared, "1.99.0-other-machine", "etcd"));
    await script(join(env.PATH, "kube-apiserver"));
    await script(join(env.PATH, "micromamba"), installer());
    env.KUBEBUILDER_ASSETS = join(home, "assets");
    env.TEST_ASSET_ETCD = await script(join(home, "special"));
    const places = [env.KUBEBUILDER_ASSETS, `${shared}/1.34.1-${platform}`, `${shared}/1.9.0-${platform}`, env.PATH];
    for (const place of places) await script(join(place, "etcd"));

    expect((await findPrograms(machine)).etcd).toBe(env.TEST_ASSET_ETCD);
    delete env.TEST_ASSET_ETCD;
    for (const place of places) {
      expect(await findPrograms(machine)).toMatchObject({ etcd: join(place, "etcd"), kubectl: undefined });
      await rm(join(place, "etcd"));
    }
    expect(await machine.installs()).toBe("");
    expect((await findPrograms(machine)).etcd).toContain("/conda-forge/");
    expect(release.requests).toEqual([]);

    await rm(join(home, ".cache"), { recursive: true });
    await rm(join(env.PATH, "micromamba"));
    expect((await findPrograms(machine)).etcd).toContain("/keelson/envtest/");
  });

  test("refuses a variable that names no program", async ({ machine, expect }) => {
    machine.env.TEST_ASSET_ETCD = machine.home;
    await expect(findPrograms(machine)).rejects.toThrow(
      `TEST_ASSET_ETCD must be the path of an executable file; received "${machine.home}"`,
    );
  });

  test("names what it tried and how to supply the programs", async ({ machine, release, expect }) => {
    await script(join(machine.env.PATH, "conda"), `console.error("no network"); process.exit(1)`);
    release.send = response => response.writeHead(404).end();
    const { message } = await findPrograms(machine).catch(error => error);

    for (const part of [
      "Could not find etcd, kube-apiserver.",
      "TEST_ASSET_ETCD, TEST_ASSET_KUBE_APISERVER; KUBEBUILDER_ASSETS (not set)",
      join(machine.home, ".cache/keelson"),
      `PATH (${machine.env.PATH})`,
      "/conda: exited (1): no network",
      `could not fetch ${release.url}/v1.34.10: status 404`,
      "install micromamba, mamba or conda",
      "set KUBEBUILDER_ASSETS to a directory",
    ]) {
      expect(message).toContain(part);
    }
    expect(await machine.cache("conda-forge")).toEqual([]);
  });
});

describe("conda-forge", () => {
  test.for(["micromamba", "mamba", "conda"])("is installed from once, with %s", async (name, { machine, expect }) => {
    await script(join(machine.env.PATH, name), installer());
    const programs = await findPrograms({ ...machine, garbageCollector: true });

    expect(await readFile(programs.controllerManager, "utf8")).toContain("--override-channels --channel conda-forge");
    expect(await findPrograms({ ...machine, garbageCollector: true })).toEqual(programs);
    expect(await hasGarbageCollector(machine)).toBe(true);
    expect(await machine.installs()).toBe("x");
    expect(machine.progress.text).toContain("from conda-forge");
  });

  test("is tried with the next installer when one provides too little", async ({ machine, expect }) => {
    await script(join(machine.env.PATH, "micromamba"));
    machine.env.CONDA_EXE = await script(join(machine.home, "miniforge/conda"), installer());
    expect(await readFile((await findPrograms(machine)).etcd, "utf8")).toContain(machine.env.CONDA_EXE);
  });

  test("leaves one whole installation after two first runs at once", async ({ machine, expect }) => {
    const bothBegan = `fs.readFileSync(process.env.HOME + "/installs").length === 2`;
    await script(join(machine.env.PATH, "micromamba"), installer(bothBegan));
    const [first, second] = await Promise.all([findPrograms(machine), findPrograms(machine)]);

    expect(second).toEqual(first);
    expect(await readFile(first.apiServer, "utf8")).toBe(await readFile(first.etcd, "utf8"));
    expect(await machine.cache("conda-forge")).toHaveLength(1);
  });

  test("leaves nothing when abandoned", async ({ machine, release, expect }) => {
    await script(join(machine.env.PATH, "micromamba"), installer("false"));
    const abort = new AbortController();
    const finding = findPrograms({ ...machine, signal: abort.signal });
    await expect.poll(machine.installs).toBe("x");
    abort.abort(new Error("enough"));

    await expect(finding).rejects.toThrow(/^enough$/);
    expect([await machine.cache("conda-forge"), processesMentioning(machine.home)]).toEqual([[], []]);
    expect(release.requests).toEqual([]);
  });

  test("replaces an installation that was deleted from", async ({ machine, expect }) => {
    machine.env.KEELSON_CACHE_DIR = join(machine.home, "other cache");
    await script(join(machine.env.PATH, "micromamba"), installer());
    const { etcd } = await findPrograms(machine);
    await rm(etcd);

    expect((await findPrograms(machine)).etcd).toBe(etcd);
    expect(etcd.startsWith(machine.env.KEELSON_CACHE_DIR)).toBe(true);
  });

  test("provides any other program that PATH lacks", async ({ machine, expect }) => {
    await expect(findOrInstall("helm", "kubernetes-helm", machine)).rejects.toThrow(/none of micromamba.*put helm on/s);
    await expect(findOrInstall("helm", "--file=x", machine)).rejects.toThrow('received "--file=x"');

    await script(join(machine.env.PATH, "micromamba"), installer());
    const installed = await findOrInstall("helm", "kubernetes-helm=4", machine);
    expect(await readFile(installed, "utf8")).toMatch(/ kubernetes-helm=4$/);

    const onPath = await script(join(machine.env.PATH, "helm"));
    expect(await findOrInstall("helm", "kubernetes-helm=4", machine)).toBe(onPath);
    expect(await findOrInstall("helm", "kubernetes-helm=4", { ...machine, accept: () => false })).toBe(installed);
    expect(await machine.installs()).toBe("x");
  });
});

describe("the envtest release", () => {
  test("is the newest stable patch, downloaded once, and only its programs", async ({ machine, release, expect }) => {
    const programs = await findPrograms(machine);
    expect(await findPrograms(machine)).toEqual(programs);

    expect(release.requests).toEqual(["/index.yaml", "/v1.34.10", "/archive"]);
    expect(await readFile(programs.etcd, "utf8")).toBe("downloaded etcd");
    const everything = await readdir(machine.home, { recursive: true });
    expect(everything.map(path => basename(path))).not.toContain("stray");
    expect(await readdir(dirname(programs.etcd))).toEqual(["etcd", "kube-apiserver", "kubectl"]);
    expect(machine.progress.text).toMatch(/\[#{30}\] 100% .* MB\n$/);
    expect(machine.progress.text).not.toContain("\r");
  });

  test("redraws its progress bar on a terminal", async ({ machine, release, expect }) => {
    machine.progress.isTTY = true;
    const half = Math.ceil(release.archive.length / 2);
    const requested = new Promise(resolve => (release.send = resolve));
    const finding = findPrograms(machine);
    const response = await requested;
    response.write(release.archive.subarray(0, half));
    await expect.poll(() => machine.progress.text).toMatch(/\r\[#{15}-{15}\] 50% 0.0 MB$/);
    response.end(release.archive.subarray(half));
    await finding;
    expect(machine.progress.text).toMatch(/\r\[#{30}\] 100% 0.0 MB\n$/);
  });

  test("survives two first runs at once", async ({ machine, release, expect }) => {
    const waiting = [];
    release.send = response => waiting.push(response) === 2 && waiting.forEach(each => each.end(release.archive));
    const [first, second] = await Promise.all([findPrograms(machine), findPrograms(machine)]);

    expect(second).toEqual(first);
    expect(await readFile(first.apiServer, "utf8")).toBe("downloaded kube-apiserver");
    expect(await machine.cache("envtest")).toHaveLength(1);
  });

  test.for([
    [
      "has the wrong checksum",
      release => (release.hash = sha512("other")),
      /SHA-512 checksum of .* but the index says/,
    ],
    ["breaks off", release => (release.send = response => response.write("a", () => response.destroy())), /not fetch/],
    ["is no archive", release => (release.archive = Buffer.from("<html>")), /incorrect header check/],
    ["lacks a program", async release => (release.archive = await archiveOf(["etcd"])), /not provide kube-apiserver/],
  ])("is not kept if it %s", async ([, spoil, message], { machine, release, expect }) => {
    await spoil(release);
    await expect(findPrograms(machine)).rejects.toThrow(message);
    expect(await machine.cache("envtest")).toEqual([]);
  });

  test("is reported when absent, or when the cache cannot be made", async ({ machine, release, expect }) => {
    await writeFile(join(machine.home, ".cache"), "");
    await expect(findPrograms(machine)).rejects.toThrow(/ENOTDIR.*\.cache/);
    release.versions = ["v1.33.0"];
    await expect(findPrograms(machine)).rejects.toThrow(`lists no 1.34 release for ${platform}`);
  });

  test("is not fetched when it could not help, or is turned off", async ({ machine, release, expect }) => {
    await expect(findPrograms({ ...machine, garbageCollector: true })).rejects.toThrow("no kube-controller-manager");
    expect(await hasGarbageCollector(machine)).toBe(false);
    machine.env.KEELSON_ENVTEST_INDEX = "off";
    await expect(findPrograms(machine)).rejects.toThrow('KEELSON_ENVTEST_INDEX is "off"');
    expect(release.requests).toEqual([]);
  });
});
