import { chmod, mkdir, readFile, rm } from "node:fs/promises";
import { createServer as createHttpServer } from "node:http";
import { createServer as createHttpsServer } from "node:https";
import { connect, createServer } from "node:net";
import { delimiter, join } from "node:path";
import { inspect } from "node:util";
import { Client } from "@keelson/client";
import { afterEach, describe, expect, vi } from "vitest";
import { ManualClock, serviceAccount } from "../../../tools/test-support/src/index.js";
import { base64, failure, kubeconfig, listen, save, test, trusting, whoAmI } from "./support.js";

const version = { method: "GET", path: "/version" };
const user = async client => (await whoAmI(client)).username.split(":").at(-1);
const tokens = (cluster, namespace, ...names) =>
  Promise.all(names.map(async name => (await serviceAccount(cluster, namespace, name)).token));
const clientOf = async (directory, cluster, user, options = {}) =>
  new Client({ kubeconfig: await save(directory, "config", kubeconfig(cluster, user)), ...options });

describe("finding credentials", () => {
  afterEach(() => vi.unstubAllEnvs());

  /** An empty home, and the variables and files of a pod. */
  async function inPod(directory, cluster, token) {
    const { hostname, port } = new URL(cluster.url);
    const variables = {
      KUBECONFIG: "",
      HOME: directory,
      USERPROFILE: directory,
      KUBERNETES_SERVICE_HOST: hostname,
      KUBERNETES_SERVICE_PORT: port,
    };
    for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
    await save(directory, "token", token);
    await save(directory, "ca.crt", cluster.tls.ca);
    await save(directory, "namespace", "team-a\n");
  }

  test("in a pod, picks up a rotated token within a minute, and keeps the last good one", async ({
    cluster,
    namespace,
    directory,
  }) => {
    const [first, second] = await tokens(cluster, namespace, "first", "second");
    await inPod(directory, cluster, first);
    const clock = new ManualClock();
    const client = new Client({ serviceAccountDir: directory, clock });
    expect(await client.target()).toEqual({ server: cluster.url, context: "in-cluster", namespace: "team-a" });
    await save(directory, "token", `${second}\n`);
    expect(await user(client)).toBe("first");
    await clock.advance(60_000);
    expect(await user(client)).toBe("second");
    await rm(join(directory, "token"));
    await clock.advance(60_000);
    expect(await user(client)).toBe("second");
  });

  test("prefers ~/.kube/config to the pod, and tries nothing beyond KUBECONFIG", async ({ cluster, directory }) => {
    await inPod(directory, cluster, cluster.token);
    await mkdir(join(directory, ".kube"));
    await save(directory, ".kube/config", kubeconfig(trusting(cluster), {}, "home"));
    expect((await new Client({ serviceAccountDir: directory }).target()).context).toBe("home");
    vi.stubEnv("KUBECONFIG", join(directory, "absent"));
    await expect(new Client({ serviceAccountDir: directory }).target()).rejects.toThrow(
      `KUBECONFIG names ${directory}/absent, which does not exist`,
    );
  });

  test("does not take the pod's cluster for a context that was asked for", async ({ cluster, directory }) => {
    await inPod(directory, cluster, cluster.token);
    await expect(new Client({ serviceAccountDir: directory, context: "staging" }).target()).rejects.toThrow(
      'the context "staging" needs a kubeconfig',
    );
  });

  test("with none, says where it looked, and looks again next time", async ({ cluster, directory }) => {
    await inPod(directory, cluster, cluster.token);
    vi.stubEnv("KUBERNETES_SERVICE_HOST", "");
    const client = new Client({ serviceAccountDir: directory });
    await expect(client.target()).rejects.toThrow(
      /KUBECONFIG is not set, .*config does not exist, and KUBERNETES_SERVICE_HOST is not set/,
    );
    vi.stubEnv("KUBERNETES_SERVICE_HOST", "::1");
    expect((await client.target()).server).toMatch(/^https:\/\/\[::1\]:\d+$/);
  });
});

describe.concurrent("a kubeconfig", () => {
  test("may be several files: the first definition wins, and paths are relative to their own file", async ({
    cluster,
    namespace,
    directory,
  }) => {
    const [token] = await tokens(cluster, namespace, "wanted");
    await mkdir(join(directory, "inner"));
    await save(directory, "inner/token", `${token}\r\n`);
    await save(directory, "inner/ca.pem", cluster.tls.ca);
    const files = [
      join(directory, "absent"),
      await save(directory, "empty", ""),
      await save(
        directory,
        "inner/first",
        kubeconfig({ server: cluster.url, "certificate-authority": "ca.pem" }, { token: "loses", tokenFile: "token" }),
      ),
      await save(directory, "second", {
        ...kubeconfig(trusting(cluster), { token: "loses" }),
        "current-context": "other",
      }),
    ];
    expect(await user(new Client({ kubeconfig: files.join(delimiter) }))).toBe("wanted");
  });

  test("is reread after a 401, without following a change of current-context", async ({ cluster, link, directory }) => {
    const server = trusting({ ...cluster, url: link.url });
    const client = await clientOf(directory, server, { token: "stale" });
    expect((await failure(whoAmI(client))).status).toBe(401);
    await save(directory, "config", {
      ...kubeconfig(server, { token: cluster.token }),
      "current-context": "production",
    });
    await whoAmI(client);
    expect(link.requests.map(request => request.status)).toEqual([401, 401, 201]);
    expect(link.connections).toBe(1);
  });

  test("gives its path prefix, server name and client certificate", async ({ cluster, directory, onTestFinished }) => {
    const server = createHttpsServer(
      { ...cluster.tls, requestCert: true, rejectUnauthorized: false },
      ({ url, socket }, response) =>
        response.end(`${url} ${socket.servername} ${socket.getPeerCertificate().subjectaltname}`),
    );
    const url = `https://127.0.0.1:${await listen(server, onTestFinished)}/k8s/clusters/c-1/`;
    const keys = { "client-certificate-data": base64(cluster.tls.cert), "client-key-data": base64(cluster.tls.key) };
    const client = await clientOf(
      directory,
      { ...trusting({ ...cluster, url }), "tls-server-name": "localhost" },
      keys,
    );
    expect(await client.request(version)).toMatch(/^\/k8s\/clusters\/c-1\/version localhost .*127\.0\.0\.1/);
  });

  test("verifies the server unless told not to, and does not retry a bad certificate", async ({
    cluster,
    link,
    directory,
  }) => {
    const token = { token: cluster.token };
    await expect((await clientOf(directory, { server: link.url }, token)).request(version)).rejects.toThrow(
      "certificate",
    );
    const misnamed = { ...trusting({ ...cluster, url: link.url }), "tls-server-name": "other.example" };
    await expect((await clientOf(directory, misnamed, token)).request(version)).rejects.toThrow("other.example");
    expect(link.connections).toBeLessThanOrEqual(2);
    expect(
      await (await clientOf(directory, { server: link.url, "insecure-skip-tls-verify": true }, token)).request(version),
    ).toHaveProperty("gitVersion");
  });

  test.for(["http", "https", "socks5"])(
    "goes through an %s proxy-url",
    async (scheme, { cluster, directory, onTestFinished }) => {
      let tunnels = 0;
      function tunnel(socket, greeting) {
        tunnels++;
        const upstream = connect(Number(new URL(cluster.url).port), "127.0.0.1").on("error", () => {});
        socket.on("error", () => {}).write(greeting);
        socket.pipe(upstream).pipe(socket);
      }
      const proxy =
        scheme !== "socks5"
          ? (scheme === "http" ? createHttpServer() : createHttpsServer(cluster.tls)).on(
              "connect",
              (_request, socket) => tunnel(socket, "HTTP/1.1 200 OK\r\n\r\n"),
            )
          : createServer(socket =>
              socket.once("data", () => {
                socket
                  .once("data", () => tunnel(socket, Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0])))
                  .write(Buffer.from([5, 0]));
              }),
            );
      const proxyUrl = `${scheme}://127.0.0.1:${await listen(proxy, onTestFinished)}`;
      const client = await clientOf(
        directory,
        { ...trusting(cluster), "proxy-url": proxyUrl },
        { token: cluster.token },
      );
      for (let call = 0; call < 6; call++) await whoAmI(client);
      await client.close();
      expect(tunnels).toBeOneOf([1, 2]);
    },
  );

  const cluster = { server: "https://127.0.0.1:1" };
  test.for([
    ["broken YAML", "users:\n- user: {token: hunter2\n  x: [", /Could not read the kubeconfig .*config.* at line \d/],
    ["no current context", { ...kubeconfig(cluster, {}), "current-context": "" }, "There is no current-context"],
    [
      "an unknown context",
      { ...kubeconfig(cluster, {}), "current-context": "typo" },
      /no usable context "typo" .* it has: "main"/,
    ],
    ["a cluster with no server", kubeconfig({}, {}), 'no usable cluster "main"'],
    [
      "a missing token file",
      kubeconfig(cluster, { tokenFile: "absent" }),
      /credentials of context "main": ENOENT.*absent/,
    ],
    ["a token of two lines", kubeconfig(cluster, { token: "hunter2\nhunter2" }), "line break"],
    ["an unknown auth-provider", kubeconfig(cluster, { "auth-provider": { name: "openstack" } }), '"openstack" is not'],
    ["groups of nobody", kubeconfig(cluster, { "as-groups": ["a"] }), 'without "as"'],
    ["a certificate alone", kubeconfig(cluster, { "client-certificate-data": "eA==" }), "no client-key"],
    [
      "a plugin that needs a terminal",
      kubeconfig(cluster, { exec: { command: "true", interactiveMode: "Always" } }),
      "interactiveMode Always, and there is no terminal",
    ],
    [
      "an expired id-token and nothing to renew it",
      kubeconfig(cluster, { "auth-provider": { name: "oidc", config: { "client-secret": "hunter2" } } }),
      "has no refresh-token",
    ],
    ["an odd scheme", kubeconfig({ server: "ftp://me:hunter2@127.0.0.1" }, {}), "server must be a URL"],
    [
      "a CA that it does not check",
      kubeconfig({ ...cluster, "insecure-skip-tls-verify": true, "certificate-authority-data": "eA==" }, {}),
      "cannot be combined",
    ],
  ] as const)("with %s is refused, quoting no secret", async ([, content, message], { directory }) => {
    const error = await failure(new Client({ kubeconfig: await save(directory, "config", content) }).target());
    expect(error.message).toMatch(message);
    expect(inspect(error, { depth: null })).not.toContain("hunter2");
  });
});

describe.concurrent("a credential plugin", () => {
  const apiVersion = "client.authentication.k8s.io/v1";

  /** A plugin beside the kubeconfig that prints the file `output`, and logs each run. */
  async function plugin(directory, cluster, options = {}) {
    const script = '#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" >> "$DIR/runs"\ncat "$DIR/$1"\n';
    await chmod(await save(directory, "login", script), 0o755);
    const exec = {
      apiVersion,
      command: "./login",
      args: ["output"],
      env: [{ name: "DIR", value: directory }],
      provideClusterInfo: true,
    };
    return {
      client: await clientOf(directory, trusting(cluster), { exec }, options),
      prints: status => save(directory, "output", { apiVersion, kind: "ExecCredential", status }),
      runs: async () => (await readFile(join(directory, "runs"), "utf8")).trim().split("\n"),
    };
  }

  test("runs once for many calls, is told the cluster, and runs again after a 401", async ({
    cluster,
    link,
    directory,
  }) => {
    const clock = new ManualClock();
    const { client, prints, runs } = await plugin(directory, { ...cluster, url: link.url }, { clock });
    await prints({ token: cluster.token });
    await Promise.all([whoAmI(client), whoAmI(client), whoAmI(client.fork())]);
    await clock.advance(86_400_000);
    await whoAmI(client);
    expect((await runs()).map(line => JSON.parse(line))).toMatchObject([
      { apiVersion, kind: "ExecCredential", spec: { interactive: false, cluster: { server: link.url } } },
    ]);
    link.respondWith(401, { times: 1 });
    await failure(client.connection().stream({ path: "/version", headersTimeoutMs: 1000, bodyTimeoutMs: 0 }));
    await whoAmI(client);
    expect(await runs()).toHaveLength(2);
  });

  test("runs again when its credential expires", async ({ cluster, namespace, directory }) => {
    const [first, second] = await tokens(cluster, namespace, "first", "second");
    const clock = new ManualClock();
    const { client, prints } = await plugin(directory, cluster, { clock });
    await prints({ token: first, expirationTimestamp: new Date(clock.now() + 900_000).toISOString() });
    await client.target();
    await prints({ token: second });
    await clock.advance(800_000);
    expect(await user(client)).toBe("first");
    await clock.advance(95_000);
    expect(await user(client)).toBe("second");
  });

  test("that gives a new certificate gets new connections", async ({ cluster, directory, onTestFinished }) => {
    const server = createHttpsServer(
      { ...cluster.tls, requestCert: true, rejectUnauthorized: false },
      ({ socket }, response) => response.writeHead(socket.getPeerCertificate().subject ? 200 : 401).end("welcome"),
    );
    const { client, prints } = await plugin(directory, {
      ...cluster,
      url: `https://127.0.0.1:${await listen(server, onTestFinished)}`,
    });
    await prints({ token: "refused" });
    await client.target();
    await prints({ clientCertificateData: cluster.tls.cert, clientKeyData: cluster.tls.key });
    expect(await client.request(version)).toBe("welcome");
  });

  test("that fails is named with its reason, and its output is not quoted", async ({ cluster, directory }) => {
    const { client, prints } = await plugin(directory, cluster);
    await expect(client.target()).rejects.toThrow(/plugin .*login of user "main" failed: cat: /);
    await save(directory, "output", "hunter2");
    await expect(client.target()).rejects.toThrow(/did not print JSON$/);
    await prints({});
    await expect(client.target()).rejects.toThrow("printed neither");
    const absent = await clientOf(directory, trusting(cluster), {
      exec: { command: "./absent", installHint: "Install it." },
    });
    await expect(absent.target()).rejects.toThrow("was not found. Install it.");
  });
});
