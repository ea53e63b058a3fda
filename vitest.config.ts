import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

const packages = fileURLToPath(new URL("packages", import.meta.url));
const tests = "{packages,examples,tools}/*/test/**";
/** The slowest tests: of installing the packages, and of building, installing and upgrading a module. */
const installs = [
  "tools/packaging/test/installs.cluster.test.ts",
  "packages/keelson/test/package.test.ts",
  "packages/cli/test/install.test.ts",
  "packages/cli/test/build.test.ts",
  "packages/cli/test/platforms.test.ts",
  "packages/cli/test/size.cluster.test.ts",
  "packages/cli/test/kinds.test.ts",
  "examples/app-operator/test/releases.test.ts",
];
const globalSetup = "tools/test-support/src/global-setup.ts";

export default defineConfig({
  resolve: {
    // Tests import packages by name and get their source. Processes that tests start use the built packages.
    alias: [
      { find: /^keelson$/, replacement: `${packages}/keelson/src/index.ts` },
      { find: /^keelson\/(policies|testing)$/, replacement: `${packages}/keelson/src/$1.ts` },
      { find: /^@keelson\/([^/]+)$/, replacement: `${packages}/$1/src/index.ts` },
    ],
  },
  test: {
    // Most tests wait for a server or a deadline, so more workers than cores still pays.
    maxWorkers: 4,
    // These only end a test that hangs. Several take 40 s beside the others, and ten times that on an overloaded machine.
    testTimeout: 600_000,
    hookTimeout: 600_000,
    expect: { poll: { timeout: 180_000, interval: 25 } },
    // No test may reach the developer's own cluster through default credentials, or download a release.
    env: {
      KUBECONFIG: "/nonexistent/kubeconfig",
      KUBERNETES_SERVICE_HOST: "",
      KUBERNETES_SERVICE_PORT: "",
      KEELSON_ENVTEST_INDEX: "off",
    },
    projects: [
      {
        extends: true,
        test: {
          name: "offline",
          include: [`${tests}/*.test.ts`],
          exclude: ["**/*.cluster.test.ts", ...installs, "**/node_modules"],
        },
      },
      {
        extends: true,
        test: {
          name: "cluster",
          include: [`${tests}/*.cluster.test.ts`],
          exclude: [...installs, "**/node_modules"],
          globalSetup,
        },
      },
      { extends: true, test: { name: "installs", include: installs, globalSetup } },
    ],
  },
});
