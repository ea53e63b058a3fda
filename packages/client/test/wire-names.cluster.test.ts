import { a } from "@keelson/client";
import { expect } from "vitest";
import { test } from "./support.js";

test("fields that the types spell with an underscore reach the server under their own names", async ({
  client,
  namespace,
}) => {
  const peers = [{ podSelector: { matchLabels: { app: "web" } } }];
  const policy = name => ({ metadata: { name, namespace }, spec: { ingress: [{ _from: peers }, { from: peers }] } });
  const wanted = [{ from: peers }, { from: peers }];
  expect((await client.create(a.NetworkPolicy, policy("created"))).spec.ingress).toEqual(wanted);
  expect((await client.K8s(a.NetworkPolicy).Apply(policy("applied"))).spec.ingress).toEqual(wanted);

  const limits = [{ type: "Container", _default: { cpu: "1" } }];
  const range = await client.create(a.LimitRange, { metadata: { name: "a", namespace }, spec: { limits } });
  expect(range.spec.limits[0].default).toEqual({ cpu: "1" });
});

test("they do in patches too", async ({ client, namespace }) => {
  const at = { name: "patched", namespace };
  const peers = app => [{ podSelector: { matchLabels: { app } } }];
  const annotations = { path: "/spec/_from" };
  const { metadata } = await client.create(a.NetworkPolicy, { metadata: { ...at, annotations }, spec: {} });
  expect(metadata.annotations).toEqual(annotations);
  await client.patch(a.NetworkPolicy, at, { spec: { ingress: [{ _from: peers("merged") }, {}] } });
  const { spec } = await client.K8s(a.NetworkPolicy, at).Patch([
    { op: "add", path: "/spec/ingress/1/_from", value: peers("path") },
    { op: "add", path: "/spec/ingress/-", value: { _from: peers("value") } },
  ]);
  expect(spec.ingress).toEqual(["merged", "path", "value"].map(app => ({ from: peers(app) })));
});
