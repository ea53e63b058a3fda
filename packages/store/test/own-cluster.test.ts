// What cannot be done to the shared control plane: a missing CRD, a crash, lost history, a restore.
import { startControlPlane, type ControlPlane } from "@keelson/control-plane";
import { Store, storeCrd, storeRules } from "@keelson/store";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { apiFor, serviceAccount, uniqueName } from "../../../tools/test-support/src/index.js";
import { bucketsIn, contents, holdWatch, increment, isWatch, range, startReplica, watching } from "./support.js";

const crdPath = `/apis/apiextensions.k8s.io/v1/customresourcedefinitions/${storeCrd.metadata!.name}`;
let plane: ControlPlane;
beforeAll(async () => void (plane = await startControlPlane()));
afterAll(() => plane.stop());

async function setUp() {
  const api = apiFor(plane.access);
  const namespace = uniqueName("test");
  await api("POST", "/api/v1/namespaces", { metadata: { name: namespace } });
  async function replica(options?: Parameters<typeof startReplica>[2]) {
    const started = await startReplica(plane.access, namespace, options);
    onTestFinished(started.stop);
    return started;
  }
  return { api, namespace, replica };
}

test("a missing CRD is named by those who may not create it, and created by those who may", async () => {
  const { api, namespace, replica } = await setUp();
  const account = (url: string) => serviceAccount(plane.access, namespace, "scoped", { rules: storeRules, url });
  const scoped = await replica({ account, start: false });
  scoped.database.start();
  const written = scoped.store.setItemAndWait("k", "v");
  await expect.poll(() => scoped.database.waitingFor).toMatch(/storebuckets\.keelson\.dev.*could not create.*403/);

  const [admin] = await Promise.all([replica(), replica()]);
  await written;
  expect(scoped.database.waitingFor).toBeUndefined();
  await expect.poll(() => contents(admin.store)).toEqual({ k: "v" });
  expect(await api("GET", crdPath)).toMatchObject(storeCrd);
});

test("writes wait while their namespace is being deleted", async () => {
  const { api, namespace, replica } = await setUp();
  const { store, lines, database } = await replica();
  await api("DELETE", `/api/v1/namespaces/${namespace}`);
  // The server's admission learns of the deletion a moment later.
  const probe = () => api("POST", `/api/v1/namespaces/${namespace}/configmaps`, { metadata: { generateName: "x" } });
  await expect.poll(() => probe().catch(error => error.status)).toBe(403);
  store.setItem("k", "v");
  await expect.poll(() => lines.join()).toContain(`the namespace ${namespace}, which is being deleted`);
  expect(database.stats).toMatchObject({ pendingWrites: 1, failedWrites: 0 });
});

test("through a restart that loses history, updates count once and an unseen deletion is noticed", async () => {
  const { api, namespace, replica } = await setUp();
  const [writer, blind] = await Promise.all([replica(), replica({ name: "blind" })]);
  await holdWatch(blind);
  await blind.store.setItemAndWait("k", "known only from the reply");
  await api("DELETE", bucketsIn(namespace));
  blind.link.cut({ newConnections: true });

  let restarted = false;
  const restart = plane.loseHistory().then(() => (restarted = true));
  let count = 0;
  while (!restarted) expect(await writer.store.update("n", increment)).toBe(String(++count));
  await restart;
  expect(writer.database.stats.retries).toBeGreaterThan(0);
  expect((await replica()).store.getItem("n")).toBe(String(count));

  blind.link.heal();
  await expect.poll(() => blind.database.stats.lostBuckets).toBe(1);
  expect(blind.store.keys()).toEqual([]);
});

test("after etcd is restored, no replica keeps a value or a version from before", async () => {
  const { api, namespace, replica } = await setUp();
  const [writer, reader, unattached] = await Promise.all([
    replica(),
    replica(),
    replica({ store: new Store("other") }),
  ]);
  await writer.store.setItemAndWait("changed", "old");
  const snapshot = await plane.snapshot();
  // Enough that the restored server does not reach these versions again during the test.
  for (const n of range(300))
    await api("PATCH", `/api/v1/namespaces/${namespace}`, { metadata: { labels: { n: `${n}` } } });
  const lost = { changed: "lost", created: "lost", gone: "lost" };
  await Promise.all(Object.entries(lost).map(([key, value]) => writer.store.setItemAndWait(key, value)));
  await expect.poll(() => contents(reader.store)).toEqual(lost);
  await expect.poll(() => unattached.database.storeNames()).toEqual(["main"]);

  writer.link.respondWith(503, { match: isWatch });
  await plane.restore(snapshot);
  await writer.store.fresh();
  expect(contents(writer.store)).toEqual({ changed: "old" });
  await expect.poll(() => contents(reader.store)).toEqual({ changed: "old" });
  await expect.poll(() => unattached.database.stats.lostBuckets).toBe(2);

  await writer.store.setItemAndWait("created", "new");
  expect(await writer.store.update("changed", value => `${value}er`)).toBe("older");
  const expected = { changed: "older", created: "new" };
  expect(contents(writer.store)).toEqual(expected);
  await expect.poll(() => contents(reader.store)).toEqual(expected);
  await expect.poll(() => contents(unattached.database.store("main"))).toEqual(expected);
});

test("after its CRD is deleted, the store reports the loss and goes on", async () => {
  const { api, replica } = await setUp();
  const [a, b] = await Promise.all([replica(), replica()]);
  await watching(a);
  await a.store.setItemAndWait("old", "x");
  await expect.poll(() => b.store.getItem("old")).toBe("x");
  await api("DELETE", crdPath);
  await expect.poll(() => api("GET", crdPath).catch(error => error.status)).toBe(404);
  await expect.poll(() => a.database.stats.lostBuckets).toBe(1);
  await a.store.fresh();
  expect(a.store.keys()).toEqual([]);
  // fresh() has made the CRD again, unless the server still served the kind.
  await api("DELETE", crdPath).catch(error => expect(error.status).toBe(404));
  await expect.poll(() => api("GET", crdPath).catch(error => error.status)).toBe(404);
  await a.store.setItemAndWait("new", "y");
  await expect.poll(() => contents(b.store)).toEqual({ new: "y" });
});
