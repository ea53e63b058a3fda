import { a, Client } from "@keelson/client";
import { createLink, startControlPlane } from "@keelson/control-plane";
import { Watcher } from "@keelson/watch";
import { expect, onTestFinished, test } from "vitest";
import { apiFor } from "../../../tools/test-support/src/index.js";
import { configMaps, record } from "./support.js";

test("a server that restarts with its history compacted yields the net difference, and nothing for a quiet kind", async () => {
  const plane = await startControlPlane();
  onTestFinished(() => plane.stop());
  const api = apiFor(plane);
  const maps = configMaps(api, "default");
  for (const name of ["changed", "reborn", "same", "vanished"]) await maps.create(name);
  await api("POST", "/api/v1/namespaces/default/secrets", { metadata: { name: "quiet" } });

  const link = await createLink(plane);
  onTestFinished(() => link.close());
  const client = new Client({ kubeconfig: link.kubeconfig });
  const [busy, quiet] = [a.ConfigMap, a.Secret].map(kind => new Watcher({ client, kind, namespace: "default" }));
  onTestFinished(async () => void (await Promise.all([busy.stop(), quiet.stop()])));
  await Promise.all([busy.start().synced(), quiet.start().synced()]);
  const [changes, quietChanges] = [record(busy), record(quiet)];
  const expired = [];
  for (const watcher of [busy, quiet]) watcher.events.on("expired", () => expired.push(watcher.name));

  link.cut({ newConnections: true });
  await maps.update("changed", "2");
  for (const name of ["reborn", "vanished"]) await maps.remove(name);
  await maps.create("reborn", "2");
  await plane.stopApiServer();
  link.heal();
  await plane.loseHistory();

  await expect
    .poll(() => changes)
    .toEqual(["DELETED reborn=1", "DELETED vanished=1", "MODIFIED changed=2", "ADDED reborn=2"]);
  await expect.poll(() => quiet.state).toMatchObject({ relists: 1, behindSince: undefined });
  await api("DELETE", "/api/v1/namespaces/default/secrets/quiet");
  await expect.poll(() => quietChanges).toEqual(["DELETED quiet"]);
  expect(expired.sort()).toEqual(["ConfigMap in default", "Secret in default"]);
});
