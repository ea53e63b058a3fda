import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { Access } from "@keelson/control-plane";
import { api, ensureNamespace, inParallel } from "./api.js";
import { startModule, type Contender, type ModuleOptions } from "./contenders.js";
import { benchDirectory, type Program } from "./program.js";

/** `bare` is the machine's limit: the same traffic with no framework. */
export type Side = Contender | "bare";

export function fixture(name: string): Promise<string> {
  return readFile(join(benchDirectory, "fixtures/modules", `${name}.js`), "utf8");
}

/** What scenarios play on: the cluster, the objects in it, and the processes of the current measurement. */
export class Stage {
  readonly #running: Pick<Program, "discard">[] = [];
  readonly #filled = new Set<string>();
  #ids = 0;

  /** @param profiles A directory for the CPU profiles of Keelson's processes. */
  constructor(
    readonly cluster: Access,
    readonly profiles?: string,
  ) {}

  /** A name that no earlier measurement has used, so that none finds another's store or Lease. */
  id(): string {
    return `run-${++this.#ids}`;
  }

  async start(side: Side, name: string, options: Omit<ModuleOptions, "files"> = {}): Promise<Program> {
    const { cluster, profiles } = this;
    const files = {
      "module.js": await fixture(name),
      "stopwatch.js": await fixture("stopwatch"),
      "rules.js": await fixture("rules"),
      "bare-api.js": await fixture("bare-api"),
    };
    const access = side === "bare" ? { SERVER: cluster.url, TOKEN: cluster.token, CA: cluster.tls.ca } : {};
    const id = this.id();
    const profiled = side === "keelson" && profiles;
    const profiling = profiled
      ? ["--cpu-prof", `--cpu-prof-dir=${profiles}`, `--cpu-prof-name=${name}-${id}.cpuprofile`]
      : [];
    return this.adopt(
      await startModule(side === "pepr" ? "pepr" : "keelson", cluster, {
        files,
        role: options.role,
        env: { ID: id, ...access, ...options.env },
        nodeArguments: [...profiling, ...(options.nodeArguments ?? [])],
      }),
    );
  }

  adopt<P extends Pick<Program, "discard">>(program: P): P {
    this.#running.push(program);
    return program;
  }

  /** Ends every process, and deletes its output, which a run of reviews makes large. */
  async clear(): Promise<void> {
    await Promise.all(this.#running.splice(0).map(program => program.discard()));
  }

  /** Fills a namespace, once, with ConfigMaps `map-0` and up, whose data is `configMapData(index, characters)`. */
  async fill(namespace: string, objects: { count: number; label: string; characters: number }): Promise<void> {
    await this.fillWith(namespace, "configmaps", objects.count, index => ({
      metadata: { name: `map-${index}`, labels: { bench: objects.label } },
      data: configMapData(index, objects.characters),
    }));
  }

  /** Fills a namespace with objects of a core resource. False if it has been filled before. */
  async fillWith(
    namespace: string,
    resource: string,
    count: number,
    make: (index: number) => object,
  ): Promise<boolean> {
    if (this.#filled.has(namespace)) return false;
    this.#filled.add(namespace);
    await ensureNamespace(this.cluster, namespace);
    await inParallel(count, index =>
      api(this.cluster, "POST", `/api/v1/namespaces/${namespace}/${resource}`, make(index)),
    );
    return true;
  }
}

export function configMapData(index: number, characters: number): Record<string, string> {
  return { index: String(index), text: `line ${index} `.padEnd(characters, "of text ") };
}
