// The fixture is what users' clusters hold. If these tests fail, mend the code: never the fixture.
import { importSnapshot, Store } from "@keelson/store";
import fixture from "./fixtures/format-1.json" with { type: "json" };
import { bucketsIn, contents, test } from "./support.js";

const name = "keelson-shop-store";
const source = { id: "7c9e6679-7425-40de-944b-e07fc1f90ae7", createdAt: 1767225600000, version: 12 };

test.concurrent("format 1 is read", async ({ replica, api, namespace, expect }) => {
  await replica();
  await Promise.all(fixture.map(bucket => api("POST", bucketsIn(namespace), bucket)));
  const { store, database } = await replica({ name, store: new Store("Cart & Café") });
  const stored = { color: "red", "🦀/\0": "<\ud800>", imported: "from Pepr" };
  expect([contents(store), database.stats.unreadable]).toEqual([stored, 0]);

  await importSnapshot(store, { source, pairs: new Map([["imported", "same version"]]) });
  expect(contents(store)).toEqual(stored);
  const pairs = new Map(["color", "imported", "removed", "sealed"].map(key => [key, "newer"]));
  await importSnapshot(store, { source: { ...source, version: 13 }, pairs });
  expect(contents(store)).toEqual({ ...stored, imported: "newer" });
});

test.concurrent("format 1 is written", async ({ replica, api, namespace, expect }) => {
  const { store } = await replica({ name, store: new Store("Cart & Café") });
  await Promise.all([store.setItemAndWait("color", "red"), store.setItemAndWait("🦀/\0", "<\ud800>")]);
  await importSnapshot(store, { source, pairs: new Map(Object.entries({ imported: "from Pepr", removed: "x" })) });
  await store.removeItemAndWait("removed");

  for (const { metadata, format, data } of fixture.slice(0, 4)) {
    const stored = await api("GET", `${bucketsIn(namespace)}/${metadata.name}`);
    const { commit } = stored;
    const receipts = [{ writer: expect.stringMatching(/^[0-9a-f]{16}$/), request: commit, commit }];
    expect(stored).toMatchObject({ metadata, format, data, receipts });
  }
});
