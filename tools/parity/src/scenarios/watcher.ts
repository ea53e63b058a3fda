import { until } from "../../../bench/src/api.js";
import { ready } from "../../../bench/src/contenders.js";
import type { Program } from "../../../bench/src/program.js";
import { type Observations, reported } from "../observations.js";
import { reports, type Stage } from "../stage.js";
import { registerWebhooks } from "../webhooks.js";

const inside = (namespace: string, plural: string): string => `/api/v1/namespaces/${namespace}/${plural}`;
const maps = inside("north", "configmaps");
const accounts = inside("north", "serviceaccounts");
const widgets = "/apis/example.com/v1/namespaces/north/widgets";
const matching = { name: "exact", labels: { tier: "web" }, annotations: { note: "yes" } };
const release = { metadata: { finalizers: null } };

export async function watcher(stage: Stage): Promise<Observations> {
  const { api } = stage;
  await stage.namespaces("north", "south", "nowhere");
  await api("POST", maps, { metadata: { ...matching, name: "existing" }, data: { step: "found" } });
  await api("POST", inside("north", "secrets"), { metadata: { name: "existing" }, data: { k: "aGk=" } });
  await api("POST", accounts, { metadata: { name: "found-live", labels: { clean: "yes" } } });
  const finalizers = ["pepr.dev/finalizer"];
  await api("POST", accounts, { metadata: { name: "found-terminating", labels: { clean: "yes" }, finalizers } });
  await api("DELETE", `${accounts}/found-terminating`);

  const module = await stage.start("watcher", { role: "dev" });
  await ready(stage.contender, module);
  await catchUp(stage, module, "start");
  await changeConfigMaps(stage);
  await changeWidget(stage, module);
  const finalized = await finalize(stage, module);
  await catchUp(stage, module, "end");
  const observed = Object.entries(reported(module.output())).filter(([name]) => !name.startsWith("marker "));
  return { ...Object.fromEntries(observed), ...finalized };
}

/** Takes an object that every binding matches through its whole life, until each has reported it. */
async function catchUp({ api }: Stage, module: Program, marker: string): Promise<void> {
  const { bindings } = (await reports(module, "bindings")) as { bindings: string[] };
  const round = async (): Promise<boolean> => {
    const seen = new Set(reported(module.output())[`marker ${marker}`] as string[] | undefined);
    if (seen.size === bindings.length) return true;
    await api("POST", maps, { metadata: { ...matching, finalizers: ["example.com/hold"] }, data: { marker } });
    await api("DELETE", `${maps}/exact`);
    await api("PATCH", `${maps}/exact`, release);
    return false;
  };
  await until("every binding to see the marker", round, 500);
}

async function changeConfigMaps({ api }: Stage): Promise<void> {
  const change = (step: string, metadata = {}): Promise<unknown> =>
    api("PATCH", `${maps}/extra`, { metadata, data: { step } });
  for (const namespace of ["south", "nowhere", "kube-system"]) {
    await api("POST", inside(namespace, "configmaps"), { metadata: matching, data: { step: "created" } });
    await api("DELETE", `${inside(namespace, "configmaps")}/exact`);
  }
  await api("POST", maps, { metadata: { name: "bare" }, data: { step: "created" } });
  await api("POST", maps, { metadata: { name: "extra", finalizers: ["example.com/hold"] }, data: { step: "created" } });
  await change("labelled", { labels: { tier: "web" } });
  await change("annotated", { annotations: { note: "yes" } });
  await change("relabelled", { labels: { tier: "db" }, annotations: { note: "no" } });
  await change("unlabelled", { labels: null, annotations: null });
  await change("labelled again", { labels: { tier: "web" } });
  await api("DELETE", `${maps}/extra`);
  await change("terminating");
  await api("PATCH", `${maps}/extra`, release);
}

async function changeWidget({ api }: Stage, module: Program): Promise<void> {
  await api("POST", widgets, {
    apiVersion: "example.com/v1",
    kind: "Widget",
    metadata: { name: "w", labels: { plain: "" } },
  });
  await reports(module, "Reconcile arguments");
  await reports(module, "Watch arguments");
  for (const size of [1, 2]) await api("PATCH", `${widgets}/w`, { spec: { size } });
  await api("PATCH", `${widgets}/w/status`, { status: { ready: true } });
  await until(
    "four calls",
    async () => (reported(module.output())["Reconcile arguments"] as unknown[]).length >= 4,
    100,
  );
}

async function finalize(stage: Stage, module: Program): Promise<Observations> {
  const { api } = stage;
  const answers = await registerWebhooks(stage, module, ["serviceaccounts"]);
  const create = async (name: string, clean: string, finalizers?: string[]): Promise<unknown> => {
    const created: unknown = await api("POST", accounts, { metadata: { name, labels: { clean }, finalizers } });
    await reports(module, `Reconcile before Finalize: ${name}`);
    return created;
  };
  const remove = async (name: string): Promise<void> => {
    await api("DELETE", `${accounts}/${name}`);
    await reports(module, `Finalize: ${name}`);
  };
  const finalizersOf = (name: string): Promise<string[] | "gone"> =>
    api("GET", `${accounts}/${name}`).then(
      ({ metadata }: { metadata: { finalizers?: string[] } }) => metadata.finalizers ?? [],
      (error: Error & { status?: number }) => (error.status === 404 ? "gone" : Promise.reject(error)),
    );
  const released = (name: string): Promise<void> =>
    until(`${name} to be released`, async () => !(await finalizersOf(name)).includes("pepr.dev/finalizer"), 100);

  const observations: Observations = {
    "with a finalizer": { result: await create("plain", "yes"), answers: answers.splice(0) },
  };
  await create("held", "hold");
  await create("throws", "throw");
  await create("unlabelled", "yes");
  await create("shared", "yes", ["example.com/other"]);
  await api("PATCH", `${accounts}/unlabelled`, { metadata: { labels: { clean: null } } });
  for (const name of ["throws", "held", "shared", "plain"]) await remove(name);
  await released("shared");
  await released("plain");
  for (const name of ["plain", "held", "throws", "shared", "unlabelled", "found-terminating", "found-live"]) {
    observations[`finalizers of ${name}`] = await finalizersOf(name);
  }
  await api("PATCH", `${accounts}/held`, { metadata: { labels: { clean: "yes" } } });
  await released("held");

  for (const watched of ["yes", "hold"]) {
    const name = `watched-${watched}`;
    await api("POST", accounts, { metadata: { name, labels: { watched } } });
    await reports(module, `Watch before Finalize: ${name}`);
    observations[`finalizers of ${name}`] = await finalizersOf(name);
    await remove(name);
  }
  await released("watched-yes");
  // Only an object that is still there can be patched.
  await api("PATCH", `${accounts}/watched-hold`, { metadata: { labels: { watched: "yes" } } });
  await released("watched-hold");
  // How often a failure is retried by now is a matter of timing.
  return { ...observations, "Finalize: throws": "called" };
}
