import { mkdir, readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Plugin } from "esbuild";

const PACKAGE_FOLDER = /^.*node_modules\/((?:@[^/]+\/)?[^/]+)/;

/** Ships the licences of the libraries that a package bundles, as `dist/THIRD-PARTY.txt`. */
export const bundledLicences: Plugin = {
  name: "bundled-licences",
  setup(build) {
    build.initialOptions.metafile = true;
    build.onEnd(async ({ metafile }) => {
      const inputs = Object.values(metafile?.outputs ?? {}).flatMap(output => Object.keys(output.inputs));
      const libraries = new Map(
        inputs
          .map(input => PACKAGE_FOLDER.exec(input))
          .flatMap(match => (match ? [[match[0], match[1]] as const] : [])),
      );
      const notices = [...libraries].map(async ([folder, name]) => {
        const file = (await readdir(folder)).find(entry => /^licen[cs]e/i.test(entry));
        if (!file) throw new Error(`${name} is bundled, but has no licence file`);
        return `# ${name}\n\n${await readFile(join(folder, file), "utf8")}`;
      });
      await mkdir("dist", { recursive: true });
      await writeFile("dist/THIRD-PARTY.txt", (await Promise.all(notices)).join("\n\n"));
    });
  },
};
