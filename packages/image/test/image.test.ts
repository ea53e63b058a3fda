import { once } from "node:events";
import { mkdir, mkdtemp, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { createServer, request, type IncomingMessage, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { buildImage, parseReference, pushImage, writeArchive, type BuildOptions } from "@keelson/image";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { canHaveRegistry, startRegistry, type Registry } from "../../../tools/test-support/src/index.js";
import { run, skopeoFor, writeBase } from "./support.js";

const digest = `sha256:${"a".repeat(64)}`;

test.for([
  ["node", { name: "docker.io/library/node", tag: "latest" }],
  ["index.docker.io/team/app:1.0", { name: "docker.io/team/app", tag: "1.0" }],
  ["localhost/app", { registry: "localhost", repository: "app" }],
  [`[::1]:5000/a/b__c:v@${digest}`, { registry: "[::1]:5000", repository: "a/b__c", tag: "v", digest }],
  [`host:5000/app@${digest}`, { name: "host:5000/app", tag: undefined, digest }],
] as const)("reads the reference %s", ([given, read]) => {
  expect(parseReference(given)).toMatchObject(read);
});

test.for(["", "App", "a b", "app:", "app:a?b", "r.example/../a", "https://r.example/a", "app@sha256:1", "h:99999/a"])(
  "refuses the reference %j",
  given => expect(() => parseReference(given)).toThrow("is not an image reference"),
);

describe.runIf(await canHaveRegistry())("with a real registry", () => {
  const platforms = ["linux/amd64", "linux/arm64/v8"];
  const longName = `app/${"é long ".repeat(20)}/b.txt`;
  const files = { "/app/a.txt": "a", [`/${longName}`]: "b" };
  let home: string, registry: Registry, env: NodeJS.ProcessEnv, skopeo: Awaited<ReturnType<typeof skopeoFor>>;

  const folder = () => mkdtemp(join(home, "each-"));
  const build = async (options: Partial<BuildOptions> = {}) =>
    buildImage({
      ...{ base: { archive: join(home, "base.tar") }, layers: [files, {}, { "/app/code": "1" }] },
      ...{ program: "node", user: "7:7", workingDirectory: "/app", cache: await folder(), env, ...options },
    });
  const inspect = async (...args: string[]) => JSON.parse(await skopeo("inspect", ...args));

  async function loggedIn(config: object | string, helpers: Record<string, string> = {}) {
    const at = await folder();
    await writeFile(
      join(at, "config.json"),
      typeof config === "string" ? config : `\ufeff${JSON.stringify(config)}\r\n`,
    );
    for (const [name, script] of Object.entries(helpers)) {
      await writeFile(join(at, `docker-credential-${name}`), `#!/bin/sh\nread -r server\n${script}`, { mode: 0o755 });
    }
    return { env: { DOCKER_CONFIG: at, PATH: at } };
  }

  beforeAll(async () => {
    home = await mkdtemp(join(tmpdir(), "keelson-test-"));
    registry = await startRegistry();
    env = { DOCKER_CONFIG: registry.dockerConfig };
    skopeo = await skopeoFor(registry);
    const base = `oci:${await writeBase(join(home, "base"), platforms, { Env: ["PATH=/bin"], Cmd: ["sh"] })}`;
    await skopeo("copy", "--all", base, `oci-archive:${home}/base.tar`);
    await skopeo("copy", "--all", "--format=v2s2", base, `docker://${registry.host}/base:docker`);
    await skopeo("copy", "--override-arch=amd64", base, `docker://${registry.host}/base:single`);
  });
  afterAll(async () => {
    await registry?.stop();
    await rm(home, { recursive: true, force: true });
  });

  test("skopeo finds the files on each of the base's platforms, in the registry and in the archive", async () => {
    const image = await build();
    const { reference } = await pushImage(image, `${registry.host}/team/app:1`, { env });
    expect([reference, image.platforms]).toEqual([`${registry.host}/team/app@${image.digest}`, platforms]);
    expect((await inspect("--override-arch=amd64", `docker://${registry.host}/team/app:1`)).Digest).toBe(image.digest);
    await writeArchive(image, "team/app:1", join(home, "app.tar"));

    for (const source of [`docker://${reference}`, `oci-archive:${home}/app.tar:1`]) {
      for (const platform of platforms) {
        const [copy, root] = [await folder(), await folder()];
        await skopeo("copy", `--override-arch=${platform.split("/")[1]}`, "--dest-decompress", source, `dir:${copy}`);
        const { layers } = JSON.parse(await readFile(join(copy, "manifest.json"), "utf8"));
        for (const { digest } of layers) await run("tar", "-xf", join(copy, digest.slice(7)), "-C", root);
        const read = (name: string) => readFile(join(root, name), "utf8");
        expect(await Promise.all(["platform", "app/a.txt", longName, "app/code"].map(read))).toEqual([
          platform,
          "a",
          "b",
          "1",
        ]);
        const { config, rootfs, history } = await inspect("--config", `dir:${copy}`);
        expect(config).toEqual({ Env: ["PATH=/bin"], Entrypoint: ["node"], User: "7:7", WorkingDir: "/app" });
        expect([rootfs.diff_ids, history.length]).toEqual([layers.map(({ digest }) => digest), 3]);
      }
    }
  });

  test("gives the same bytes from an archive, a folder and a registry with Docker's formats", async () => {
    const reversed = Object.fromEntries(Object.entries(files).reverse());
    const images = [
      await build(),
      await build({ base: { archive: join(home, "base") }, layers: [reversed, { "/app/code": "1" }] }),
      await build({ base: { reference: `${registry.host}/base:docker` } }),
    ];
    const archives = new Set<string>();
    for (const image of images) {
      await writeArchive(image, "app", join(home, "same.tar"));
      archives.add(await readFile(join(home, "same.tar"), "base64"));
    }
    expect(archives.size).toBe(1);
    expect(await run("tar", "-tvf", join(home, "same.tar"), "--utc")).not.toMatch(/ 20\d\d-/);
  });

  test("uploads only what is missing", async () => {
    const push = async (code: string) =>
      (await pushImage(await build({ layers: [files, { "/code": code }] }), `${registry.host}/lean`, { env })).uploaded;
    // At first two layers of the base, two added ones and two configurations. Then one layer, and both configurations.
    expect([await push("1"), await push("1"), await push("2")].map(({ length }) => length)).toEqual([6, 0, 3]);
  });

  test("builds on a cached digest with no credentials, and replaces a damaged file of the cache", async () => {
    const cache = await folder();
    const first = await build({ base: { reference: `${registry.host}/base:single` }, cache });
    const base = { reference: `${registry.host}/base@${first.baseDigest}` };
    expect(first.platforms).toEqual(["linux/amd64"]);
    expect((await build({ base, cache, ...(await loggedIn({})) })).digest).toBe(first.digest);
    for (const name of await readdir(cache)) await writeFile(join(cache, name), "damaged");
    const again = await build({ base, cache });
    expect((await pushImage(again, `${registry.host}/mended`, { env })).reference).toContain(first.digest);
  });

  test("leaves out attestations, and keeps an entry point that is already the program", async () => {
    const config = { Entrypoint: ["/nodejs/bin/node"], Env: ["PATH=/bin", "A=b"] };
    const archive = await writeBase(await folder(), ["linux/amd64", "unknown/unknown"], config);
    const image = await build({ base: { archive } });
    await writeArchive(image, "app", join(home, "distroless.tar"));
    expect(image.platforms).toEqual(["linux/amd64"]);
    expect(
      (await inspect("--config", "--override-arch=amd64", `oci-archive:${home}/distroless.tar`)).config,
    ).toMatchObject({
      ...config,
      Env: ["A=b", "PATH=/nodejs/bin:/bin"],
    });
  });

  test("says what is wrong with a base or a file", async () => {
    const refusal = (archive: string) => build({ base: { archive } }).then(() => "built", String);
    await writeFile(join(home, "text.tar"), "no archive ".repeat(100));
    await mkdir(join(home, "empty"));
    await run("tar", "-cf", join(home, "bare.tar"), "-C", join(home, "base"), "platform");
    for (const name of ["absent.tar", "text.tar", "empty"]) {
      expect(await refusal(join(home, name))).toContain(`${name} as an OCI archive`);
    }
    expect(await refusal(join(home, "bare.tar"))).toContain("has no index.json");
    expect(await refusal(await writeBase(await folder(), ["windows/amd64"]))).toContain("only Linux will do");
    const broken = await writeBase(await folder(), platforms);
    const blob = join(broken, "blobs/sha256", (await readdir(join(broken, "blobs/sha256")))[0]!);
    await writeFile(blob, "other");
    expect(await refusal(broken)).toContain("is damaged");
    await rm(blob);
    expect(await refusal(broken)).toContain("lacks sha256:");
    await expect(build({ base: { reference: `${registry.host}/base:absent` } })).rejects.toThrow(
      "404 (manifest unknown)",
    );
    await expect(build({ layers: [{ "/app/../a": "" }] })).rejects.toThrow("a plain absolute path");
    await expect(build({ layers: [{ "/app/.wh.a": "" }] })).rejects.toThrow("marks a deletion");
    await expect(build({ layers: [{ "/app/a\0b": "" }] })).rejects.toThrow("a plain absolute path");
    await expect(build({ layers: [{ "/app/a": "", "/app/a/b": "" }] })).rejects.toThrow("/app/a is a file");
  });

  test("lets its caller look for a program in each of the base's platforms", async () => {
    const found: unknown[] = [];
    await build({
      base: { archive: await writeBase(await folder(), platforms, { Env: ["A=b"] }, "node") },
      async checkBase({ architecture, variables, mayHaveProgram }) {
        // The file "platform" is there, but cannot be run.
        found.push([architecture, variables, ...(await Promise.all(["node", "platform", "ode"].map(mayHaveProgram)))]);
      },
    });
    expect(found).toEqual(["amd64", "arm64"].map(architecture => [architecture, ["A=b"], true, false, false]));
  });

  test("signs in as Docker does, and says why it cannot", async () => {
    const { host, username, password } = registry;
    const image = await build();
    const push = async (...login: Parameters<typeof loggedIn>) =>
      pushImage(image, `${host}/login`, await loggedIn(...login)).then(() => "pushed", String);
    const right = `[ "$server" = ${host} ] && echo '${JSON.stringify({ Username: username, Secret: password })}'`;
    const helpers = {
      right,
      none: "echo credentials not found in native keychain; exit 1",
      locked: "echo shut; exit 1",
    };
    const wrong = { [host]: { auth: btoa("tester:wrong") } };

    expect(await push({ credsStore: "right", auths: wrong }, helpers)).toBe("pushed");
    expect(await push({ credsStore: "locked", credHelpers: { [host]: "right" } }, helpers)).toBe("pushed");
    expect(
      await push({ credsStore: "none", auths: { [`https://${host}/v1/`]: { username, password } } }, helpers),
    ).toBe("pushed");
    expect(await push({ auths: wrong })).toContain("does not accept the credentials");
    expect(await push({ auths: { "other.example": { username, password } } })).toContain(`log in to ${host}`);
    expect(await push({ credsStore: "locked" }, helpers)).toContain("failed: shut");
    expect(await push({ credsStore: "absent" })).toContain("is not on PATH");
    expect(await push('{"auths": secret')).toMatch(/config.json is not a JSON object$/);
  });

  test("follows a hosted registry's tokens, redirects and passing failures", async () => {
    async function serve(listener: RequestListener) {
      const server = createServer(listener).listen(0, "127.0.0.1");
      await once(server, "listening");
      onTestFinished(() => void server.close().closeAllConnections());
      return `127.0.0.1:${(server.address() as AddressInfo).port}`;
    }
    const basic = `Basic ${Buffer.from(`${registry.username}:${registry.password}`).toString("base64")}`;
    const pass = (incoming: IncomingMessage) => {
      const options = { method: incoming.method, headers: { ...incoming.headers, authorization: basic } };
      return incoming.pipe(request(`http://${registry.host}${incoming.url}`, options));
    };
    const forward: RequestListener = (incoming, outgoing) => {
      pass(incoming).on("response", reply => reply.pipe(outgoing.writeHead(reply.statusCode!, reply.headers)));
    };
    const [scopes, seenByStorage] = [new Set<unknown>(), new Set<unknown>()];
    const storage = await serve((incoming, outgoing) => {
      seenByStorage.add(incoming.headers.authorization);
      forward(incoming, outgoing);
    });
    let [token, puts] = [0, 0];
    const tokens = await serve(async (incoming, outgoing) => {
      const form = new URLSearchParams((await text(incoming)) || incoming.url!.split("?")[1]);
      scopes.add(`${form.get("service")} ${form.get("scope")}`);
      if (incoming.headers.authorization === basic) outgoing.end(JSON.stringify({ token: `t${token}` }));
      else if (form.get("refresh_token") === "identity") outgoing.end(JSON.stringify({ access_token: `t${token}` }));
      else outgoing.writeHead(401).end();
    });
    const toBreakOff = new Set(["manifests", "blobs"]);
    const front = await serve((incoming, outgoing) => {
      const turn = incoming.method === "PUT" ? ++puts : 0;
      if (turn === 4) token++;
      const challenge = `Bearer realm="http://${tokens}/token",service="front"`;
      if (incoming.headers.authorization !== `Bearer t${token}`)
        outgoing.writeHead(401, { "www-authenticate": challenge }).end();
      else if (turn === 1) outgoing.writeHead(503).end();
      // The registry has closed that upload, so the same request cannot succeed again.
      else if (turn === 2) pass(incoming).on("response", () => incoming.socket.destroy());
      else if (incoming.method === "GET" && toBreakOff.delete(incoming.url!.split("/")[3]!)) {
        outgoing.writeHead(200, { "content-length": 2 }).write("{", () => incoming.socket.destroy());
      } else if (incoming.method === "GET" && incoming.url!.includes("/blobs/")) {
        outgoing.writeHead(307, { location: `http://${storage}${incoming.url}` }).end();
      } else forward(incoming, outgoing);
    });

    const { username, password } = registry;
    const base = { reference: `${front}/base:docker` };
    const image = await build({ base, ...(await loggedIn({ auths: { [front]: { username, password } } })) });
    await pushImage(image, `${front}/hosted`, await loggedIn({ auths: { [front]: { identitytoken: "identity" } } }));
    expect((await inspect("--override-arch=amd64", `docker://${registry.host}/hosted`)).Digest).toBe(image.digest);
    expect([...scopes]).toEqual(["front repository:base:pull", "front repository:hosted:pull,push"]);
    expect([[...seenByStorage], token]).toEqual([[undefined], 1]);
    await expect(build({ base, ...(await loggedIn({})) })).rejects.toThrow("401 to signing in");

    let overheard = 0;
    const stranger = await serve((_, outgoing) => void (overheard++, outgoing.end("{}")));
    const moved: string = await serve((incoming, outgoing) => {
      if (incoming.url === "/token") outgoing.writeHead(307, { location: "/nearby" }).end();
      else if (incoming.url === "/nearby") outgoing.writeHead(307, { location: `http://${stranger}/token` }).end();
      else outgoing.writeHead(401, { "www-authenticate": `Bearer realm="http://${moved}/token"` }).end();
    });
    const login = await loggedIn({ auths: { [moved]: { identitytoken: "identity" } } });
    await expect(pushImage(image, `${moved}/app`, login)).rejects.toThrow(
      `redirects the sign-in to http://${stranger},`,
    );
    expect(overheard).toBe(0);
  });
});
