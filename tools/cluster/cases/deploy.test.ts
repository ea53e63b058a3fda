import { a } from "@keelson/client";
import { test, type TestContext } from "vitest";
import { startCli } from "../../../packages/cli/test/support.js";
import { ledgerOf } from "../ledger.js";
import { long, stage, type Stage } from "../support.js";

/** Resolves once the pods share a new certificate, from a new CA. */
async function renew({ expect }: TestContext, { client, kubectl, name, namespace }: Stage) {
  const secret = { name: `${name}-identity`, namespace };
  const certificate = async () => (await client.get(a.Secret, secret)).data!["tls.crt"];
  const old = await certificate();
  await kubectl("annotate", "secret", secret.name, "keelson.dev/renew=now");
  await expect.poll(certificate).not.toBe(old);
  // The API server checks a certificate only on a new connection.
  await kubectl("rollout", "restart", `deployment/${name}`);
}

test.concurrent(
  "deploy installs a module, its certificate is renewed under load, and undeploy removes it",
  async context => {
    const { expect } = context;
    const s = await stage(context, "deployed");
    const project = await s.write();
    await s.keelson(project, "deploy", "--yes", `--namespace=${s.namespace}`);
    await expect.poll(s.verdict).toBe("refused by 1.0.0");
    expect(await ledgerOf(context, s).booked()).toMatchObject({ number: 1, release: "1.0.0" });

    expect(await s.underLoad(() => renew(context, s).then(() => s.rolledOut()))).toEqual(["refused by 1.0.0"]);

    await s.keelson(project, "undeploy", "--yes");
    await expect.poll(s.verdict).toBe("allowed");
    await expect.poll(() => s.kubectl("get", "pods", "--output=name")).toBe("");
  },
);

test.concurrent("a kind's new version is converted and migrated, and still is after a renewal", async context => {
  const { expect } = context;
  const s = await stage(context, "converted");
  const deploy = async (version: string) =>
    s.keelson(await s.write({ source: "versions", version }), "deploy", "--yes", `--namespace=${s.namespace}`);
  const kind = (version: string) => ({ group: `${s.id}.example.com`, version, kind: "Entry" });
  const metadata = { name: "one", namespace: s.apps };
  const specIn = async (version: string) => (await s.client.get<{ spec: object }>(kind(version), metadata)).spec;
  await deploy("1.0.0");
  await s.client.create(kind("v1alpha1"), { metadata, spec: { size: 3 } });

  await deploy("2.0.0");
  await s.rolledOut();
  const stored = () =>
    s.kubectl("get", "crd", `entries.${s.id}.example.com`, "--output=jsonpath={.status.storedVersions}");
  await expect.poll(stored).toBe('["v1"]');
  expect(await specIn("v1")).toEqual({ replicas: 3 });

  await renew(context, s);
  await s.rolledOut();
  await s.client.patch(kind("v1"), metadata, { spec: { replicas: 4 } });
  expect(await specIn("v1alpha1")).toEqual({ size: 4 });
});

long.concurrent("monitor follows decisions through the kubelet, also those of new pods", async context => {
  const { expect } = context;
  const s = await stage(context, "monitored");
  await s.keelson(await s.write(), "deploy", "--yes", `--namespace=${s.namespace}`);
  const { child, output } = startCli(["monitor", s.id], { env: { KUBECONFIG: process.env.KEELSON_TEST_KUBECONFIG } });
  context.onTestFinished(() => void child.kill());
  const printed = () => s.verdict().then(() => output.stdout);
  await expect.poll(printed).toContain("refused by 1.0.0");

  await s.keelson(await s.write({ version: "2.0.0" }), "deploy", "--yes", `--namespace=${s.namespace}`);
  await expect.poll(printed).toContain("refused by 2.0.0");
});

long.concurrent("why reaches every pod through the API server, whose proxy alone gets no answer", async context => {
  const { expect } = context;
  const s = await stage(context, "asked");
  const project = await s.write();
  await s.keelson(project, "deploy", "--yes", `--namespace=${s.namespace}`);
  const why = (object: string) => s.keelson(project, "why", object, "-n", s.apps, `--module-namespace=${s.namespace}`);

  const { pod } = await ledgerOf(context, s).booked();
  const told = await why("entries.asked.example.com/entry-1");
  expect(told).toMatch(
    new RegExp(`reconcile ADDED succeeded .* on ${pod}\n +because it .*\n +set status /status/number`),
  );
  await expect.poll(s.verdict).toBe("refused by 1.0.0");
  expect(await why("cm/bad")).toMatch(
    /validate CREATE \(dry run\) by \S+ denied .*\n +ledger\/ConfigMap\/validate denied/,
  );

  const path = `/api/v1/namespaces/${s.namespace}/pods/https:${pod}:3000/proxy/why`;
  await expect(s.client.request({ method: "GET", path })).rejects.toThrow("This question has no ticket");
});
