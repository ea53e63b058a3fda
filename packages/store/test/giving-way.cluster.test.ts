// What becomes of the writes that wait when their replica loses the Lease.
import { describe } from "vitest";
import { patience, until } from "../../../tools/test-support/src/index.js";
import { bucketsIn, contents, isWrite, neighbours, test, type Replica } from "./support.js";

const [key, neighbour] = neighbours(2);

/** Starts a write that waits until `link.heal()`, and gives way. The result is "ok" or the error's code. */
function deposed({ link, store, database }: Replica) {
  link.respondWith(503, { match: isWrite });
  const outcome = store.setItemAndWait(key, "late").catch(error => error.code);
  database.giveWay();
  return outcome;
}

describe.concurrent("a write that gives way, and whose key nobody else writes, lands", () => {
  test("after a starting server has answered 404", async ({ replica, expect }) => {
    const { link, store, database } = await replica();
    await store.setItemAndWait(key, "old");
    link.respondWith(404, { match: ({ watch }) => !watch });
    const outcome = store.setItemAndWait(key, "late").catch(error => error.code);
    database.giveWay();
    await until(() => database.stats.retries > 0);
    link.heal();
    expect(await outcome).toBe("ok");
  });

  test.for([false, true])(
    "after its bucket was deleted (made again: %s)",
    async (again, { replica, api, namespace, expect }) => {
      const one = await replica();
      await one.store.setItemAndWait(key, "old");
      const outcome = deposed(one);
      await api("DELETE", bucketsIn(namespace));
      if (again) await (await replica()).store.setItemAndWait(neighbour, "new");
      await one.store.fresh();
      one.link.heal();
      expect(await outcome).toBe("ok");
    },
  );

  test("after its bucket has gone back, as in a restore", async ({ replica, api, namespace, expect }) => {
    const one = await replica();
    await (await replica()).store.setItemAndWait(key, "snapshot");
    const [{ metadata, ...snapshot }] = (await api("GET", bucketsIn(namespace))).items;
    await one.store.setItemAndWait(key, "undone");
    const outcome = deposed(one);
    await api("PATCH", `${bucketsIn(namespace)}/${metadata.name}`, snapshot);
    await one.store.fresh();
    one.link.heal();
    expect(await outcome).toBe("ok");
  });
});

describe.concurrent("a successor's write", () => {
  test("to a bucket that was made again supersedes", async ({ replica, api, namespace, expect }) => {
    const one = await replica();
    await one.store.setItemAndWait(key, "old");
    const outcome = deposed(one);
    await api("DELETE", bucketsIn(namespace));
    await (await replica()).store.setItemAndWait(key, "successor's");
    one.link.heal();
    expect(await outcome).toBe("Superseded");
  });

  test("that was seen supersedes, even once it is reversed", async ({ replica, expect }) => {
    const [one, two] = [await replica(), await replica()];
    await one.store.setItemAndWait(key, "old");
    const outcome = deposed(one);
    await two.store.setItemAndWait(key, "successor's");
    await one.store.fresh();
    await two.store.setItemAndWait(key, "old");
    await one.store.fresh();
    one.link.heal();
    expect(await outcome).toBe("Superseded");
  });

  test("is read after fresh(), while the superseded write still waits", async ({ replica, expect }) => {
    const [one, two] = [await replica({ budgetBytes: 1024 }), await replica()];
    await one.store.setItemAndWait(neighbour, "x".repeat(100_000));
    one.store.setItem(key, "late");
    await until(() => one.database.stats.budgetWaitSeconds > 0);
    one.database.giveWay();
    await two.store.setItemAndWait(key, "successor's");
    await one.store.fresh();
    expect(one.store.getItem(key)).toBe("successor's");
  });

  test("outlasts a clear() that was waiting", async ({ replica, expect }) => {
    const [one, two] = [await replica(), await replica()];
    await one.store.setItemAndWait("elsewhere", "old");
    one.link.cut({ newConnections: true });
    one.store.clear();
    one.database.giveWay();
    await two.store.setItemAndWait(key, "successor's");
    one.link.heal();
    await one.store.flush();
    await two.store.fresh();
    expect(contents(two.store)).toEqual({ [key]: "successor's" });
    await expect.poll(() => one.lines.join(), patience).toContain("Superseded");
  });
});
