import { mkdir, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { installers } from "./installers.js";
import { buildTwice, sources } from "./project.js";
import { upgrade } from "./upgrade.js";

const cases = [
  { format: "CommonJS", installer: "kubectl", source: "a git URL" },
  { format: "ESM", installer: "Helm", source: "tarballs" },
] as const;

/** Does what a Pepr user would, from the project's folder to the running cluster. Throws at the first thing that fails. */
export async function handOver(): Promise<void> {
  const directory = await mkdtemp(join(tmpdir(), "keelson-hand-over-"));
  try {
    for (const { format, installer, source } of cases) {
      const say = (text: string): void => console.log(`hand-over, ${format} with ${installer}: ${text}`);
      console.error(`Installing and building the ${format} project`);
      const published = join(directory, `keelson-for-${format}`);
      await mkdir(published);
      const alias = await sources[source](published);
      const builds = await buildTwice(join(directory, format), format, alias);
      say(`the same source type-checks and builds on Pepr, and on Keelson from ${source}`);
      await upgrade(builds, installers[installer], say);
    }
  } finally {
    await rm(directory, { recursive: true, force: true });
  }
}
