import { createHash } from "node:crypto";
import { brotliCompressSync } from "node:zlib";

/** A bundle as it travels. */
export interface Payload {
  /** The SHA-256 of the code. */
  hash: string;
  /** The compressed size. */
  bytes: number;
  /** The compressed code, in pieces, by file name. Sorting the names gives their order. */
  files: [name: string, content: Buffer][];
  /** False when the image holds it. */
  inSecrets: boolean;
}

/** `kubectl apply` copies an object into an annotation, which holds 256 KiB, and base64 adds a third. */
const pieceBytes = 180 * 1024;

export const loadDirectory = "/app/load";

export function pack(code: string): Payload {
  const hash = createHash("sha256").update(code).digest("hex");
  const compressed = brotliCompressSync(code);
  const count = Math.ceil(compressed.length / pieceBytes);
  const files = Array.from({ length: count }, (_, index): Payload["files"][number] => [
    `module-${hash}.js.br${index === 0 ? "" : `.${index + 1}`}`,
    compressed.subarray(index * pieceBytes, (index + 1) * pieceBytes),
  ]);
  return { hash, bytes: compressed.length, files, inSecrets: true };
}

/** The same bundle as one file, for an image. */
export function forImage(payload: Payload): Payload {
  const whole = Buffer.concat(payload.files.map(([, content]) => content));
  return { ...payload, files: [[`module-${payload.hash}.js.br`, whole]], inSecrets: false };
}

/**
 * Run as `node -e launcher DIRECTORY HASH`. It is part of the pod's spec, so that whoever can write only Secrets cannot
 * change what runs. The module runs from memory in this very process, which gets the pod's signals.
 * Kubernetes rewrites dollar signs in arguments, so there are none.
 */
export const launcher = `(() => {
  const [fs, path, vm] = ["fs", "path", "vm"].map(name => require("node:" + name));
  const [directory, hash] = process.argv.slice(1);
  const filename = path.join(directory, "..", "module.js");
  let code;
  try {
    const names = fs.readdirSync(directory).filter(name => name.startsWith("module-" + hash + ".js.br")).sort();
    if (names.length === 0) throw new Error("it is not in " + directory);
    code = require("node:zlib").brotliDecompressSync(Buffer.concat(names.map(name => fs.readFileSync(path.join(directory, name)))));
    const found = require("node:crypto").createHash("sha256").update(code).digest("hex");
    if (found !== hash) throw new Error("its SHA-256 is " + found);
  } catch (error) {
    console.error("Refusing to run the module " + hash + ": " + error.message);
    process.exit(1);
  }
  process.argv.splice(1, 2, filename);
  process.execArgv.length = 0;
  const load = require("node:module").createRequire(filename);
  const main = (load.main = { id: ".", filename, path: path.dirname(filename), exports: {}, require: load });
  const scope = { exports: main.exports, require: load, module: main, __filename: filename, __dirname: main.path };
  const options = { filename, importModuleDynamically: vm.constants.USE_MAIN_CONTEXT_DEFAULT_LOADER };
  vm.compileFunction(code.toString(), Object.keys(scope), options).apply(main.exports, Object.values(scope));
})()`;
