import { once } from "node:events";
import { readFile } from "node:fs/promises";
import type { RequestListener } from "node:http";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import type { Access } from "@keelson/control-plane";
import { until } from "../../bench/src/api.js";
import { type Contender, type ModuleOptions, startModule } from "../../bench/src/contenders.js";
import type { Program } from "../../bench/src/program.js";
import { type Api, apiFor } from "../../test-support/src/api.js";
import { type Observations, reported } from "./observations.js";

export type Scenario = (stage: Stage) => Promise<Observations>;

/** Where a scenario plays: one framework, and a control plane that the other never sees. */
export class Stage {
  readonly api: Api;
  readonly #cleanUps: (() => unknown)[] = [];

  constructor(
    readonly contender: Contender,
    readonly cluster: Access,
  ) {
    this.api = apiFor(cluster);
  }

  /** Runs a file of modules/ until the stage is cleared. */
  async start(name: string, options: Omit<ModuleOptions, "files"> = {}): Promise<Program> {
    const read = (file: string): Promise<string> => readFile(new URL(`../modules/${file}.js`, import.meta.url), "utf8");
    const files = { "module.js": await read(name), "probe.js": await read("probe") };
    const program = await startModule(this.contender, this.cluster, { ...options, files });
    this.defer(() => program.stop("SIGKILL"));
    return program;
  }

  /** Serves HTTPS on a loopback port, which it gives. */
  async serve(listener: RequestListener): Promise<number> {
    const server = createServer({ cert: this.cluster.tls.cert, key: this.cluster.tls.key }, listener);
    await once(server.listen(0, "127.0.0.1"), "listening");
    this.defer(() => server.close().closeAllConnections());
    return (server.address() as AddressInfo).port;
  }

  async namespaces(...names: string[]): Promise<void> {
    for (const name of names) await this.api("POST", "/api/v1/namespaces", { metadata: { name } });
  }

  /** Defines a namespaced kind in example.com/v1, with any fields and a status. */
  async defineKind(kind: string): Promise<void> {
    const plural = `${kind.toLowerCase()}s`;
    const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
    const versions = [{ name: "v1", served: true, storage: true, schema, subresources: { status: {} } }];
    await this.api("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", {
      metadata: { name: `${plural}.example.com` },
      spec: { group: "example.com", scope: "Namespaced", names: { kind, plural }, versions },
    });
    await until(`${plural} to be served`, () => this.exists(`/apis/example.com/v1/${plural}?resourceVersion=0`), 100);
  }

  exists(path: string): Promise<boolean> {
    return this.api("GET", path).then(Boolean, () => false);
  }

  defer(cleanUp: () => unknown): void {
    this.#cleanUps.push(cleanUp);
  }

  async clear(): Promise<void> {
    for (const cleanUp of this.#cleanUps.splice(0).reverse()) await cleanUp();
  }
}

/** Waits until the module has reported `name`, and gives all that it has reported. */
export async function reports(program: Program, name: string): Promise<Observations> {
  let ended = false;
  void program.exited.then(() => (ended = true));
  const found = (): boolean => name in reported(program.output());
  await until(`the module to report "${name}"`, async () => ended || found(), 100);
  if (!found()) throw new Error(`The module ended without reporting "${name}":\n${program.output().slice(-2000)}`);
  return reported(program.output());
}
