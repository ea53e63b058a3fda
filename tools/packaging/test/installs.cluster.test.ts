import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { checkPackage, createPackageFromTarballData } from "@arethetypeswrong/core";
import { a, Client } from "@keelson/client";
import { publint } from "publint";
import { formatMessage } from "publint/utils";
import ts from "typescript";
import { afterAll, beforeAll, describe, expect } from "vitest";
import { skopeoFor, writeBase } from "../../../packages/image/test/support.js";
import { canHaveRegistry, startRegistry, test } from "../../test-support/src/index.js";
import { pack, packages, publishToGit, readJson, root, run, userEnv } from "./support.js";

const shelf = mkdtempSync(join(tmpdir(), "keelson-packages-"));
let tarballs: Record<string, string>;
beforeAll(async () => void (tarballs = await pack(shelf)));
afterAll(() => rmSync(shelf, { recursive: true, force: true }));

async function install(directory: string, specs: string[]) {
  writeFileSync(join(directory, "package.json"), "{}");
  await run(directory, ["npm", "install", ...specs]);
}

async function problemsOf(file: string) {
  const tarball = new Uint8Array(readFileSync(file));
  const { messages, pkg } = await publint({ pack: { tarball: tarball.buffer }, level: "warning" });
  const contents = createPackageFromTarballData(tarball);
  const analysis = await checkPackage(contents);
  if (!analysis.types) return ["no types"];
  // The packages are ES modules, which Node can require(). Only keelson has declarations that tell TypeScript so.
  const intended =
    pkg.name === "keelson" ? ["CJSResolvesToESM", "FalseCJS", "EXPORTS_TYPES_INVALID_FORMAT"] : ["CJSResolvesToESM"];
  const licence = contents.tryReadFile(`/node_modules/${pkg.name}/LICENSE`);
  return [
    ...messages.filter(({ code }) => !intended.includes(code)).map(message => formatMessage(message, pkg)),
    ...analysis.problems.filter(({ kind }) => !intended.includes(kind)),
    ...(licence === readFileSync(join(root, "LICENSE"), "utf8") ? [] : ["not the project's licence"]),
  ];
}

const consumer = `
import { a, Capability, Workloads } from "pepr";
import { parseImage, podSecurity } from "pepr/policies";
import type { AdmissionRequest } from "pepr/src/lib/common-types";
import { offline } from "pepr/testing";

const rules = new Capability({ name: "rules", description: "" });
rules.When(a.Pod).IsCreated().Validate(pod => pod.Deny("no pods"));
rules.When(Workloads).IsCreated().Validate(it => it.Deny(parseImage(it.PodSpec.containers[0].image).registry));
const { admit } = offline({ manifest: { pepr: { uuid: "alias", onError: "reject" } }, capabilities: [podSecurity({ level: "baseline" }), rules] });
void admit({ apiVersion: "v1", kind: "Pod", metadata: { name: "web", namespace: "default" }, spec: { hostPID: true, containers: [{ name: "app", image: "app" }] } }).then(({ message }) => console.log(message));

// Each of these would pass if its import had quietly become "any".
export function mistakes(): AdmissionRequest {
  // @ts-expect-error
  rules.When(a.Pod).IsCreated().Mutate(pod => pod.Raw.spec?.nonsense);
  // @ts-expect-error
  rules.When(Workloads).IsCreated().Mutate(it => it.PodSpec.nonsense);
  // @ts-expect-error
  podSecurity({ level: "strict" });
  // @ts-expect-error
  offline(1);
  // @ts-expect-error
  return 1;
}
`;

/** Compiles and runs a program that imports the alias, as an ES module and as CommonJS. */
async function expectAliasToWork(directory: string) {
  const files = ["main.mts", "main.cts"];
  for (const file of files) writeFileSync(join(directory, file), consumer);
  // Libraries are checked too, and the official client's declarations import "ws" without bringing its types.
  const tsc = "node_modules/.bin/tsc --strict --noImplicitAny false --target es2022 --module node16 --types node";
  await run(directory, [...tsc.split(" "), ...files]);
  for (const file of ["main.mjs", "main.cjs"])
    expect(await run(directory, ["node", file])).toMatch(/^\[host-namespaces\] .*; no pods; docker\.io$/m);
  for (const name of ["keelson", "pepr"]) {
    const printed = await run(directory, [`node_modules/.bin/${name}`, "--version"]);
    expect(printed).toBe(`${readJson(root, "package.json").version}\n`);
  }
}

const init = ["node_modules/.bin/keelson", "init", "--name", "demo", "--yes"];

/** Does what the README suggests in the module that `init` has made in `directory`. */
async function expectScaffoldToWork(directory: string, onTestFinished) {
  // The module must do with what it installed itself.
  rmSync(join(directory, "node_modules"), { recursive: true });
  const cwd = join(directory, "demo");

  expect(await run(cwd, ["npm", "test"])).toMatch(/Tests +3 passed \(3\)/);
  await run(cwd, ["npm", "run", "build"]);
  expect(readdirSync(join(cwd, "dist"), { recursive: true })).toContainEqual(expect.stringMatching(/Chart\.yaml$/));
  writeFileSync(join(cwd, "account.yaml"), "{ apiVersion: v1, kind: ServiceAccount, metadata: { name: a } }");
  const check = ["node_modules/.bin/keelson", "check", "-e", "dist/keelson-demo.cjs", "account.yaml"];
  expect(await run(cwd, check)).toContain("1 object: 0 denied");

  const dev = spawn("node_modules/.bin/keelson", ["dev"], { cwd, env: userEnv });
  const closed = once(dev, "close");
  const stop = () => (dev.kill("SIGTERM"), closed);
  onTestFinished(stop);
  let output = "";
  for (const stream of [dev.stdout, dev.stderr]) stream.on("data", chunk => (output += chunk));
  const running = new Promise(resolve =>
    dev.stdout.on("data", () => /Running keelson-demo/.test(output) && resolve(0)),
  );
  await Promise.race([running, closed]);
  expect(output).toContain("Running keelson-demo");

  const client = new Client({ kubeconfig: /export KUBECONFIG=(.*)/.exec(output)[1] });
  const containers = [{ name: "app", image: "nginx", securityContext: { privileged: true } }];
  const pod = { metadata: { name: "intruder", namespace: "default" }, spec: { containers } };
  await expect(client.create(a.Pod, pod)).rejects.toThrow('container "app" must not be privileged');
  await client.close();
  await stop();
}

// Each is installed as the alias, and init then installs it under its own name.
describe.concurrent("keelson", { timeout: 900_000 }, () => {
  test("works from a git URL", async ({ directory, onTestFinished }) => {
    const url = await publishToGit(join(shelf, "repository"));
    await install(directory, [`pepr@${url}`]);
    await expectAliasToWork(directory);
    // Not with `npm pack`, since npm 10 would run `prepare` whatever it is told.
    cpSync(join(directory, "node_modules/pepr"), join(directory, "package"), { recursive: true });
    const built = join(directory, "built.tgz");
    await run(directory, ["tar", "-czf", built, "--exclude=node_modules", "package"]);
    expect(await problemsOf(built)).toEqual([]);
    await run(directory, [...init, "--skip-post-init"]);
    expect(readJson(directory, "demo/package.json").dependencies).toEqual({ keelson: expect.stringContaining(url) });
    // Given the URL again, npm would take as long to build the same package again.
    await run(join(directory, "demo"), ["npm", "install", `keelson@file:${built}`]);
    await expectScaffoldToWork(directory, onTestFinished);
  });

  test("works from tarballs", async ({ directory, onTestFinished }) => {
    const { keelson, ...parts } = tarballs;
    await install(directory, [`pepr@file:${keelson}`, ...Object.values(parts)]);
    await expectAliasToWork(directory);
    await run(directory, init);
    await expectScaffoldToWork(directory, onTestFinished);
  });
});

/** Runs the first example of an installed package's README. */
function runExample(directory: string, id: string, env: object, edit = (text: string) => text) {
  const readme = readFileSync(join(directory, "node_modules/@keelson", id, "README.md"), "utf8");
  const [, example] = /^```ts\n(.*?)^```$/ms.exec(readme);
  writeFileSync(join(directory, "example.mjs"), ts.transpile(edit(example), { target: ts.ScriptTarget.ESNext }));
  return run(directory, ["node", "example.mjs"], env);
}

describe("a tarball", { timeout: 300_000 }, async () => {
  test.for([
    { id: "queue", needs: [], prints: /order-1: charge\norder-1: ship\n/ },
    { id: "admission", needs: [], libraries: ["fast-json-patch"], prints: /tier: 'web'.*add an owner label/s },
    { id: "kinds", needs: ["client"], with: ["zod"], prints: /blog has 2 replicas/ },
    { id: "watch", needs: ["client"], prints: /ADDED default\n\d+ of \d+ namespaces are active/ },
    { id: "store", needs: ["client", "watch"], prints: /Run 1: the color is red/ },
    { id: "controller", needs: ["client", "kinds", "queue", "watch"], prints: /greeting succeeded/ },
    {
      id: "policy",
      needs: ["admission", "client", "queue", "watch"],
      prints: /host-namespaces .*hostPID.*docker\.io 1/s,
    },
  ])(
    "of $id needs only $needs, and runs its README's example",
    async ({ id, needs, with: others = [], libraries = [], prints }, { directory, cluster }) => {
      await install(directory, [...[id, ...needs].map(each => tarballs[`@keelson/${each}`]), ...others]);
      const installed = Object.keys(readJson(directory, "package-lock.json").packages).flatMap(path =>
        path.split("node_modules/").slice(-1).filter(Boolean),
      );
      if (needs.length === 0) expect(installed).toEqual([`@keelson/${id}`, ...libraries]);
      expect(installed.filter(name => /^(typescript|pino|prom-client|ramda)$/.test(name))).toEqual([]);

      expect(await runExample(directory, id, { KUBECONFIG: cluster.kubeconfig })).toMatch(prints);
    },
  );

  test.runIf(await canHaveRegistry())(
    "of image needs no other, and runs its README's example",
    async ({ directory, onTestFinished }) => {
      const registry = await startRegistry();
      onTestFinished(() => registry.stop());
      const skopeo = await skopeoFor(registry);
      const base = await writeBase(join(directory, "base"), ["linux/amd64"]);
      await skopeo("copy", "--all", `oci:${base}`, `docker://${registry.host}/node:24-slim`);
      await install(directory, [tarballs["@keelson/image"]]);

      const printed = await runExample(directory, "image", { DOCKER_CONFIG: registry.dockerConfig }, text => {
        // With other names, the example would reach out to a public registry.
        expect(text.match(/"[\w./]+:[\w.-]+"/g)).toEqual([
          '"node:24-slim"',
          ...Array(2).fill('"registry.example/team/hello:1.0"'),
        ]);
        return text.replaceAll("registry.example", registry.host).replace("node:24-slim", `${registry.host}/$&`);
      });
      expect(printed).toContain(`${registry.host}/team/hello@sha256:`);
      const manifestOf = (image: string) => skopeo("inspect", "--raw", image);
      expect(await manifestOf(`oci-archive:${directory}/hello.tar`)).toBe(
        await manifestOf(`docker://${printed.trim()}`),
      );
    },
  );

  test.for(packages)("of $id has the licence, and passes publint and a check of its types", async ({ manifest }) => {
    expect(await problemsOf(tarballs[manifest.name])).toEqual([]);
  });
});
