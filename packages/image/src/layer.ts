import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { pack } from "tar-stream";
import { inMemory, type Content } from "./blobs.js";
import { ImageError } from "./errors.js";
import { anonymous, digestOf, types } from "./oci.js";

/** By absolute path in the image. */
export type Files = Record<string, Buffer | string>;

export interface Layer extends Content {
  /** The digest before compression. */
  diffId: string;
}

/** The files and their folders belong to root, and anyone may read them. */
export async function layerOf(files: Files): Promise<Layer> {
  const tar = pack();
  const folders = new Set<string>();
  for (const [path, content] of Object.entries(files).sort(([a], [b]) => (a < b ? -1 : 1))) {
    const [root, ...names] = path.split("/");
    if (
      root !== "" ||
      names.length === 0 ||
      path.includes("\0") ||
      names.some(name => ["", ".", ".."].includes(name))
    ) {
      throw new ImageError(`A file in an image needs a plain absolute path; received ${JSON.stringify(path)}`);
    }
    if (names.some(name => name.startsWith(".wh."))) {
      throw new ImageError(
        `An image cannot hold ${path}, since a name that starts with .wh. marks a deletion; rename it`,
      );
    }
    for (let depth = 1; depth < names.length; depth++) {
      const folder = names.slice(0, depth).join("/");
      if (`/${folder}` in files) throw new ImageError(`A layer cannot hold ${path}, since /${folder} is a file in it`);
      const name = `${folder}/`;
      if (!folders.has(name)) tar.entry({ ...anonymous, name, type: "directory", mode: 0o755 });
      folders.add(name);
    }
    tar.entry({ ...anonymous, name: names.join("/"), mode: 0o644 }, content);
  }
  tar.finalize();
  const plain = await buffer(tar);
  const compressed = gzipSync(plain);
  // This byte of the header names the operating system that compressed it. 255 is "unknown".
  compressed[9] = 255;
  return { ...inMemory(types.layer, compressed), diffId: digestOf(plain) };
}
