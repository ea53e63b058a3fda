import { a } from "keelson";
import { runModule } from "keelson/testing";
import { expect } from "vitest";
import { test as base } from "../../../tools/test-support/src/index.js";
import manifest from "../package.json" with { type: "json" };
import { jobSidecars } from "../src/job-sidecars.js";

const running = { running: {} };
const exited = exitCode => ({ terminated: { exitCode } });
const backingOff = { waiting: { reason: "CrashLoopBackOff" } };
const finished = { work: exited(0), "istio-proxy": running };
const ofJob = { "batch.kubernetes.io/job-name": "job" };

const test = base.extend({
  /** Runs the module with `exec` in place of the real call, for which there is no kubelet. */
  async start({ cluster, namespace }, use) {
    const modules = [];
    await use(async exec => {
      const capabilities = [jobSidecars(exec)];
      const options = { cluster, namespace, only: [namespace], logLevel: "silent" };
      modules.push(await runModule({ manifest, capabilities, ...options }));
      return modules.at(-1);
    });
    for (const module of modules) await module.stop();
  },
  async pods({ api, namespace }, use) {
    const path = `/api/v1/namespaces/${namespace}/pods`;
    const container = name => ({ name, image: "app" });
    const statuses = states => Object.entries(states).map(([name, state]) => ({ ...container(name), state }));
    const report = (name, states, status = {}) =>
      api("PATCH", `${path}/${name}/status`, {
        status: { phase: "Running", containerStatuses: statuses(states), ...status },
      });
    await use({
      report,
      statuses,
      delete: name => api("DELETE", `${path}/${name}`),
      async create(name, states, { metadata, spec, status } = {}) {
        await api("POST", path, {
          metadata: { name, labels: ofJob, ...metadata },
          spec: { restartPolicy: "Never", containers: Object.keys(states).map(container), ...spec },
        });
        return report(name, states, status);
      },
    });
  },
});

const storedPods = async module =>
  Object.values(await module.stored({ name: "job-sidecars" }))
    .map(at => at.split("/")[1])
    .sort();

test("only a running proxy whose pod's own containers have ended for good is told to quit", async ({ start, pods }) => {
  const onFailure = { spec: { restartPolicy: "OnFailure" } };
  const told = [];
  const module = await start(async ({ pod }) => void told.push(pod));

  await pods.create("still-working", { ...finished, work: running });
  await pods.create("half-done", { ...finished, upload: running });
  await pods.create("will-restart", { ...finished, work: exited(1) }, onFailure);
  await pods.create("backing-off", { ...finished, work: backingOff }, onFailure);
  await pods.create("always-restarts", finished, { spec: { restartPolicy: "Always" } });
  await pods.create("unreported", finished, {
    status: { containerStatuses: pods.statuses({ "istio-proxy": running }) },
  });
  await pods.create("proxy-gone", { ...finished, "istio-proxy": exited(0) });
  await pods.create("proxy-only", { "istio-proxy": running });
  await pods.create("no-proxy", { work: exited(0) });
  await pods.create("not-of-a-job", finished, { metadata: { labels: {} } });
  await pods.create("evicted", finished, { status: { phase: "Failed" } });
  await pods.create(
    "native-sidecar",
    { work: exited(0) },
    {
      spec: { initContainers: [{ name: "istio-proxy", image: "app", restartPolicy: "Always" }] },
      status: { initContainerStatuses: pods.statuses({ "istio-proxy": running }) },
    },
  );
  await pods.create("deleted", { ...finished, work: running }, { metadata: { finalizers: ["example.com/hold"] } });
  await pods.delete("deleted");
  await pods.report("deleted", finished);

  await pods.create("succeeded", { ...finished, upload: exited(0) });
  await pods.create("failed-for-good", { ...finished, work: exited(1) });
  await pods.create("succeeded-at-last", finished, onFailure);
  const due = ["failed-for-good", "succeeded", "succeeded-at-last"];
  await expect.poll(() => storedPods(module)).toEqual(due);
  expect(told.toSorted()).toEqual(due);

  await pods.report("half-done", { ...finished, upload: exited(0) });
  await expect.poll(() => told.slice(3)).toEqual(["half-done"]);
});

test("a failed call is retried, and one that succeeded is not repeated, even by the next process", async ({
  start,
  pods,
  namespace,
}) => {
  const calls = [];
  const exec = async command => {
    if (calls.push(command) <= 2) throw new Error("the kubelet is away");
  };
  const first = await start(exec);
  await pods.create("job", finished);
  await expect.poll(() => storedPods(first)).toEqual(["job"]);
  const command = ["pilot-agent", "request", "POST", "quitquitquit"];
  expect(calls).toEqual(Array(3).fill({ namespace, pod: "job", container: "istio-proxy", command }));
  await expect
    .poll(async () => (await first.client.list(a.Event, { namespace })).items)
    .toMatchObject([{ reason: "ProxyToldToQuit", regarding: { name: "job" } }]);

  await pods.report("job", finished, { message: "another change" });
  await pods.create("marker", finished);
  await expect.poll(() => storedPods(first)).toEqual(["job", "marker"]);
  await first.stop();

  const second = await start(exec);
  await pods.create("next-marker", finished);
  await expect.poll(() => storedPods(second)).toEqual(["job", "marker", "next-marker"]);
  expect(calls.slice(3).map(({ pod }) => pod)).toEqual(["marker", "next-marker"]);
});

test("a pod is forgotten when it goes, even while no process runs, and a namesake starts afresh", async ({
  start,
  pods,
}) => {
  const told = [];
  const exec = async ({ pod }) => void told.push(pod);
  const first = await start(exec);
  for (const name of ["one", "two", "three"]) await pods.create(name, finished);
  await expect.poll(() => storedPods(first)).toEqual(["one", "three", "two"]);
  await pods.delete("one");
  await expect.poll(() => storedPods(first)).toEqual(["three", "two"]);
  await first.stop();

  await pods.delete("two");
  await pods.delete("three");
  const { metadata } = await pods.create("three", finished);
  const second = await start(exec);
  await expect.poll(async () => Object.keys(await second.stored({ name: "job-sidecars" }))).toEqual([metadata.uid]);
  expect(told.slice(3)).toEqual(["three"]);
});
