import { readFile } from "node:fs/promises";
import { apiFor, defineKind, serviceAccount, test } from "../src/index.js";

test.concurrent("a service account has its rules and no others", async ({ cluster, namespace, link, expect }) => {
  const rules = [{ apiGroups: [""], resources: ["configmaps"], verbs: ["list"] }];
  const { token, kubeconfig } = await serviceAccount(cluster, namespace, "reader", { rules, url: link.url });
  const api = apiFor({ ...cluster, url: link.url, token });

  expect((await api("GET", `/api/v1/namespaces/${namespace}/configmaps`)).items).toEqual([]);
  await expect(api("GET", `/api/v1/namespaces/${namespace}/secrets`)).rejects.toMatchObject({
    status: 403,
    message: expect.stringContaining("secrets is forbidden"),
  });
  expect(await readFile(kubeconfig, "utf8")).toContain(link.url);
});

test.concurrent("a defined kind takes any fields and has a status", async ({ cluster, api, namespace, expect }) => {
  const { apiVersion, kind, plural } = await defineKind(cluster);
  const path = `/apis/${apiVersion}/namespaces/${namespace}/${plural}`;
  await api("POST", path, { apiVersion, kind, metadata: { name: "a" }, spec: { size: 1 } });
  await api("PATCH", `${path}/a/status`, { status: { ready: true } });

  expect(await api("GET", `${path}/a`)).toMatchObject({ spec: { size: 1 }, status: { ready: true } });
});
