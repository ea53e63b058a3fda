import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { type Access, createLink, type Link } from "@keelson/control-plane";
import { test as base, inject } from "vitest";
import { type Api, apiFor } from "./api.js";
import { uniqueName } from "./objects.js";

interface Fixtures {
  /** The run's shared control plane. */
  cluster: Access;
  /** As its administrator, not through the link. */
  api: Api;
  /** A fresh one. It goes with the control plane: deleting it sooner would cost the server a request for every kind. */
  namespace: string;
  link: Link;
  directory: string;
}

/* eslint-disable no-empty-pattern -- vitest reads a fixture's dependencies from this pattern */
export const test = base.extend<Fixtures>({
  async cluster({}, use) {
    const cluster = inject("cluster");
    if (!cluster) throw new Error("Only files named *.cluster.test.ts get the shared control plane");
    await use(cluster);
  },
  async api({ cluster }, use) {
    await use(apiFor(cluster));
  },
  async namespace({ api }, use) {
    const name = uniqueName("test");
    await api("POST", "/api/v1/namespaces", { metadata: { name } });
    await use(name);
  },
  async link({ cluster }, use) {
    const link = await createLink(cluster);
    await use(link);
    await link.close();
  },
  async directory({}, use) {
    const directory = await mkdtemp(join(tmpdir(), "keelson-test-"));
    await use(directory);
    await rm(directory, { recursive: true, force: true, maxRetries: 5 });
  },
});
