import { createHash } from "node:crypto";
import { gzipSync } from "node:zlib";

/** A bundle as it travels. */
export interface Payload {
  /** The SHA-256 of the code. */
  hash: string;
  /** The compressed size. */
  bytes: number;
  /** The compressed code, in pieces, by file name. Sorting the names gives their order. */
  files: [name: string, content: Buffer][];
  /** False when it is too big for Secrets, and must be in the image. */
  inSecrets: boolean;
}

/** Helm keeps a release, with every object in it, in one Secret of at most 1 MiB after base64. */
export const maxSecretBytes = 700 * 1024;

/** `kubectl apply` copies an object into an annotation, which holds 256 KiB, and base64 adds a third. */
const pieceBytes = 180 * 1024;

export const loadDirectory = "/app/load";

export function pack(code: string): Payload {
  const hash = createHash("sha256").update(code).digest("hex");
  const compressed = gzipSync(code, { level: 9 });
  // This byte of the header names the operating system that compressed it. 255 is "unknown".
  compressed[9] = 255;
  const inSecrets = compressed.length <= maxSecretBytes;
  const size = inSecrets ? pieceBytes : compressed.length;
  const files = Array.from({ length: Math.ceil(compressed.length / size) }, (_, index): Payload["files"][number] => [
    `module-${hash}.js.gz${index === 0 ? "" : `.${index + 1}`}`,
    compressed.subarray(index * size, (index + 1) * size),
  ]);
  return { hash, bytes: compressed.length, files, inSecrets };
}

/**
 * Run as `node -e launcher DIRECTORY HASH`. It is part of the pod's spec, so that whoever can write only Secrets cannot
 * change what runs. The module runs from memory as the main module of this very process, which gets the pod's signals.
 * Kubernetes rewrites dollar signs in arguments, so there are none.
 */
export const launcher = `(() => {
  const [fs, path, Module] = ["fs", "path", "module"].map(name => require("node:" + name));
  const [directory, hash] = process.argv.slice(1);
  const filename = path.join(directory, "..", "module.js");
  let code;
  try {
    const names = fs.readdirSync(directory).filter(name => name.startsWith("module-" + hash + ".js.gz")).sort();
    if (names.length === 0) throw new Error("it is not in " + directory);
    code = require("node:zlib").gunzipSync(Buffer.concat(names.map(name => fs.readFileSync(path.join(directory, name)))));
    const found = require("node:crypto").createHash("sha256").update(code).digest("hex");
    if (found !== hash) throw new Error("its SHA-256 is " + found);
  } catch (error) {
    console.error("Refusing to run the module " + hash + ": " + error.message);
    process.exit(1);
  }
  process.argv.splice(1, 2, filename);
  process.execArgv.length = 0;
  const main = Object.assign(new Module("."), { filename, paths: Module._nodeModulePaths(path.dirname(filename)) });
  (process.mainModule = main)._compile(code.toString(), filename);
})()`;
