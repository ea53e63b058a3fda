import { once } from "node:events";
import { parseArgs } from "node:util";
import { runModule, type RunningModule } from "keelson/testing";
import manifest from "../package.json" with { type: "json" };
import { hello } from "./hello.js";
import { tour } from "./tour.js";

function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

function shellWord(word: string): string {
  return /^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** True if every step went as it should. */
async function show(module: RunningModule): Promise<boolean> {
  let passed = true;
  for (const [name, step] of Object.entries(tour)) {
    try {
      console.log(`  ✓ ${name.padEnd(10)}  ${await step(module, "default")}`);
    } catch (error) {
      console.log(`  ✗ ${name.padEnd(10)}  ${messageOf(error)}`);
      passed = false;
    }
  }
  return passed;
}

async function main(): Promise<boolean> {
  const { values } = parseArgs({ options: { once: { type: "boolean" } } });
  console.log("Starting etcd, kube-apiserver and examples/hello");
  const module = await runModule({ manifest, capabilities: [hello] });
  try {
    const { url, kubectl = "kubectl", kubeconfig } = module.cluster;
    console.log(`\nThe API server at ${url} answered:\n`);
    const passed = await show(module);
    if (values.once || !passed) return passed;

    const command = `${shellWord(kubectl)} --kubeconfig ${shellWord(kubeconfig)} run mine --image=nginx --privileged`;
    const interrupted = Promise.race([once(process, "SIGINT"), once(process, "SIGTERM")]);
    console.log(`\nTry it from another terminal:\n\n  ${command}\n\nCtrl-C stops everything.`);
    await interrupted;
    return true;
  } finally {
    await module.stop();
  }
}

try {
  process.exitCode = (await main()) ? 0 : 1;
} catch (error) {
  console.error(messageOf(error));
  process.exitCode = 1;
}
