import { Client, kind, silentLogger, type KubernetesObject } from "@keelson/client";
import { Controller, type ControllerOptions, type Handled } from "@keelson/controller";
import type { Link } from "@keelson/control-plane";
import { ManualClock, test as base, type Api, until } from "../../../tools/test-support/src/index.js";

export type ConfigMap = kind.ConfigMap;

export { until };
export { relist } from "../../../tools/test-support/src/watches.js";

/** A promise that the test resolves, for a handler to wait on. */
export function gate() {
  let open!: () => void;
  const opened = new Promise<void>(resolve => (open = resolve));
  return Object.assign(opened, { open });
}

export const unlessGone = request => request.catch(error => (error.status === 404 ? undefined : Promise.reject(error)));

/** Such as "MODIFIED a 2". */
export function line(object: ConfigMap, phase: string) {
  return [phase, object.metadata?.name, object.data?.v].filter(Boolean).join(" ");
}

export function memoryCheckpoints(saved = new Map<string, string>()) {
  return {
    saved,
    keys: () => [...saved.keys()],
    getItem: (key: string) => saved.get(key) ?? null,
    setItemAndWait: async (key: string, value: string): Promise<unknown> => saved.set(key, value),
    removeItemAndWait: async (key: string) => saved.delete(key),
    fresh: async () => {},
  };
}

function collection(api: Api, path: string) {
  return {
    path,
    get: (name: string) => unlessGone(api("GET", `${path}/${name}`)),
    patch: (name: string, patch: object) => api("PATCH", `${path}/${name}`, patch),
    remove: (name: string) => api("DELETE", `${path}/${name}`),
  };
}

/** Controllers on one namespace, through the link. Their clock is manual, so no retry comes until the test allows it. */
function createRig(api: Api, namespace: string, link: Link, client: Client) {
  const clock = new ManualClock();
  const controllers: Controller[] = [];
  const handled: Handled[] = [];
  const logs: string[] = [];
  // On a busy machine the watchers have things to say, too.
  const log = (fields: { err?: unknown }, message: string) =>
    void ("watch" in fields || logs.push(`${message}: ${fields.err}`));
  const maps = collection(api, `/api/v1/namespaces/${namespace}/configmaps`);
  const budgets = collection(api, `/apis/policy/v1/namespaces/${namespace}/poddisruptionbudgets`);
  const scope = { namespaces: [namespace] };

  /** Resolves once the caches hold every write so far. Routes may yet hear of objects that came and went at the end. */
  const caughtUp = async (controller: Controller) => {
    await controller.synced();
    for (const watcher of controller.watchers) await watcher.fresh({ timeoutMs: 60_000 });
  };
  return {
    api,
    namespace,
    link,
    client,
    clock,
    controllers,
    handled,
    logs,
    scope,
    ...maps,
    create: (name: string, metadata: KubernetesObject["metadata"] = {}) =>
      api("POST", maps.path, { metadata: { name, ...metadata }, data: { v: "1" } }),
    set: (name: string, v: number) => maps.patch(name, { data: { v: String(v) } }),
    label: (name: string, labels: object) => maps.patch(name, { metadata: { labels } }),
    /** A built-in kind with a status subresource, which nothing else here writes to. */
    budgets: {
      ...budgets,
      create: (name: string) => api("POST", budgets.path, { metadata: { name }, spec: { minAvailable: 1 } }),
    },
    route: (name: string) => ({ id: name, name, kind: kind.ConfigMap, scope }),
    budgetRoute: (name: string) => ({ id: name, name, kind: kind.PodDisruptionBudget, scope }),
    controller(options: Partial<ControllerOptions> = {}) {
      const logger = { ...silentLogger, warn: log, error: log };
      const controller = new Controller({ client, clock, logger, ...options });
      controller.on("handled", report => handled.push(report));
      controllers.push(controller);
      return controller;
    },
    async start(controller: Controller, options?: { standby?: boolean }) {
      controller.start(options);
      await controller.synced();
    },
    outcomes: () => handled.map(({ name, outcome }) => `${name} ${outcome}`),
    caughtUp,
    /** Resolves once every write so far has been seen, and only this much work is left. */
    async quiet(controller: Controller, { depth = 0, running = 0 } = {}) {
      const settled = () => controller.stats.depth === depth && controller.stats.running === running;
      // Adding or removing a finalizer need not involve a handler.
      const activity = () => handled.length + link.requests.filter(({ method }) => method !== "GET").length;
      for (let before = -1; before !== activity() || !settled(); await caughtUp(controller)) {
        await until(settled);
        before = activity();
      }
    },
  };
}

export type Rig = ReturnType<typeof createRig>;

export const test = base.extend<{ rig: Rig }>({
  async rig({ api, namespace, link }, use) {
    const client = new Client({ kubeconfig: link.kubeconfig });
    const rig = createRig(api, namespace, link, client);
    await use(rig);
    await Promise.all(rig.controllers.map(controller => controller.stop({ signal: AbortSignal.abort() })));
    await client.close();
  },
});
