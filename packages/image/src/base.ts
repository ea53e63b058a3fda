import { createReadStream } from "node:fs";
import { readFile, stat } from "node:fs/promises";
import { join } from "node:path";
import { pipeline, Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { extract } from "tar-stream";
import type { BlobCache } from "./blobs.js";
import { ImageError, messageOf, parseJson } from "./errors.js";
import { digestOf, ociTypeOf, types, type Descriptor, type Index } from "./oci.js";
import { parseReference } from "./reference.js";
import { Repository, type RegistryOptions } from "./registry.js";

/** An image to build on, wherever it lies. */
export interface Base {
  /** Its index or its manifest. */
  top: Descriptor;
  /** Puts one part of it in the cache, unless it is there. */
  fetch(part: Descriptor): Promise<void>;
  close(): Promise<void>;
}

const manifestTypes = [types.index, types.manifest];
const accept = [...manifestTypes, ...Object.keys(ociTypeOf).filter(type => type.endsWith("+json"))];

export async function fromRegistry(text: string, cache: BlobCache, options: RegistryOptions): Promise<Base> {
  const reference = parseReference(text);
  const repository = new Repository(reference, "pull", options);
  const download = <T>(path: string, read: (body: Readable) => Promise<T>): Promise<T> =>
    repository.persist(`download ${path} of ${text}`, async () =>
      read((await repository.call(path, { method: "GET", headers: { accept: accept.join(", ") } }, [200])).body),
    );
  const fetch: Base["fetch"] = async ({ mediaType, digest, size }) => {
    if (await cache.has(digest)) return;
    if (mediaType.includes("tar")) options.onProgress?.(`Downloading ${digest.slice(0, 19)} (${size} bytes)`);
    const path = `${accept.includes(mediaType) ? "manifests" : "blobs"}/${digest}`;
    await download(path, body => cache.put(digest, body, text));
  };
  try {
    // A base that is named by its digest, and is in the cache, needs no network.
    const { digest: pinned, tag } = reference;
    const isCached = pinned !== undefined && (await cache.has(pinned));
    const bytes = await (isCached ? buffer(cache.open(pinned)) : download(`manifests/${pinned ?? tag}`, buffer));
    const digest = pinned ?? digestOf(bytes);
    await cache.put(digest, Readable.from([bytes]), text);
    return { top: { mediaType: types.index, digest, size: bytes.length }, fetch, close: () => repository.close() };
  } catch (error) {
    await repository.close();
    throw error;
  }
}

/** An OCI layout, as a folder or as a tar file. */
export async function fromArchive(path: string, cache: BlobCache): Promise<Base> {
  const remedy = "make one with skopeo copy --all docker://IMAGE oci-archive:FILE";
  let isFolder: boolean, listing: Buffer | undefined;
  try {
    isFolder = (await stat(path)).isDirectory();
    listing = isFolder ? await readFile(join(path, "index.json")) : await unpack(path, cache);
  } catch (error) {
    if (error instanceof ImageError) throw error;
    throw new ImageError(`Cannot read ${path} as an OCI archive (${messageOf(error)}); ${remedy}`, { cause: error });
  }
  if (!listing) throw new ImageError(`${path} has no index.json, so it is not an OCI archive; ${remedy}`);
  const { manifests = [] } = parseJson<Partial<Index>>(listing, `The index.json of ${path}`);
  // One image may be listed under several names.
  const images = new Set(manifests.map(({ digest }) => digest));
  const top = manifests[0];
  if (!top || images.size > 1)
    throw new ImageError(`${path} holds ${images.size} images, and a base is one; ${remedy}`);

  const fetch: Base["fetch"] = async ({ digest }) => {
    if (await cache.has(digest)) return;
    const file = join(path, "blobs", digest.replace(":", "/"));
    const isThere = isFolder && (await stat(file).catch(() => undefined));
    if (!isThere) throw new ImageError(`${path} lacks ${digest}, as when only one platform was saved; ${remedy}`);
    await cache.put(digest, createReadStream(file), path);
  };
  return { top, fetch, close: () => Promise.resolve() };
}

/** Puts the archive's blobs in the cache, and gives its `index.json`. */
async function unpack(file: string, cache: BlobCache): Promise<Buffer | undefined> {
  let listing: Buffer | undefined;
  // A failure reaches the loop, since the pipeline destroys its last stream with it.
  for await (const entry of pipeline(createReadStream(file), extract(), () => undefined)) {
    const name = entry.header.type === "file" ? entry.header.name.replace(/^\.\//, "") : "";
    const hex = /^blobs\/sha256\/([0-9a-f]{64})$/.exec(name)?.[1];
    if (name === "index.json") listing = await buffer(entry);
    else if (hex) await cache.put(`sha256:${hex}`, entry as AsyncIterable<Buffer>, file);
    else entry.resume();
  }
  return listing;
}
