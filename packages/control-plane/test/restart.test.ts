import { existsSync } from "node:fs";
import { mkdir, readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { findPrograms, startControlPlane } from "@keelson/control-plane";
import { expect, vi } from "vitest";
import { apiFor, isEquipped, test } from "../../../tools/test-support/src/index.js";
import { processesMentioning, script, watch } from "./support.js";

/** Runs the real program, but the first time takes the port that it was given before it can. */
const losingItsFirstPort = (program, flag) => `
  const fs = require("node:fs");
  const args = process.argv.slice(2);
  const port = /\\d+$/.exec(args.find(arg => arg.startsWith("${flag}")))[0];
  const first = !fs.existsSync(__filename + ".lost");
  const run = () => require("node:child_process")
    .spawn(${JSON.stringify(program)}, args, { argv0: __filename, stdio: "inherit" })
    .on("exit", code => process.exit(code ?? 1));
  if (first) {
    fs.writeFileSync(__filename + ".lost", port);
    require("node:net").createServer(socket => socket.destroy()).listen(port, "127.0.0.1", run);
  } else run();
`;

// One test, because each start of a real API server costs seconds.
test("a control plane survives lost ports, restarts on its data, loses its history, is restored and leaves nothing", async ({
  directory,
  onTestFinished,
}) => {
  const garbageCollector = await isEquipped();
  const real = await findPrograms({ garbageCollector, env: { ...process.env, KEELSON_ENVTEST_INDEX: "off" } });
  const assets = join(directory, "my programs");
  await script(join(assets, "etcd"), losingItsFirstPort(real.etcd, "--listen-client-urls"));
  await script(join(assets, "kube-apiserver"), losingItsFirstPort(real.apiServer, "--secure-port"));
  const temporary = join(directory, "my files, é");
  await mkdir(temporary);
  vi.stubEnv("TMPDIR", temporary);
  vi.stubEnv("ETCD_DATA_DIR", join(directory, "elsewhere"));
  onTestFinished(() => void vi.unstubAllEnvs());

  const plane = await startControlPlane({
    garbageCollector,
    env: {
      TEST_ASSET_KUBE_CONTROLLER_MANAGER: real.controllerManager,
      KUBEBUILDER_ASSETS: assets,
      HOME: directory,
      KEELSON_ENVTEST_INDEX: "off",
    },
    apiServerArgs: ["--service-cluster-ip-range=127.97.0.0/24"],
  });
  onTestFinished(plane.stop);
  const api = apiFor(JSON.parse(JSON.stringify(plane.access)));
  expect(existsSync(join(assets, "etcd.lost"))).toBe(true);
  expect(await readFile(join(assets, "kube-apiserver.lost"), "utf8")).toMatch(/^\d+$/);
  expect(plane.kubeconfig.startsWith(temporary)).toBe(true);
  const service = { metadata: { name: "a" }, spec: { ports: [{ port: 80 }] } };
  expect((await api("POST", "/api/v1/namespaces/default/services", service)).spec.clusterIP).toMatch(/^127\.97\./);

  const path = "/api/v1/namespaces/default/configmaps";
  const { metadata } = await api("POST", path, { metadata: { name: "kept" } });
  await plane.stopApiServer();
  await expect(api("GET", path)).rejects.toMatchObject({ code: expect.stringMatching(/ECONNREFUSED|ECONNRESET/) });
  await Promise.all([plane.startApiServer(), plane.startApiServer()]);
  expect((await api("GET", `${path}/kept`)).metadata.uid).toBe(metadata.uid);

  const open = await watch(plane, `${path}?watch=1`);
  await plane.restartApiServer();
  await expect.poll(() => open.closed).toBe(true);

  const newest = (await api("GET", path)).metadata.resourceVersion;
  await plane.loseHistory();
  const stale = await watch(plane, `${path}?watch=1&resourceVersion=${newest}`);
  await expect.poll(stale.events).toMatchObject([{ type: "ERROR", object: { code: 410 } }]);
  const exact = api("GET", `${path}?resourceVersion=${newest}&resourceVersionMatch=Exact`);
  await expect(exact).rejects.toMatchObject({ status: 410 });
  expect((await api("GET", `${path}/kept`)).metadata.uid).toBe(metadata.uid);

  const second = await plane.addApiServer();
  const throughSecond = apiFor({ ...plane.access, url: second.url });
  second.lag(300);
  const askedAt = performance.now();
  expect((await throughSecond("GET", `${path}/kept`)).metadata.uid).toBe(metadata.uid);
  expect(performance.now() - askedAt).toBeGreaterThan(290);
  second.lag(3_600_000);
  const secrets = "/api/v1/namespaces/default/secrets";
  const held = throughSecond("POST", secrets, { metadata: { name: "held" } });
  await expect.poll(() => api("GET", `${secrets}/held`)).toBeDefined();
  second.lag(0);
  await held;

  // A restore must get past a module's webhook, which fails closed outside kube-system.
  const webhook = {
    ...{ name: "down.example.com", admissionReviewVersions: ["v1"], sideEffects: "None" },
    clientConfig: { url: `${plane.url}/absent` },
    matchConditions: [{ name: "others", expression: 'request.namespace != "kube-system" && request.name != "lost"' }],
    rules: [{ apiGroups: [""], apiVersions: ["v1"], operations: ["CREATE"], resources: ["configmaps"] }],
  };
  const configurations = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
  await api("POST", configurations, { metadata: { name: "down" }, webhooks: [webhook] });

  const snapshot = await plane.snapshot();
  for (let count = 0; count < 50; count++) await api("PATCH", `${path}/kept`, { data: { count: `${count}` } });
  const lost = await api("POST", path, { metadata: { name: "lost" } });
  await expect(plane.restore({ directory })).rejects.toThrow("a snapshot of this control plane");
  await plane.restore(snapshot);
  await expect(throughSecond("GET", `${path}/lost`)).rejects.toMatchObject({ status: 404 });
  const restored = await api("GET", path);
  expect(restored.items.map(item => item.metadata)).toEqual([metadata]);
  expect(Number(restored.metadata.resourceVersion)).toBeLessThan(Number(lost.metadata.resourceVersion));

  expect(processesMentioning(directory)).toHaveLength(garbageCollector ? 8 : 7);
  await plane.stop();
  expect(processesMentioning(directory)).toEqual([]);
  expect(await readdir(temporary)).toEqual([]);
  await expect(plane.startApiServer()).rejects.toThrow("its supervisor has ended");
}, 300_000);
