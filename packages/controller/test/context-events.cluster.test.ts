import { describe, expect } from "vitest";
import { uniqueName } from "../../../tools/test-support/src/index.js";
import { test as base, until, writes } from "./context-harness.js";

const eventsIn = (namespace: string) => `/apis/events.k8s.io/v1/namespaces/${namespace}/events`;
const test = base.extend<{ stored: () => Promise<Record<string, never>[]> }>({
  stored: ({ api, namespace }, use) => use(async () => (await api("GET", eventsIn(namespace))).items),
});
const report = { reason: "RolledOut", message: "3 replicas" };
const isPost = ({ method }: { method: string }) => method === "POST";

describe.concurrent("event", () => {
  test("is written at once, and its repeats become one later write", async ({
    bind,
    parent,
    stored,
    link,
    namespace,
  }) => {
    const { run, clock, events } = await bind({ owns: [] });
    run(parent).event(report);
    await until(async () => (await stored()).length === 1);
    for (let repeat = 0; repeat < 99; repeat++) run(parent).event(report);
    await clock.advance(5_000);
    await until(async () => (await stored())[0]!.series);
    await events.close();
    expect(await stored()).toMatchObject([
      {
        type: "Normal",
        reason: "RolledOut",
        note: "3 replicas",
        action: "Reconcile",
        regarding: { apiVersion: "v1", kind: "ServiceAccount", name: "site", namespace, uid: parent.metadata.uid },
        reportingController: "example.com/operator",
        reportingInstance: "pod-1",
        series: { count: 100 },
      },
    ]);
    expect(writes(link)).toHaveLength(2);
  });

  test("is cut to the server's limits, between characters", async ({ bind, parent, stored }) => {
    const { run, events } = await bind({ owns: [] });
    run(parent).event({ type: "Warning", reason: "R".repeat(200), action: "é".repeat(200), message: "😀".repeat(999) });
    await events.close();
    expect(await stored()).toMatchObject([
      { type: "Warning", reason: `${"R".repeat(125)}…`, action: `${"é".repeat(62)}…`, note: `${"😀".repeat(255)}…` },
    ]);
  });

  test("about a cluster-scoped object goes to the default namespace, whatever its name", async ({ bind, api }) => {
    const { run, events } = await bind({ owns: [] });
    const name = uniqueName(`Team:${"x".repeat(230)}`);
    run(await api("POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles", { metadata: { name } })).event(report);
    await events.close();
    const { items } = await api("GET", `${eventsIn("default")}?fieldSelector=regarding.name=${name}`);
    expect(items).toHaveLength(1);
  });

  test("survives a lost reply without a duplicate, and comes back after expiring", async ({
    bind,
    parent,
    stored,
    link,
    api,
    namespace,
  }) => {
    const { run, clock, events } = await bind({ owns: [] });
    link.dropReply({ match: isPost });
    run(parent).event(report);
    await until(() => clock.pending.includes(5_000));
    await clock.advance(5_000);
    await until(() => writes(link)[2]?.status === 200);
    expect(await stored()).toHaveLength(1);

    await api("DELETE", eventsIn(namespace));
    run(parent).event(report);
    await events.close();
    expect(await stored()).toMatchObject([{ series: { count: 2 } }]);
  });

  test("never throws: bad input and refusals are logged, once a minute", async ({ bind, parent, link }) => {
    const { run, events, logger, clock } = await bind({ owns: [] });
    const { event } = run(parent);
    event({ ...report, type: "Error" as never });
    event({ ...report, reason: "" });
    event(undefined as never);
    await clock.advance(60_000);
    link.respondWith(403, { match: isPost });
    event(report);
    await events.close();
    expect(logger.warn.mock.calls.map(([fields]) => fields)).toMatchObject([
      { dropped: 1, err: { message: `An event's type must be "Normal" or "Warning"; received 'Error'` } },
      { dropped: 4, err: { status: 403 } },
    ]);
  });

  test("one object gets 25 different events, and then one a minute", async ({ bind, parent, stored }) => {
    const { run, events, clock } = await bind({ owns: [] });
    for (let index = 0; index < 60; index++) {
      if (index === 40) await clock.advance(60_000);
      run(parent).event({ ...report, message: `${index}` });
    }
    await events.close();
    expect(await stored()).toHaveLength(26);
  });

  test("at most 1,000 wait for a silent server, and closing gives up on request", async ({ bind, parent, link }) => {
    const { run, events, logger } = await bind({ owns: [] });
    link.freeze({ newConnections: true });
    const record = (uid: number) => run({ ...parent, metadata: { ...parent.metadata, uid: `${uid}` } }).event(report);
    for (let uid = 0; uid <= 1_000; uid++) record(uid);
    expect(logger.warn).not.toHaveBeenCalled();
    record(1_001);
    expect(logger.warn.mock.calls[0]![0].err.message).toBe("1000 events are already waiting to be written");
    await events.close({ signal: AbortSignal.abort() });
  });
});
