import { Client } from "@keelson/client";
import { ensureCrds, PermanentError } from "@keelson/controller";
import { beforeAll, describe, expect, inject } from "vitest";
import { defineKind, setServed, uniqueName } from "../../../tools/test-support/src/index.js";
import { test as base, writes } from "./context-harness.js";

const group = `${uniqueName("status")}.example.com`;
const anything = { type: "object", "x-kubernetes-preserve-unknown-fields": true };
const text = { type: "string" };
const object = (properties: object) => ({ type: "object", properties });
const narrow = object({
  status: object({
    phase: text,
    detail: object({ known: text, mode: { ...text, default: "auto" } }),
    conditions: { type: "array", items: object({ type: text, status: text }) },
  }),
});
/** One kind, whose versions differ in what they keep. */
const versions = [
  { name: "v1", storage: true, schema: { openAPIV3Schema: anything }, subresources: { status: {} } },
  { name: "narrow", storage: false, schema: { openAPIV3Schema: narrow }, subresources: { status: {} } },
  { name: "plain", storage: false, schema: { openAPIV3Schema: anything } },
].map(version => ({ ...version, served: true }));
const site = (version = "v1") => ({ kind: { group, version, kind: "Site" }, owns: [] });

beforeAll(async () => {
  const client = new Client({ kubeconfig: inject("cluster")!.kubeconfig });
  const spec = { group, scope: "Namespaced", names: { kind: "Site", plural: "sites" }, versions };
  await ensureCrds({ client, crds: [{ metadata: { name: `sites.${group}` }, spec }] });
  await client.close();
});

const fresh = { apiVersion: `${group}/v1`, kind: "Site", metadata: { name: "a" }, spec: { size: 1 } };
const test = base.extend<{ sites: string }>({
  sites: ({ namespace }, use) => use(`/apis/${group}/v1/namespaces/${namespace}/sites`),
});
const ready = (status: string, reason = "Checked") => ({ type: "Ready", status, reason, message: "" });

describe.concurrent("status", () => {
  test("fails while the parent's version is not served", async ({ bind, api, cluster, namespace }) => {
    const kind = await defineKind(cluster);
    const { run } = await bind({ kind, owns: [] });
    const widget = { apiVersion: kind.apiVersion, kind: kind.kind, metadata: { name: "a" } };
    const parent = await api("POST", `/apis/${kind.apiVersion}/namespaces/${namespace}/widgets`, widget);
    await setServed(cluster, kind, false);
    await expect(run(parent).status({ phase: "Ready" })).rejects.toMatchObject({ status: 404 });
    await setServed(cluster, kind, true);
    expect((await run(parent).status({ phase: "Ready" })).status.phase).toBe("Ready");
  });

  test("can be written several times in a run, in order, without a conflict", async ({ bind, api, sites, link }) => {
    const { run, reported } = await bind(site());
    const { status } = run(await api("POST", sites, fresh));
    await status({ phase: "Pending", counts: { a: 1, b: 2 }, error: "none yet", since: new Date(0) });
    const [, last] = await Promise.all([
      status({ phase: "Working" }),
      status({ phase: "Ready", counts: { a: 3 }, error: undefined }),
    ]);
    expect(last).toEqual(await api("GET", `${sites}/a`));
    expect(last.status).toEqual({
      phase: "Ready",
      counts: { a: 3 },
      since: "1970-01-01T00:00:00.000Z",
      observedGeneration: 1,
    });
    expect(writes(link).map(({ status }) => status)).toEqual([200, 200, 200]);
    expect(reported).toEqual(["status a", "status a", "status a"]);
  });

  test("costs no request once converged, from a stale object or after a restart; drift is repaired", async ({
    bind,
    api,
    sites,
    link,
  }) => {
    const { run } = await bind(site());
    const stale = await api("POST", sites, fresh);
    const update = { phase: "Ready", conditions: [ready("True")] };
    const written = await run(stale).status(update);
    await run(stale).status(update);
    await (await bind(site())).run(written).status(update);
    expect(writes(link)).toHaveLength(1);

    const drifted = await api("PATCH", `${sites}/a/status`, { status: { phase: "Lost", conditions: null } });
    expect((await run(drifted).status(update)).status).toEqual(written.status);
  });

  test("moves a condition's transition time only when its status changes", async ({ bind, api, sites }) => {
    const { run, clock } = await bind(site());
    const parent = await api("POST", sites, fresh);
    const times = [];
    for (const condition of [ready("False"), ready("False", "StillWaiting"), ready("True")]) {
      const { status } = await run(parent).status({ conditions: [condition] });
      expect(status.conditions).toMatchObject([{ ...condition, observedGeneration: 1 }]);
      times.push(status.conditions[0].lastTransitionTime);
      await clock.advance(60_000);
    }
    expect(times).toEqual(["2030-01-01T00:00:00Z", "2030-01-01T00:00:00Z", "2030-01-01T00:02:00Z"]);
  });

  test("keeps what others wrote meanwhile, and reports the generation that it acted on", async ({
    bind,
    api,
    sites,
  }) => {
    const context = (await bind(site())).run(await api("POST", sites, fresh));
    const theirs = { type: "Scanned", status: "True", lastTransitionTime: "2001-01-01T00:00:00Z" };
    await api("PATCH", `${sites}/a/status`, { status: { score: 7, conditions: [theirs] } });
    await api("PATCH", `${sites}/a`, { spec: { size: 2 } });
    await context.status({ conditions: [ready("True")] });
    const { metadata, status } = await context.status({ phase: "Ready" });
    expect(metadata.generation).toBe(2);
    expect(status).toMatchObject({
      score: 7,
      observedGeneration: 1,
      conditions: [theirs, { type: "Ready", observedGeneration: 1 }],
    });
  });

  test("never lands on a namesake, and does nothing for an object that is gone", async ({ bind, api, sites }) => {
    const { run, reported } = await bind(site());
    const parent = await api("POST", sites, fresh);
    await api("DELETE", `${sites}/a`);
    expect(await run(parent).status({ phase: "Ready" })).toEqual(parent);
    const namesake = await api("POST", sites, fresh);
    expect(await run(parent).status({ phase: "Ready" })).toEqual(parent);
    expect([await api("GET", `${sites}/a`), reported]).toEqual([namesake, []]);
  });

  test("after a lost reply, the next run finds the status in place", async ({ bind, api, sites, link }) => {
    const { run, clock } = await bind(site());
    const parent = await api("POST", sites, fresh);
    link.dropReply({ match: ({ method }) => method === "PATCH" });
    await expect(run(parent).status({ conditions: [ready("True")] })).rejects.toMatchObject({ answered: false });
    const stored = await api("GET", `${sites}/a`);
    await clock.advance(60_000);
    expect(await run(parent).status({ conditions: [ready("True")] })).toEqual(stored);
  });

  test("does not loop when the schema prunes or defaults fields", async ({ bind, api, sites, link }) => {
    const { run, clock } = await bind(site("narrow"));
    await api("POST", sites, fresh);
    for (let round = 0; round < 3; round++) {
      const { status } = run(await api("GET", `${sites.replace("/v1/", "/narrow/")}/a`));
      await status({ phase: "Ready", unknown: 1, detail: { known: "x", unknown: 1 } });
      expect((await status({ conditions: [ready("True")] })).status).toEqual({
        phase: "Ready",
        detail: { known: "x", mode: "auto" },
        conditions: [{ type: "Ready", status: "True" }],
      });
      await clock.advance(60_000);
    }
    expect(writes(link)).toHaveLength(2);
  });

  test("says when the kind has no status subresource", async ({ bind, api, sites }) => {
    const context = (await bind(site("plain"))).run(await api("POST", sites, fresh));
    await expect(context.status({ phase: "Ready" })).rejects.toThrow(/Site .*\/a: its kind has no status subresource/);
  });

  test("refuses malformed conditions, and cuts a long message", async ({ bind, api, sites }) => {
    const { status } = (await bind(site())).run(await api("POST", sites, fresh));
    for (const [update, message] of [
      ["Ready", "A status must be an object; received 'Ready'"],
      [{ conditions: {} }, "status.conditions must be a list; received {}"],
      [{ conditions: [{ status: "True" }] }, "A condition's type must be a non-empty string; received undefined"],
      [
        { conditions: [{ type: "Ready", status: true }] },
        'The status of condition Ready must be "True", "False" or "Unknown"; received true',
      ],
    ] as const) {
      await expect(status(update as never)).rejects.toEqual(new PermanentError(message));
    }
    const written = await status({ conditions: [{ ...ready("False"), message: "x".repeat(40_000) }] } as never);
    expect(Buffer.byteLength(written.status.conditions[0].message)).toBe(32_768);
  });
});
