import { cp, mkdir, readFile, rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { pack, publishToGit, root, run as runAsUser } from "./packaging.js";

export type Format = "CommonJS" | "ESM";

/** The two builds of one project: each a folder of what `pepr build` wrote. */
export interface Builds {
  pepr: string;
  keelson: string;
}

export const id = "shop";

/** Runs a program, as from a user's shell, that can find no cluster but the one in `kubeconfig`. Gives its output. */
export function run(cwd: string, program: string, args: string[], kubeconfig = join(cwd, "none")): Promise<string> {
  const env = { KUBECONFIG: kubeconfig, KUBERNETES_SERVICE_HOST: "", KUBERNETES_SERVICE_PORT: "" };
  return runAsUser(cwd, [program, ...args], env);
}

/** Each publishes Keelson into an empty folder, and gives the arguments of `npm install` that make "pepr" its alias. */
export const sources = {
  // The package's `prepare` script builds it.
  "a git URL": async directory => ["--ignore-scripts=false", `pepr@${await publishToGit(directory)}`],
  tarballs: async directory => [
    "--ignore-scripts",
    ...Object.entries(await pack(directory)).map(
      ([name, file]) => `${name === "keelson" ? "pepr" : name}@file:${file}`,
    ),
  ],
} satisfies Record<string, (directory: string) => Promise<string[]>>;

/** Installs and builds a Pepr project; then installs `alias`, and runs the same command on the same source. */
export async function buildTwice(directory: string, format: Format, alias: string[]): Promise<Builds> {
  const project = join(directory, "project");
  await mkdir(directory);
  await cp(join(root, "tools/parity/project"), project, { recursive: true });
  for (const [name, content] of Object.entries(settingsFor(format))) {
    await writeFile(join(project, name), JSON.stringify(content, null, 2));
  }

  const build = async (name: keyof Builds, args: string[]): Promise<string> => {
    await run(project, "npm", ["install", ...args]);
    const installed = JSON.parse(await readFile(join(project, "node_modules/pepr/package.json"), "utf8")) as {
      name: string;
    };
    if (installed.name !== name) throw new Error(`"pepr" should be ${name}, and is ${installed.name}`);
    // Pepr's build exits with 0 on type errors.
    const output = await run(project, "npx", ["--no", "--", "pepr", "build"]);
    if (/error TS\d+/.test(output)) throw new Error(`The project does not type-check on ${name}:\n${output}`);
    await rename(join(project, "dist"), join(directory, name));
    return join(directory, name);
  };
  const builds = { pepr: await build("pepr", ["--ignore-scripts"]), keelson: await build("keelson", alias) };
  // Keelson's build skips the libraries' declarations, which a project's own tsc checks too.
  await run(project, "npx", ["--no", "--", "tsc", "--noEmit", "--emitDeclarationOnly", "false"]);
  return builds;
}

function settingsFor(format: Format): Record<string, object> {
  const isEsm = format === "ESM";
  const ignoring = { alwaysIgnore: { namespaces: [] } };
  return {
    "package.json": {
      ...{ name: id, version: "0.0.1", description: "A shop", type: isEsm ? "module" : undefined },
      pepr: {
        ...{ uuid: id, onError: "reject", webhookTimeout: 10, customLabels: { namespace: { "pepr.dev": "" } } },
        ...{ ...ignoring, admission: ignoring, watch: ignoring, includedFiles: [], env: {} },
      },
      dependencies: { pepr: "1.1.4" },
      // Under `strict`, the official client's declarations need the types of "ws", with Pepr too.
      devDependencies: { typescript: "5.8.3", "@types/ws": "^8.18.0" },
    },
    "tsconfig.json": {
      compilerOptions: {
        ...(isEsm
          ? { module: "es2022", moduleResolution: "bundler" }
          : { module: "commonjs", moduleResolution: "node" }),
        ...{ target: "es2022", lib: ["es2022"], esModuleInterop: true, resolveJsonModule: true, strict: isEsm },
        ...{ declaration: true, emitDeclarationOnly: true, outDir: "dist", rootDir: "." },
      },
      include: ["**/*.ts"],
    },
  };
}
