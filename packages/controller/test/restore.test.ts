import { Client, kind } from "@keelson/client";
import { createLink, startControlPlane } from "@keelson/control-plane";
import { Controller } from "@keelson/controller";
import { expect, onTestFinished, test } from "vitest";
import { apiFor } from "../../../tools/test-support/src/index.js";
import { gate } from "./rig.js";

test("a handler is not shown what it wrote before a restore that raised the server's version", async () => {
  const plane = await startControlPlane();
  onTestFinished(() => plane.stop());
  const api = apiFor(plane);
  const path = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
  await api("POST", path, { metadata: { name: "a" }, spec: { minAvailable: 1 } });
  const snapshot = await plane.snapshot();
  const link = await createLink(plane);
  const controller = new Controller({ client: new Client({ kubeconfig: link.kubeconfig }) });
  onTestFinished(() => controller.stop({ signal: AbortSignal.abort() }).then(() => link.close()));
  const seen = [];
  controller.reconcile({
    ...{ id: "x", name: "x", kind: kind.PodDisruptionBudget, scope: { namespaces: ["default"] } },
    async handler({ status }, _phase, context) {
      seen.push(status.currentHealthy);
      await context.status({ currentHealthy: 7 });
    },
  });
  controller.start();
  const stored = async () => (await api("GET", `${path}/a`)).status.currentHealthy;
  await expect.poll(stored).toBe(7);
  await controller.watchers[0].fresh({ timeoutMs: 60_000 });

  link.cut({ newConnections: true });
  await plane.restore(snapshot);
  // As etcd's --bump-revision and --mark-compacted would have it.
  const secrets = "/api/v1/namespaces/default/secrets";
  await api("POST", secrets, { metadata: { name: "filler" } });
  for (let n = 0; n < 60; n++) await api("PATCH", `${secrets}/filler`, { stringData: { n: `${n}` } });
  await plane.loseHistory();
  link.heal();
  await expect.poll(stored).toBe(7);
  expect(seen).toEqual([0, 0]);
});

test.for([
  ["made", "made again", { data: { n: "199" } }],
  ["pruned", "pruned again", { status: 404 }],
])("a child that only a reply had shown to be %s is %s after a restore", async ([what, , expected]) => {
  const plane = await startControlPlane();
  onTestFinished(() => plane.stop());
  const api = apiFor(plane);
  const budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
  await api("POST", budgets, { metadata: { name: "a" }, spec: { minAvailable: 1 } });
  const link = await createLink(plane);
  const controller = new Controller({ client: new Client({ kubeconfig: link.kubeconfig }) });
  onTestFinished(() => controller.stop({ signal: AbortSignal.abort() }).then(() => link.close()));
  const go = gate();
  let runs = 0;
  controller.reconcile({
    ...{ id: "x", name: "x", kind: kind.PodDisruptionBudget, scope: { namespaces: ["default"] } },
    owns: [kind.ConfigMap],
    async handler(_parent, _phase, { apply, prune }) {
      if (runs++ === 0)
        return apply(kind.ConfigMap, { metadata: { name: "pruned" } }).then(() => ({ requeueAfterMs: 1 }));
      await go;
      if (what === "pruned") return prune();
      // So many that the restored server is still behind them when it is asked.
      for (let n = 0; n < 200; n++) await apply(kind.ConfigMap, { metadata: { name: "made" }, data: { n: `${n}` } });
    },
  });
  controller.start();
  await expect.poll(() => runs).toBe(2);
  for (const watcher of controller.watchers) await watcher.fresh({ timeoutMs: 60_000 });
  const snapshot = await plane.snapshot();
  link.delay(Infinity, { match: ({ watch, path }) => watch && path.endsWith("/configmaps") });
  go.open();
  await expect.poll(() => controller.stats.running).toBe(0);

  link.cut({ newConnections: true });
  await plane.restore(snapshot);
  // A deletion's reply has no version that the restored server could be behind, so only a list shows it undone.
  if (what === "pruned") await plane.loseHistory();
  link.heal();
  await expect
    .poll(() => api("GET", `/api/v1/namespaces/default/configmaps/${what}`).catch(error => error))
    .toMatchObject(expected);
});
