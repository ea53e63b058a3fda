import { ledgerOf } from "../ledger.js";
import { long, patience, stage } from "../support.js";

long("sharding is turned on, scaled, updated and turned off, and every entry is booked", async context => {
  const { expect } = context;
  const s = await stage(context, "sharded");
  const ledger = ledgerOf(context, s);
  const watcher = `${s.name}-watcher`;
  async function upgrade(version: string, sharding: boolean, replicas: number) {
    const { project, chart } = await s.build({ version, block: { sharding } });
    await s.helm("upgrade", "--install", s.id, chart, "--wait", patience, `--set=watcher.replicas=${replicas}`);
    await s.rolledOut(watcher);
    return project;
  }

  /** Books entries while `work` runs. Their numbers may repeat, since each replica reads its own copy of the store. */
  async function during<T>(work: Promise<T>) {
    let done = false;
    const booking = (async () => {
      while (!done) await ledger.booked();
    })();
    return (await Promise.all([work.finally(() => (done = true)), booking]))[0];
  }

  /** The pods that book a batch of new entries. */
  async function working() {
    const batch = await Promise.all(Array.from({ length: 20 }, () => ledger.booked()));
    return [...new Set(batch.map(({ pod }) => pod))].sort();
  }
  async function allWork(replicas: number) {
    const pods = (await s.pods(watcher)).map(({ metadata }) => metadata!.name!).sort();
    expect(pods).toHaveLength(replicas);
    await expect.poll(working).toEqual(pods);
  }

  await upgrade("1.0.0", false, 2);
  expect(await working()).toHaveLength(1);

  await during(upgrade("2.0.0", true, 3));
  await allWork(3);

  const project = await during(upgrade("3.0.0", true, 2));
  await allWork(2);
  const name = await ledger.add();
  const { pod, release } = await ledger.booked(name);
  expect(release).toBe("3.0.0");
  const where = [`--namespace=${s.apps}`, `--module-namespace=${s.namespace}`];
  const why = await s.keelson(project, "why", `entries.${ledger.kind.group}/${name}`, ...where);
  expect(why).toMatch(new RegExp(`Shard \\d+ is held by ${pod}\\b`));

  await during(upgrade("4.0.0", false, 2));
  expect(await working()).toHaveLength(1);
  expect(await ledger.booked()).toMatchObject({ release: "4.0.0" });
});
