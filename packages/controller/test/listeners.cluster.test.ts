import type { EventEmitter } from "node:events";
import { silentLogger } from "@keelson/client";
import { Election, Scheduler, Sharding } from "@keelson/controller";
import { describe } from "vitest";
import { test, until } from "./rig.js";

const errorsTo = (logs: string[]) => ({ ...silentLogger, error: (_: object, message: string) => logs.push(message) });

/** Puts a listener that throws and one that rejects before a sound one, and counts that one's calls. */
function behindFailures(emitter: EventEmitter, event: string) {
  const heard = { times: 0 };
  emitter.on(event, () => JSON.parse("")).on(event, async () => JSON.parse(""));
  emitter.on(event, () => heard.times++);
  return heard;
}

describe.concurrent("listeners that fail are logged, and the next one still hears", () => {
  test("of an election's pause", async ({ rig, namespace, expect }) => {
    const logs: string[] = [];
    const election = new Election({
      client: rig.client,
      namespace,
      name: "lead",
      identity: "a",
      logger: errorsTo(logs),
    });
    const paused = behindFailures(election, "paused");
    election.start();
    try {
      await until(() => election.leading);
      await rig.api("DELETE", `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases/lead`);
      await until(() => logs.length > 0);
      expect([paused.times, logs.length]).toEqual([1, 2]);
    } finally {
      await election.stop();
    }
  });

  test("of a sharded replica's lead", async ({ rig, namespace, expect }) => {
    const logs: string[] = [];
    const controller = rig.controller();
    const lease = { client: rig.client, namespace, name: "lead", identity: "a" };
    const sharding = new Sharding({ ...lease, controller, logger: errorsTo(logs) });
    const leading = behindFailures(sharding, "leading");
    controller.start({ standby: true });
    sharding.start();
    try {
      await until(() => logs.length > 0);
      expect([leading.times, logs.length]).toEqual([1, 2]);
    } finally {
      await sharding.stop();
    }
  });

  test("of a handler's run", async ({ rig, expect }) => {
    const controller = rig.controller();
    const handled = behindFailures(controller, "handled");
    controller.reconcile({ ...rig.route("x"), handler() {} });
    await rig.start(controller);
    await rig.create("a");
    await until(() => rig.logs.length > 0);
    expect([handled.times, rig.logs.length]).toEqual([1, 2]);
  });

  test("of a scheduled run", async ({ rig: { clock }, expect }) => {
    const logs: string[] = [];
    let saved: string | null = null;
    const state = { getItem: () => saved, fresh: async () => {}, update: async (_, change) => (saved = change(saved)) };
    const scheduler = new Scheduler({ clock, logger: errorsTo(logs) });
    const ran = behindFailures(scheduler, "ran");
    scheduler.add({ name: "job", every: 1, unit: "minute", run() {} }, state);
    scheduler.activate();
    await until(() => clock.pending.length > 0);
    await clock.advance(60_000);
    await until(() => logs.length > 0).finally(() => scheduler.stop());
    expect([ran.times, logs.length]).toEqual([1, 2]);
  });
});
