import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { Capability } from "keelson";
import { runModule } from "keelson/testing";
import { expect } from "vitest";
import { test } from "../../../tools/test-support/src/index.js";
import { tour } from "../src/tour.js";

const demo = fileURLToPath(new URL("../dist/demo.js", import.meta.url));
const run = promisify(execFile);

test("the demo with --once shows four answers of the API server, and exits with 0", async () => {
  const { stdout } = await run(process.execPath, [demo, "--once"]);
  expect(stdout).toContain('✓ mutated     pod web came back with the labels {"hello":"keelson"}');
  expect(stdout).toMatch(/✓ refused .*denied the request: container "app" must not be privileged/);
  expect(stdout).toMatch(/✓ reconciled .*"Hello, cluster!"/);
  expect(stdout).toMatch(/✓ stored .*last-pod=default\/web/);
});

test("the demo's kubectl line is refused, and Ctrl-C leaves nothing behind", async ({ onTestFinished }) => {
  const child = spawn(process.execPath, [demo], { stdio: ["ignore", "pipe", "inherit"] });
  onTestFinished(() => void child.kill());
  let output = "";
  child.stdout.on("data", chunk => (output += chunk));
  await expect.poll(() => output, { timeout: 100_000 }).toContain("Ctrl-C");

  const [line, kubeconfig] = /^ {2}.* --kubeconfig '?(.+?)'? run .*$/m.exec(output);
  await expect(run("sh", ["-c", line])).rejects.toThrow('container "mine" must not be privileged');

  child.kill("SIGINT");
  expect(await once(child, "exit")).toEqual([0, null]);
  expect(existsSync(kubeconfig)).toBe(false);
});

test("the tour fails for a module that does nothing", async ({ cluster, namespace, onTestFinished }) => {
  const module = await runModule({ cluster, only: [namespace], capabilities: [new Capability({ name: "idle" })] });
  onTestFinished(module.stop);
  await expect(tour.mutated(module, namespace)).rejects.toThrow("without the label");
  await expect(tour.refused(module, namespace)).rejects.toThrow("was admitted");
});
