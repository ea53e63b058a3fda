import assert from "node:assert/strict";
import { startControlPlane } from "@keelson/control-plane";
import { until } from "../../../bench/src/api.js";
import { startPod, startService } from "../../../test-support/src/pod.js";
import { Stage } from "../stage.js";
import { type Installer, kubectl } from "./installers.js";
import { startPeprPod } from "./pepr-pod.js";
import { type Builds, id } from "./project.js";
import { Shop } from "./shop.js";

const namespace = "pepr-system";
const [admission, watcher] = [`pepr-${id}`, `pepr-${id}-watcher`];
/** As project/capabilities/shop.ts declares them. */
const [intervalMs, completions] = [20_000, 10];
const toleranceMs = 2000;

/** Runs Pepr's build, moves to Keelson's, and goes back. Throws at the first thing that fails. */
export async function upgrade(builds: Builds, install: Installer, say: (text: string) => void): Promise<void> {
  const cluster = await startControlPlane({ garbageCollector: true });
  const stage = new Stage("pepr", cluster);
  await play(stage, builds, install, say).finally(() => stage.clear().finally(() => cluster.stop()));
}

async function play(stage: Stage, builds: Builds, install: Installer, say: (text: string) => void): Promise<void> {
  const context = { cluster: stage.cluster, onTestFinished: stage.defer.bind(stage) };
  const shop = new Shop(stage);
  await stage.namespaces("shop", "ledger");

  await install(stage, builds.pepr);
  const { endpoints, drained } = await startService(context, { namespace, name: admission });
  const oldAdmission = await startPeprPod(stage, admission);
  endpoints.add(await oldAdmission.port());
  await shop.admits();
  const oldWatcher = await startPeprPod(stage, watcher);
  for (const name of ["kept", "during", "after"]) await shop.order(name);
  const [kept, during, after] = await Promise.all([shop.ticket("kept"), shop.ticket("during"), shop.ticket("after")]);
  await stocktakesAreSaved(stage, shop);
  say("Pepr has stored data, schedule state and objects with finalizers");

  const applying = await shop.admitsThroughout(async () => {
    await install(stage, builds.keelson);
    await stocktakesAreSaved(stage, shop);
    await oldWatcher.stop("SIGKILL");
    await shop.cancel("during");
  });
  const onPepr = await shop.stocktakes();
  const [newWatcher, newAdmission] = await Promise.all([
    startPod(context, { namespace, name: watcher }),
    startPod(context, { namespace, name: admission }),
  ]);
  const overlap = await shop.admitsThroughout(async () => {
    await newAdmission.ready();
    endpoints.add(await newAdmission.port());
    const registered = async (): Promise<boolean> => newAdmission.lines.join().includes("The webhooks are registered");
    await until("Keelson to register its webhooks", registered, 100);
    await newWatcher.ready();
  });
  const oldPort = await oldAdmission.port();
  endpoints.delete(oldPort);
  await oldAdmission.stop("SIGKILL");
  await drained(oldPort);
  const alone = await shop.admitsThroughout(async () => {
    assert.equal((await shop.ticket("kept", kept.pid)).ticket, kept.ticket, "A reconcile reads Pepr's data");
    assert.equal(await shop.ask("kept"), kept.ticket, "Admission reads Pepr's data");
    assert.equal(await shop.receipt("during"), during.ticket, "What was deleted between the watchers is cleaned up");
    await shop.cancel("after");
    assert.equal(await shop.receipt("after"), after.ticket, "What Pepr gave a finalizer is cleaned up");
    await shop.order("new");
    await shop.ticket("new");
  });
  say(`data and clean-up carry on; none of ${applying + overlap + alone} admission checks failed`);

  // The first run may be one that fell due just before the watcher started, and is made late.
  await until("two stocktakes on Keelson", async () => (await shop.stocktakes()).length > onPepr.length + 1, 200);
  const [last, , next] = (await shop.stocktakes()).slice(onPepr.length - 1);
  assert(last && next);
  const gapMs = next.at - last.at;
  const offMs = gapMs - Math.max(1, Math.round(gapMs / intervalMs)) * intervalMs;
  assert(Math.abs(offMs) < toleranceMs, `The second run came ${gapMs} ms after Pepr's last, which is off the cadence`);
  assert.equal(next.state.completions, completions - onPepr.length - 2, "Pepr's runs count towards the completions");
  say(`the second run came ${gapMs} ms after Pepr's last, at an interval of ${intervalMs} ms`);

  // The way back, as docs/from-pepr.md gives it.
  const webhooks = "mutatingwebhookconfiguration,validatingwebhookconfiguration"
    .split(",")
    .map(kind => `${kind}/${admission}`);
  await kubectl(
    stage,
    builds.pepr,
    "patch",
    ...webhooks,
    "--type=merge",
    "-p",
    '{"metadata":{"ownerReferences":null}}',
  );
  await install(stage, builds.pepr, { back: true });
  for (const pod of [newAdmission, newWatcher]) pod.kill("SIGKILL");
  const { pid } = await shop.ticket("kept");
  endpoints.clear();
  endpoints.add(await (await startPeprPod(stage, admission)).port());
  // Pepr does not repeat a reconcile whose write met a webhook that was down.
  await shop.admits();
  await startPeprPod(stage, watcher);
  assert.equal((await shop.ticket("kept", pid)).ticket, kept.ticket, "Pepr finds the data that it left");
  await shop.ticket("new", pid);
  await shop.cancel("new");
  await shop.receipt("new");
  await shop.checkAdmission();
  say("Pepr takes it back");
}

/** Waits until the schedule has run, and Pepr, which saves in batches, has saved every run. */
async function stocktakesAreSaved({ api }: Stage, shop: Shop): Promise<void> {
  const isSaved = async (): Promise<boolean> => {
    const { data } = await api("GET", `/apis/pepr.dev/v1/namespaces/${namespace}/peprstores/pepr-${id}-schedule`);
    const state = JSON.parse(data["shop-v2-stocktake"] ?? "{}") as { completions?: number };
    const runs = (await shop.stocktakes()).length;
    return runs > 0 && state.completions === completions - runs;
  };
  await until("Pepr to save its schedule", isSaved, 200);
}
