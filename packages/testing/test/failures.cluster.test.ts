import { describe } from "vitest";
import { a } from "@keelson/client";
import { PermanentError } from "@keelson/controller";
import { K8s } from "@keelson/module";
import { waitUntil } from "@keelson/testing";
import { defineKind, test } from "../../../tools/test-support/src/index.js";
import { operate } from "./operate.js";

const Event = { group: "events.k8s.io", version: "v1", kind: "Event" };
const ready = (status, message) => ({ conditions: [{ type: "Ready", status, reason: "Tried", message }] });
const eventAbout = (client, { name, namespace }, reason) =>
  waitUntil(async () =>
    (await client.list(Event, { namespace })).items.find(
      each => each.regarding.name === name && each.reason === reason,
    ),
  );

describe.concurrent("under its generated permissions", () => {
  test("a reference to someone else's cluster-scoped kind is read", async ({ cluster, namespace, onTestFinished }) => {
    const Issuer = await defineKind(cluster, { kind: "Issuer", namespaced: false });
    const { client, create } = await operate({ cluster, namespace, onTestFinished }, ({ When }) =>
      When(a.Secret)
        .IsCreatedOrUpdated()
        .References(Issuer, () => "main")
        .Reconcile(async (_secret, _phase, _log, { get, event }) => {
          if (await get(Issuer, "main")) await event({ reason: "Issued", message: "by main" });
        }),
    );
    const { metadata } = await create(a.Secret, "tls");
    await client.create(Issuer, { metadata: { name: "main" } });
    await eventAbout(client, metadata, "Issued");
  });

  test("a run that keeps failing shows on its object, without Secrets' values", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    const Widget = await defineKind(cluster);
    // The first list has it. A watch could bring it later than the Widget, whose runs would then fail in another way.
    await api("POST", `/api/v1/namespaces/${namespace}/secrets`, {
      metadata: { name: "login" },
      stringData: { password: "correct-horse" },
    });
    let cleansUp = false;
    const told = [];
    const { client, at, create, patch, waitFor, waitForGone } = await operate(
      { cluster, namespace, onTestFinished },
      ({ When }) =>
        When(a.GenericKind, Widget)
          .IsCreatedOrUpdated()
          .References(a.Secret, () => "login")
          .Reconcile(
            async ({ spec }, _phase, _log, { get, status }) => {
              if (spec.fault === "permanent") throw new PermanentError("never");
              if (spec.fault) throw new Error(`${atob((await get(a.Secret, "login")).data.password)} was refused`);
              await status(ready("True"));
            },
            {
              backoff: { firstMs: 10, maxMs: 200 },
              onError({ message }, { metadata }, failure) {
                told.push({ name: metadata.name, ...failure });
                return ready("False", message);
              },
            },
          )
          .Finalize(() => {
            if (!cleansUp) throw new Error("the bucket is not empty");
          }),
    );
    const shows = (name, message) =>
      waitFor(Widget, at(name), ({ status }) => status.conditions[0].message?.endsWith(message));
    await create(Widget, "flaky", { spec: { fault: "passing" } });
    const { status } = await shows("flaky", " was refused");
    const event = await eventAbout(client, at("flaky"), "ReconcileFailed");
    expect(event).toMatchObject({ type: "Warning", note: status.conditions[0].message });
    expect(event.note).not.toContain("correct-horse");
    expect(status.observedGeneration).toBeUndefined();

    await patch(Widget, "flaky", { spec: { fault: null } });
    await waitFor(Widget, at("flaky"), ({ status }) => status.conditions[0].status === "True");
    await client.delete(Widget, at("flaky"));
    await shows("flaky", "the bucket is not empty");
    await eventAbout(client, at("flaky"), "FinalizeFailed");
    cleansUp = true;
    await waitForGone(Widget, at("flaky"));

    await create(Widget, "wrong", { spec: { fault: "permanent" } });
    await shows("wrong", "never");
    expect([told[0], told.find(({ action }) => action === "finalize"), told.at(-1)]).toEqual([
      { name: "flaky", action: "reconcile", failures: 3, permanent: false },
      { name: "flaky", action: "finalize", failures: 3, permanent: false },
      { name: "wrong", action: "reconcile", failures: 1, permanent: true },
    ]);
  });

  test("the Finalize of a Watch writes status and Events", async ({ cluster, namespace, onTestFinished, expect }) => {
    const Widget = await defineKind(cluster);
    let written;
    const { client, at, create, waitFor, waitForGone } = await operate(
      { cluster, namespace, onTestFinished },
      ({ When }) =>
        When(a.GenericKind, Widget)
          .IsCreatedOrUpdated()
          .Watch(() => {})
          .Finalize(async (_widget, _log, { status, event }) => {
            written = await status({ phase: "Leaving" });
            event({ reason: "Left", message: "Goodbye" });
          }),
    );
    await create(Widget, "one");
    await waitFor(Widget, at("one"), ({ metadata }) => metadata.finalizers.length);
    await client.delete(Widget, at("one"));
    await waitForGone(Widget, at("one"));
    expect(written.status.phase).toBe("Leaving");
    await eventAbout(client, at("one"), "Left");
  });

  test("a pepr block finalizes a RoleBinding that grants more than it holds", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const cleaned = [];
    const declare = ({ When }) =>
      When(a.RoleBinding)
        .IsCreatedOrUpdated()
        .WithLabel("audited")
        .Reconcile(() => {})
        .Finalize(({ metadata }) => void cleaned.push(metadata.name));
    const options = { flavor: "pepr", block: { rbacMode: "scoped" } };
    const module = await operate({ cluster, namespace, onTestFinished }, declare, options);
    const { client, at, create, patch, waitFor, waitForGone } = module;
    const roleRef = { apiGroup: "rbac.authorization.k8s.io", kind: "ClusterRole", name: "cluster-admin" };
    const isHeld = ({ metadata }) => metadata.finalizers?.includes("pepr.dev/finalizer");
    for (const name of ["born", "left"]) await create(a.RoleBinding, name, { roleRef }, { labels: { audited: "" } });
    await create(a.RoleBinding, "joined", { roleRef });
    await patch(a.RoleBinding, "joined", { metadata: { labels: { audited: "" } } });
    for (const name of ["born", "left", "joined"]) await waitFor(a.RoleBinding, at(name), isHeld);

    await patch(a.RoleBinding, "left", { metadata: { labels: null } });
    await waitFor(a.RoleBinding, at("left"), binding => !isHeld(binding));
    for (const name of ["born", "joined"]) {
      await client.delete(a.RoleBinding, at(name));
      await waitForGone(a.RoleBinding, at(name));
    }
    expect([...new Set(cleaned)]).toEqual(["left", "born", "joined"]);
  });
});

// Alone, since K8s() talks to the module that started last.
test("K8s() has what rbacMode gives, and no more", async ({ cluster, namespace, onTestFinished, expect }) => {
  const declare = ({ When }) =>
    When(a.ServiceAccount)
      .IsCreated()
      .Watch(() => {});
  const path = `/api/v1/namespaces/${namespace}/configmaps`;
  const emptied = async rbacMode => {
    const module = await operate({ cluster, namespace, onTestFinished }, declare, { block: { rbacMode } });
    return K8s(a.ConfigMap)
      .Raw(path, "DELETE")
      .then(
        () => "allowed",
        ({ status }) => status,
      )
      .finally(module.stop);
  };
  expect([await emptied("scoped"), await emptied("admin")]).toEqual([403, "allowed"]);
});
