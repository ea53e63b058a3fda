import type { Content } from "./blobs.js";
import type { Image } from "./build.js";
import { ImageError } from "./errors.js";
import { parseReference } from "./reference.js";
import { Repository, type RegistryOptions } from "./registry.js";

export interface Pushed {
  /** `name@digest` */
  reference: string;
  /** The digests of the layers and configurations that the repository did not have. */
  uploaded: string[];
}

/** The tag moves last, so a push that fails leaves it on the image that it named before. */
export async function pushImage(image: Image, reference: string, options: RegistryOptions): Promise<Pushed> {
  const target = parseReference(reference);
  if (target.digest && target.digest !== image.digest) {
    throw new ImageError(`${reference} names a digest, and this image's is ${image.digest}; give a tag`);
  }
  const repository = new Repository(target, "pull,push", options);
  const put = async (to: string | URL, { descriptor, open }: Content, type: string): Promise<void> => {
    const headers = { "content-type": type, "content-length": String(descriptor.size) };
    await (await repository.call(to, { method: "PUT", headers, body: open }, [200, 201, 204])).body.dump();
  };
  const uploaded = new Set<string>();
  const putBlob = async (blob: Content): Promise<void> => {
    const { digest, size } = blob.descriptor;
    const known = await repository.call(`blobs/${digest}`, { method: "HEAD" }, [200, 404]);
    await known.body.dump();
    if (known.statusCode === 200) return;
    uploaded.add(digest);
    options.onProgress?.(`Uploading ${digest.slice(0, 19)} (${size} bytes)`);
    const started = await repository.call("blobs/uploads/", { method: "POST" }, [202]);
    await started.body.dump();
    const upload = new URL(String(started.headers.location), started.url);
    // Through `searchParams`, the registry's own parameters would be encoded anew, which can break a signature.
    upload.search += `${upload.search ? "&" : ""}digest=${encodeURIComponent(digest)}`;
    await put(upload, blob, "application/octet-stream");
  };
  const what = `push ${reference}`;
  const putManifest = (name: string, manifest: Content): Promise<void> =>
    repository.persist(what, () => put(`manifests/${name}`, manifest, manifest.descriptor.mediaType));
  try {
    for (const blob of image.blobs) await repository.persist(what, () => putBlob(blob));
    for (const each of image.manifests) await putManifest(each.descriptor.digest, each);
    await putManifest(target.tag ?? image.digest, image.index);
  } finally {
    await repository.close();
  }
  return { reference: `${target.name}@${image.digest}`, uploaded: [...uploaded] };
}
