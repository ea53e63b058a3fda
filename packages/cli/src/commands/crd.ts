import type { Command } from "commander";
import type { CreateOptions } from "../crd/create.js";
import { examples } from "../help.js";

const createExample = "keelson crd create --group web --domain example.com --version v1 --kind Site --short-name st";

export function register(program: Command): void {
  const crd = program
    .command("crd")
    .description("Write a custom resource as TypeScript types, and generate its CRD")
    .addHelpText("after", examples(createExample, "keelson crd generate"));
  crd
    .command("create")
    .description("Write api/<version>/<kind>_types.ts")
    .requiredOption("-g, --group <group>", "the API group, without its domain")
    .requiredOption("-v, --version <version>", "the API version, such as v1alpha1")
    .requiredOption("-k, --kind <kind>", "the kind, such as Site")
    .requiredOption("-s, --short-name <name>", "its short name for kubectl")
    .option("-p, --plural <name>", "its plural (default: made from the kind)")
    .option(
      "-d, --domain <domain>",
      "the end of the API group (default: keelson.dev in a Keelson module, else pepr.dev)",
    )
    .option("-S, --scope <scope>", "Namespaced or Cluster", "Namespaced")
    .addHelpText("after", examples(createExample))
    .action(async (options: CreateOptions) => (await import("../crd/create.js")).create(options));
  crd
    .command("generate")
    .description("Turn the types under api/ into CRDs")
    .option("-o, --output <folder>", "where to write them", "./crds")
    .addHelpText("after", examples("keelson crd generate --output crds"))
    .action(async (options: { output: string }) => (await import("../crd/generate.js")).generate(options));
}
