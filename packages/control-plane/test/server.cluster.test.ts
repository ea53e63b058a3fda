import { readFile, stat } from "node:fs/promises";
import { join } from "node:path";
import { writeKubeconfig } from "@keelson/control-plane";
import { describe, inject } from "vitest";
import { parse } from "yaml";
import { apiFor, test, uniqueName } from "../../../tools/test-support/src/index.js";

describe.concurrent("the API server", () => {
  test("has its dependents collected and its namespaces deleted", async ({ api, namespace, expect, skip }) => {
    skip(!inject("garbageCollector"));
    const path = `/api/v1/namespaces/${namespace}/configmaps`;
    const { metadata } = await api("POST", path, { metadata: { name: "owner" } });
    const ownerReferences = [{ apiVersion: "v1", kind: "ConfigMap", name: "owner", uid: metadata.uid }];
    await api("POST", path, { metadata: { name: "dependent", ownerReferences } });
    await api("DELETE", `${path}/owner`);
    await expect.poll(async () => (await api("GET", path)).items).toEqual([]);

    await api("DELETE", `/api/v1/namespaces/${namespace}`);
    const status = () => api("GET", `/api/v1/namespaces/${namespace}`).catch(error => error);
    await expect.poll(status, { interval: 250 }).toMatchObject({ status: 404 });
  });

  test("takes privileged pods that have no service account", async ({ api, namespace, expect }) => {
    const containers = [{ name: "a", image: "a", securityContext: { privileged: true } }];
    const pod = { metadata: { name: "a" }, spec: { containers } };
    expect(await api("POST", `/api/v1/namespaces/${namespace}/pods`, pod)).toMatchObject(pod);
  });

  test("gives Services loopback addresses", async ({ api, namespace, expect }) => {
    const service = { metadata: { name: uniqueName("service") }, spec: { ports: [{ port: 443 }] } };
    const { spec } = await api("POST", `/api/v1/namespaces/${namespace}/services`, service);
    expect(spec.clusterIP).toMatch(/^127\.96\./);
  });

  test("has a certificate for localhost too", async ({ cluster, expect }) => {
    const api = apiFor({ ...cluster, url: cluster.url.replace("127.0.0.1", "localhost") });
    expect(await api("GET", "/livez/ping")).toBe("ok");
  });
});

test("a kubeconfig is private, and keeps text as text", async ({ cluster, directory, expect }) => {
  const path = join(directory, "my config");
  await writeKubeconfig(path, { ...cluster, token: "a: #b" }, "no");

  expect((await stat(path)).mode & 0o777).toBe(0o600);
  expect(parse(await readFile(path, "utf8"), { version: "1.1" })).toMatchObject({
    users: [{ user: { token: "a: #b" } }],
    contexts: [{ context: { namespace: "no" } }],
  });
});
