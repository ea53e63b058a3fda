import { execFile } from "node:child_process";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { issueCertificate } from "@keelson/certificates";
import { startControlPlane, type ControlPlane } from "@keelson/control-plane";
import { afterAll, beforeAll, describe, test as base, vi, type TestContext } from "vitest";
import { apiFor, condaProgram, isEquipped, startPod } from "../../../tools/test-support/src/index.js";
import { description, helmIn, writeShop } from "./deploy-support.js";
import { installation, patience } from "./install-rig.js";
import { peprObjects } from "./pepr-objects.js";
import { runCli, startCli, writeFiles } from "./support.js";

// The stand-in for a Service listens on port 443.
const firstFreePort = await readFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", "utf8").catch(() => "1024");
const mayListen = Boolean(process.env.CI) || process.getuid?.() === 0 || Number(firstFreePort) <= 443;
const test = base.runIf(mayListen && (await isEquipped()));

// These use the default names and delete shared CRDs, so they have a control plane to themselves.
let cluster: ControlPlane;
let home: string;
let helm: Awaited<ReturnType<typeof helmIn>>;
let kubectl: (...args: string[]) => Promise<unknown>;
const crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const long = { timeout: 600_000 };

beforeAll(async () => {
  home = await mkdtemp(join(tmpdir(), "keelson-test-"));
  const build = async (flavor: "keelson" | "pepr") => {
    const cwd = await writeShop(join(home, flavor), flavor, { namespacedRbac: flavor === "keelson" });
    const { code, stderr } = await runCli(["build"], { cwd });
    if (code !== 0) throw new Error(stderr);
  };
  const start = async () => (cluster = await startControlPlane({ garbageCollector: true }));
  await Promise.all([start(), build("keelson"), build("pepr")]);
  helm = await helmIn(home, cluster.kubeconfig);
  const program = cluster.kubectl ?? (await condaProgram("kubectl", "kubernetes-client"));
  kubectl = (...args) => promisify(execFile)(program, args, { env: { HOME: home, KUBECONFIG: cluster.kubeconfig } });
  for (const name of ["keelson-apps", "pepr-apps"])
    await apiFor(cluster)("POST", "/api/v1/namespaces", { metadata: { name } });
}, long.timeout);

afterAll(async () => {
  await cluster?.stop();
  await rm(home, { recursive: true, force: true });
});

function shop({ onTestFinished }: TestContext, flavor: "keelson" | "pepr") {
  const cwd = join(home, flavor);
  const options = { cwd, env: { KUBECONFIG: cluster.kubeconfig } };
  const rig = installation({ cluster, onTestFinished }, flavor);
  return {
    ...rig,
    manifest: join(cwd, "dist", `${flavor}-module-shop.yaml`),
    chart: join(cwd, "dist", "shop-chart"),
    run: (...args: string[]) => runCli(args, options),
    start(...args: string[]) {
      const started = startCli(args, options);
      onTestFinished(() => void started.child.kill("SIGKILL"));
      return started;
    },
    async reconciles(site: string) {
      await rig.api("POST", rig.paths.sites, {
        apiVersion: `${flavor}.example.com/v1`,
        kind: "Site",
        metadata: { name: site },
      });
      await vi.waitUntil(
        async () => (await rig.api("GET", `${rig.paths.sites}/${site}`)).status?.phase === "Ready",
        patience,
      );
      return rig.api("GET", `${rig.paths.maps}/${site}`);
    },
  };
}

function earlierBundle(digest: string) {
  const labels = { "keelson.dev/module": "keelson-shop", "keelson.dev/bundle": digest };
  const metadata = { name: `keelson-shop-module-${digest}`, namespace: "keelson-system", labels };
  return { apiVersion: "v1", kind: "Secret", metadata };
}

describe.concurrent("in a cluster", () => {
  describe("a keelson module", () => {
    test.sequential(
      "installs with kubectl, denies, reconciles, and renews and redeploys without a failed request",
      long,
      async context => {
        const { expect } = context;
        const s = shop(context, "keelson");
        const installing = await s.during(async () => {
          await kubectl("apply", "-f", s.manifest);
          expect(await s.exists(s.paths.validating)).toBe(false);
          await s.rollOut(2);
          await s.becomes("denied");
        });
        expect(installing).toEqual(["allowed", "denied"]);

        const watcher = await s.startWatcher();
        expect(await s.reconciles("one")).toMatchObject({
          metadata: { labels: { seen: "yes" } },
          data: { mode: "755" },
        });
        const events = async () => (await s.api("GET", "/apis/events.k8s.io/v1/namespaces/keelson-apps/events")).items;
        await expect.poll(events).toContainEqual(expect.objectContaining({ reason: "Built" }));
        await s.api("DELETE", `${s.paths.sites}/one`);
        await expect.poll(() => s.api("GET", `${s.paths.sites}/one`).catch(error => error.status)).toBe(404);
        expect((await watcher.probe("/metrics")).text).toContain("keelson_");
        expect(watcher.lines.filter(line => /forbidden/i.test(line))).toEqual([]);
        const can = (...args: string[]) =>
          kubectl("auth", "can-i", "--as=system:serviceaccount:keelson-system:keelson-shop", ...args);
        await expect(can("list", "secrets", "--namespace=keelson-system")).rejects.toMatchObject({ stdout: "no\n" });
        await expect(can("list", "configmaps", "--namespace=pepr-apps")).rejects.toMatchObject({ stdout: "no\n" });

        const old = await s.identity();
        const verdicts = await s.during(async () => {
          await kubectl(
            "--namespace=keelson-system",
            "annotate",
            "secret",
            "keelson-shop-identity",
            "keelson.dev/renew=now",
          );
          await expect.poll(async () => (await s.identity())["tls.crt"]).not.toBe(old["tls.crt"]);
          await writeFiles(home, { "earlier.json": earlierBundle("applied") });
          await kubectl("apply", "-f", join(home, "earlier.json"));
          const pruning = [
            "--prune",
            `--selector=keelson.dev/module=${s.name},keelson.dev/bundle`,
            "--prune-allowlist=core/v1/Secret",
          ];
          await kubectl("apply", "-f", s.manifest, ...pruning);
          expect(await s.exists(`${s.paths.core}/secrets/keelson-shop-module-applied`)).toBe(false);
          await kubectl("apply", "-f", s.manifest);
          await s.rollOut();
        });
        expect(verdicts).toEqual(["denied"]);
        expect((await s.identity())["ca.crt"]).not.toBe(old["ca.crt"]);

        watcher.kill("SIGTERM");
        expect(await watcher.exited).toBe(143);
        const { spec } = (await s.api("GET", s.paths.deployment)).spec.template;
        const labels = { "pod-security.kubernetes.io/enforce": "restricted" };
        await s.api("POST", "/api/v1/namespaces", { metadata: { name: "restricted", labels } });
        const admit = (spec: object) =>
          s.api("POST", "/api/v1/namespaces/restricted/pods?dryRun=All", { metadata: { name: "x" }, spec });
        await admit(spec);
        await admit((await s.api("GET", `${s.paths.deployment}-watcher`)).spec.template.spec);
        await expect(admit({ ...spec, securityContext: {} })).rejects.toThrow("violates PodSecurity");

        const piece = `${s.paths.core}/secrets/${spec.volumes[0].projected.sources[0].secret.name}`;
        const { metadata, data } = await s.api("GET", piece);
        const other = { data: { [Object.keys(data)[0]!]: btoa("other") } };
        await expect(s.api("PATCH", piece, other)).rejects.toThrow("immutable");
        await s.api("DELETE", piece);
        await s.api("POST", `${s.paths.core}/secrets`, {
          metadata: { name: metadata.name, labels: metadata.labels },
          ...other,
        });
        const tampered = await startPod({ cluster, onTestFinished: context.onTestFinished }, s);
        expect(await tampered.exited).toBe(1);
        expect(tampered.lines).toEqual([expect.stringContaining("Refusing to run the module")]);

        expect(JSON.parse((await s.run("uuid", "shop", "--json", "--namespace", s.namespace)).stdout)).toEqual([
          { id: "shop", name: s.name, namespace: s.namespace, description },
        ]);
        expect(await s.run("undeploy", "--yes")).toMatchObject({ code: 0 });
        await s.becomes("allowed");
        expect(await Promise.all([piece, s.paths.role].map(s.exists))).toEqual([false, false]);
      },
    );

    test.sequential(
      "installs with Helm, upgrades without a failed request, and uninstalls without its data",
      long,
      async context => {
        const { expect } = context;
        const s = shop(context, "keelson");
        const fresh = ["--dry-run=server", "--namespace=fresh", "--create-namespace", "--set=namespace.name=fresh"];
        expect(await helm("install", "shop", s.chart, ...fresh)).not.toContain("kind: Namespace");
        const installing = await s.during(async () => {
          await helm("install", "shop", s.chart);
          await s.rollOut();
          await s.becomes("denied");
        });
        expect(installing).toEqual(["allowed", "denied"]);

        const { cert, key, ca } = await issueCertificate({ hosts: ["keelson-shop.keelson-system.svc"] });
        const stringData = { "tls.crt": cert, "tls.key": key, "ca.crt": ca };
        await s.api("POST", `${s.paths.core}/secrets`, { metadata: { name: "supplied" }, stringData });
        const values = {
          rbac: [{ apiGroups: [""], resources: ["nodes"], verbs: ["get"] }],
          additionalIgnoredNamespaces: ["legacy"],
          secrets: { apiPath: btoa("chosen-10") },
          certificates: { secretName: "supplied" },
          admission: { webhookTimeout: 25, webhookLabels: { team: "a" }, webhookAnnotations: { note: "{{ text }}" } },
          watcher: { env: [{ name: "MODE", value: "600" }] },
        };
        await writeFiles(home, { "values.json": values });
        const upgrading = await s.during(async () => {
          await helm("upgrade", "shop", s.chart, "--values", join(home, "values.json"));
          await s.rollOut();
          await expect.poll(async () => (await s.identity())["tls.crt"]).toBe(btoa(cert));
        });
        expect(upgrading).toEqual(["denied"]);
        const { metadata, webhooks } = await s.api("GET", s.paths.validating);
        expect(metadata).toMatchObject({ labels: { team: "a" }, annotations: { note: "{{ text }}" } });
        expect(webhooks).toMatchObject([
          { timeoutSeconds: 25, clientConfig: { service: { path: "/validate/chosen-10" } } },
        ]);
        expect(webhooks[0].namespaceSelector.matchExpressions[0].values).toContain("legacy");
        await s.startWatcher();
        expect((await s.reconciles("two")).data).toEqual({ mode: "600" });

        await s.api("DELETE", `${s.paths.sites}/two`);
        await expect.poll(() => s.api("GET", `${s.paths.sites}/two`).catch(error => error.status)).toBe(404);

        // With no owner, the garbage collector cannot be what removes them.
        for (const path of [s.paths.mutating, s.paths.validating])
          await s.api("PATCH", path, { metadata: { ownerReferences: null } });
        await helm("uninstall", "shop");
        expect(await Promise.all([s.paths.mutating, s.paths.validating].map(s.exists))).toEqual([false, false]);
        await s.becomes("allowed");
        await expect.poll(s.leftOver).toEqual([]);
        expect(await s.exists(s.paths.core)).toBe(true);
        expect(await s.exists(`${crds}/sites.keelson.example.com`)).toBe(true);
        expect((await s.api("GET", "/apis/keelson.dev/v1/namespaces/keelson-system/storebuckets")).items).toHaveLength(
          1,
        );
      },
    );

    test.sequential("deploy says why it is stuck, and undeploy what it leaves", long, async context => {
      const { expect } = context;
      const s = shop(context, "keelson");
      if (!(await s.exists(s.paths.core)))
        await s.api("POST", "/api/v1/namespaces", { metadata: { name: s.namespace } });
      const [stale, mounted] = [earlierBundle("stale"), earlierBundle("mounted")];
      for (const secret of [stale, mounted]) await s.api("POST", `${s.paths.core}/secrets`, secret);
      const labels = { app: `${s.name}-watcher` };
      const volumes = [{ name: "bundle", projected: { sources: [{ secret: { name: mounted.metadata.name } }] } }];
      await s.api("POST", `/apis/apps/v1/namespaces/${s.namespace}/replicasets`, {
        metadata: { name: "earlier", labels },
        spec: {
          selector: { matchLabels: labels },
          template: { metadata: { labels }, spec: { containers: [{ name: "watcher", image: "node" }], volumes } },
        },
      });
      const bundlesLeft = () =>
        Promise.all([stale, mounted].map(({ metadata }) => s.exists(`${s.paths.core}/secrets/${metadata.name}`)));
      const { output, finished } = s.start("deploy", "--yes");
      const says = (text: string) => expect.poll(() => output.stderr, long).toContain(text);
      await says("keelson-shop has not begun to roll out");
      expect(await bundlesLeft()).toEqual([false, true]);

      const { template } = (await s.api("GET", s.paths.deployment)).spec;
      const conditions = [{ type: "ReplicaFailure", status: "True", message: "exceeded quota" }];
      await s.api("PATCH", `${s.paths.deployment}/status`, { status: { observedGeneration: 1, conditions } });
      await says("its pods cannot be created: exceeded quota");
      await s.api("POST", `${s.paths.core}/pods`, { ...template, metadata: { ...template.metadata, name: "stuck" } });
      const report = (status: object) => s.api("PATCH", `${s.paths.core}/pods/stuck/status`, { status });
      const container = { name: "server", image: "node", imageID: "", ready: false, restartCount: 0 };
      await report({
        containerStatuses: [{ ...container, state: { waiting: { reason: "ErrImagePull", message: "denied" } } }],
      });
      await says("the pod stuck is in ErrImagePull: denied");
      const lastState = {
        terminated: { exitCode: 1, message: "TypeError: x is not a function\n    at y\n\nNode.js v24" },
      };
      await report({
        containerStatuses: [{ ...container, state: { waiting: { reason: "CrashLoopBackOff" } }, lastState }],
      });
      await says("the pod stuck exited with code 1: TypeError: x is not a function");
      await report({ conditions: [{ type: "PodScheduled", status: "False", message: "0/3 nodes are available" }] });
      await says("the pod stuck cannot be scheduled: 0/3 nodes are available");

      // The pods are ready, but nothing leads from the Service to them, as behind a firewall.
      const unreachable = await startPod({ cluster, onTestFinished: context.onTestFinished }, s);
      await Promise.all([s.paths.deployment, `${s.paths.deployment}-watcher`].map(s.reportRolledOut));
      await expect
        .poll(() => output.stderr, patience)
        .toMatch(/the API server cannot reach the pods: .*connection refused/);
      expect(await s.verdict()).toBe("allowed");
      await s.rollOut();
      expect(await finished).toMatchObject({ code: 0, stdout: "keelson-shop is running in keelson-system\n" });
      await s.becomes("denied");
      expect((await s.api("GET", s.paths.validating)).webhooks).toMatchObject([{ timeoutSeconds: 10 }]);
      unreachable.kill("SIGKILL");
      await s.startWatcher();
      await s.reconciles("held");

      const removed = JSON.parse((await s.run("undeploy", "--yes", "--json")).stdout);
      expect(removed.deleted.slice(0, 3).map(({ kind }: { kind: string }) => kind)).toEqual([
        "MutatingWebhookConfiguration",
        "ValidatingWebhookConfiguration",
        "Deployment",
      ]);
      expect(await bundlesLeft()).toEqual([false, false]);
      expect(removed.finalizers).toEqual([
        { kind: "Site", namespace: "keelson-apps", name: "held", finalizer: "keelson.dev/shop.shop" },
      ]);
      expect(await Promise.all([s.paths.core, `${crds}/sites.keelson.example.com`].map(s.exists))).toEqual([
        true,
        true,
      ]);
    });
  });

  describe("a Pepr installation is upgraded with no gap in admission", () => {
    test.sequential.for(["helm", "kubectl", "deploy"])("by %s", long, async (tool, context) => {
      const { expect } = context;
      const s = shop(context, "pepr");
      const old = join(home, `old-${tool}`);
      await writeFiles(old, {
        "Chart.yaml": { apiVersion: "v2", name: "shop", version: "0.1.0" },
        "templates/all.yaml": (await peprObjects()).map(object => `---\n${JSON.stringify(object)}\n`).join(""),
      });
      await (tool === "helm" ? helm("install", "old", old) : kubectl("apply", "-f", join(old, "templates/all.yaml")));
      const pepr = await s.serveAsPepr();
      await s.becomes("denied");

      const verdicts = await s.during(async () => {
        if (tool === "kubectl") await kubectl("apply", "-f", s.manifest);
        if (tool === "helm") await helm("upgrade", "old", s.chart);
        if (tool === "deploy") {
          const refused = await s.run("deploy", "--yes");
          expect(refused.stderr).toMatch(/error: Another tool manages .*kubectl.* Pass --force/);
          expect(await s.exists(`${s.paths.core}/configmaps/pepr-shop-webhooks`)).toBe(false);
          const stuck = await s.run("deploy", "--yes", "--force", "--timeout", "1");
          expect(stuck).toMatchObject({ code: 1, stderr: expect.stringContaining("error: Not running after 1 s") });
          expect(stuck.stderr).toContain("Deployment pepr-system/pepr-shop keeps DROPPED, which another tool set");
        }
        await s.rollOut();
        if (tool === "helm") await helm("upgrade", "old", s.chart);
      });
      expect(verdicts).toEqual(["denied"]);
      expect(await s.identity()).toMatchObject({ "tls.crt": pepr.cert, path: btoa(pepr.path) });
      const { metadata } = await s.api("GET", s.paths.validating);
      expect(metadata.ownerReferences).toMatchObject([{ name: "pepr-shop:webhooks" }]);
      const { data } = await s.api("GET", `${s.paths.core}/secrets/pepr-shop-module`);
      expect(Object.keys(data)).toContainEqual(expect.stringMatching(/^module-\w{64}\.js\.br$/));

      if (tool === "helm") await helm("uninstall", "old");
      else await s.run("undeploy", "--yes");
      await s.becomes("allowed");
      await expect.poll(s.leftOver).toEqual([]);
      expect(await s.exists(s.paths.core)).toBe(true);
    });
  });
});

// It starts from what the test of `deploy` above leaves behind.
test("--purge deletes data, CRDs and the namespace, except what another module shares", long, async context => {
  const { expect } = context;
  const [s, other] = [shop(context, "keelson"), shop(context, "pepr")];
  await other.run("deploy", "--yes", "--timeout", "0", "--namespace", s.namespace);
  const annotations = { "keelson.dev/created-by-deploy": s.name };
  await s.api("POST", "/api/v1/namespaces", { metadata: { name: "also", annotations } });
  expect((await s.run("undeploy", "--yes", "--purge")).stderr).toContain(
    "has run in the namespaces also, keelson-system",
  );
  await s.api("PATCH", "/api/v1/namespaces/also", { metadata: { annotations: null } });
  const first = await s.run("undeploy", "--yes", "--purge");
  expect(first.stdout.split("\n").filter(line => /^(Kept|Deleted)/.test(line))).toEqual([
    expect.stringMatching(/^Deleted StoreBucket keelson-system\//),
    "Deleted Lease keelson-system/keelson-shop-watcher",
    expect.stringContaining("sites.keelson.example.com: its objects hold the module's finalizer"),
    expect.stringContaining("storebuckets.keelson.dev: another module's ClusterRole, pepr-shop:keelson, names it"),
    "Kept Namespace keelson-system: pepr-shop runs there",
  ]);

  await other.run("undeploy", "--yes");
  await s.api("PATCH", `${s.paths.sites}/held`, { metadata: { finalizers: null } });
  expect((await s.run("undeploy", "--yes", "--purge")).stdout).toContain(
    "Kept Namespace keelson-system: nothing shows that keelson-shop ran there",
  );

  await s.api("POST", "/api/v1/namespaces", { metadata: { name: "later", annotations } });
  expect((await s.run("undeploy", "--yes", "--purge")).stdout).toBe("Deleted Namespace later\n");
  expect(await s.run("undeploy", "--yes", "--purge", "--namespace", s.namespace)).toMatchObject({ code: 0 });
  const gone = [s.paths.core, `${crds}/sites.keelson.example.com`, `${crds}/storebuckets.keelson.dev`];
  expect(await Promise.all(gone.map(s.exists))).toEqual([false, false, false]);
});
