import { Client } from "@keelson/client";
import type { Access } from "@keelson/control-plane";
import type { Description } from "@keelson/module";
import { openStore, type OpenStore } from "@keelson/store";
import { registerWebhooks } from "keelson/testing";
import { send, type Answer } from "./http.js";
import { anchor, apiPath, encodeCounts, group, moduleId, namespaces, notice } from "./names.js";
import { until } from "./wait.js";

export const paths = {
  notes: `/api/v1/namespaces/${namespaces.notes}/configmaps`,
  grants: `/api/v1/namespaces/${namespaces.grants}/configmaps`,
  secrets: `/api/v1/namespaces/${namespaces.secrets}/secrets`,
  children: `/api/v1/namespaces/${namespaces.sites}/configmaps`,
  sites: `/apis/${group}/v1/namespaces/${namespaces.sites}/sites`,
  tickets: `/apis/${group}/v1/namespaces/${namespaces.rules}/tickets`,
};

export interface Stored {
  metadata: { name: string; uid: string; resourceVersion: string; deletionTimestamp?: string };
  data?: Record<string, string>;
  spec?: { text: string; added?: string };
  status?: { text?: string };
}

const patienceMs = 300_000;

/** The campaign's own way to the API server, which no link fault touches. Each write can be repeated safely. */
export class Cluster {
  constructor(
    readonly access: Access,
    private readonly signal: AbortSignal,
  ) {}

  /** Repeats a request through restarts, until it succeeds or gets the status `also`. */
  async insist(method: string, path: string, body?: object, also?: number): Promise<Answer> {
    let answer: Answer = { status: 0, text: "" };
    const answered = async (): Promise<boolean> => {
      answer = await send(this.access, method, path, body);
      return (answer.status >= 200 && answer.status < 300) || answer.status === also;
    };
    if (await until(answered, { limitMs: patienceMs, everyMs: 200, signal: this.signal })) return answer;
    throw new Error(`${method} ${path} still fails after ${patienceMs / 1000} s: ${answer.status} ${answer.text}`);
  }

  async create(path: string, object: { metadata: { name: string }; [field: string]: unknown }): Promise<Stored> {
    const created = await this.insist("POST", path, object, 409);
    const { text } = created.status === 409 ? await this.insist("GET", `${path}/${object.metadata.name}`) : created;
    return JSON.parse(text) as Stored;
  }

  async list(path: string): Promise<Stored[]> {
    return (JSON.parse((await this.insist("GET", path)).text) as { items: Stored[] }).items;
  }

  /** Creates what the module needs. It installs the CRD of sites itself. */
  async prepare(): Promise<void> {
    for (const name of Object.values(namespaces)) await this.create("/api/v1/namespaces", { metadata: { name } });
    const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
    const versions = [{ name: "v1", served: true, storage: true, schema }];
    await this.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", {
      metadata: { name: `tickets.${group}` },
      spec: { group, scope: "Namespaced", names: { kind: "Ticket", plural: "tickets" }, versions },
    });
    for (const name of [anchor, notice]) await this.create(paths.grants, { metadata: { name } });
    await this.withStore(store => store.setItemAndWait(anchor, encodeCounts({})));
  }

  /** Registers the webhooks of the module's own plan, which then call `url`. */
  async register(description: Description, url: string): Promise<void> {
    const client = new Client({ kubeconfig: this.access.kubeconfig });
    const registration = { name: moduleId, namespace: namespaces.home, url, path: apiPath, ca: this.access.tls.ca };
    await registerWebhooks(client, description, registration).finally(() => client.close());
  }

  /** Loads the module's store afresh, as a new replica would. */
  async withStore<T>(use: (store: OpenStore) => T | Promise<T>): Promise<T> {
    const client = new Client({ kubeconfig: this.access.kubeconfig });
    const signal = AbortSignal.any([this.signal, AbortSignal.timeout(patienceMs)]);
    try {
      const place = { namespace: namespaces.home, name: `keelson-${moduleId}-store`, store: moduleId };
      const store = await openStore({ client, signal, ...place });
      return await Promise.resolve(use(store)).finally(() => store.close({ signal }));
    } finally {
      await client.close();
    }
  }
}
