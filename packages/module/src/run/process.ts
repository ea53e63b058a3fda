import { constants } from "node:os";
import { inertVariables } from "@keelson/compat";
import { seal } from "../declare/capability.js";
import type { Settings } from "../config/settings.js";
import { variable } from "../config/variables.js";
import { adoptDefaultClient } from "../default-client.js";
import type { Definition } from "../plan/definition.js";
import { findingText } from "../plan/findings.js";
import { findingsAtStart } from "../plan/start.js";
import { Log } from "../log.js";
import { planIdentity, type Identity } from "./identity.js";
import { watchMemory } from "./memory.js";
import { readWebhooksFile } from "./registration.js";
import { rejectionListener } from "./rejections.js";
import { Runtime, type RuntimeOptions } from "./runtime.js";
import { withBaselineWasm } from "./wasm.js";

/** A module as the job of this process: it takes the default client, answers signals, outlives rejections, and exits. */
export class ModuleProcess {
  readonly runtime: Runtime;
  readonly #settings: Settings;
  readonly #identity: () => Promise<Identity>;
  readonly #loaded: Promise<void>;
  readonly #onRejection: (reason: unknown) => void;
  readonly #stopWatchingMemory: () => void;
  readonly #stopping = new AbortController();

  constructor(defined: Definition, settings: Settings & Pick<RuntimeOptions, "role">) {
    const { role, namespace } = settings;
    const findings = findingsAtStart(defined, namespace);
    const webhooks = role === "watcher" ? undefined : variable(process.env, "KEELSON_WEBHOOKS_FILE", readWebhooksFile);
    const { failurePolicy, exempt } = webhooks?.planned ?? {};
    const definition = { ...defined, failurePolicy, exempt };
    const surroundings = { client: adoptDefaultClient(definition.names.fieldManager), namespace, log: Log };
    const { signal } = this.#stopping;
    this.#settings = settings;
    this.#identity = planIdentity({
      ...surroundings,
      signal,
      definition,
      settings,
      env: process.env,
      webhooks,
      onShared: identity => this.runtime.kinds.publishWith(identity),
    });
    this.runtime = new Runtime(definition, { ...settings, ...surroundings });
    definition.capabilities.forEach(seal);

    Log.info({ module: definition.names.module, role, namespace }, "Starting");
    for (const finding of findings) Log.warn({ binding: finding.binding }, findingText(finding));
    const variables = inertVariables(process.env);
    if (variables.length > 0) Log.info({ variables }, "These have no effect: watches recover within seconds anyway");

    this.#stopWatchingMemory = watchMemory(Log, () => this.runtime.watchers);
    this.#onRejection = rejectionListener(Log, this.runtime.metrics.process().onRejection);
    process.on("SIGTERM", this.#onSignal).on("SIGINT", this.#onSignal).on("unhandledRejection", this.#onRejection);
    this.#loaded = withBaselineWasm(() => this.runtime.start()).catch(fail);
  }

  /** A process that cannot listen can do nothing useful, so a failure ends it. */
  listen(port = this.#settings.port): void {
    this.#listen(port).catch((error: unknown) => {
      if (!this.#stopping.signal.aborted) fail(error);
    });
  }

  async stop(lingerMs = 0): Promise<void> {
    this.#stopping.abort();
    await this.runtime.stop({ lingerMs });
    this.#stopWatchingMemory();
    process.off("SIGTERM", this.#onSignal).off("SIGINT", this.#onSignal).off("unhandledRejection", this.#onRejection);
  }

  async #listen(wanted: number): Promise<void> {
    const { host, keepAliveTimeoutMs, headersTimeoutMs, reviewMemoryBytes: memoryBytes } = this.#settings;
    const { serving, registered, ...identity } = await this.#identity();
    this.runtime.metrics.webhooks(registered);
    this.#stopping.signal.throwIfAborted();
    const server = this.runtime.server({ ...identity, keepAliveTimeoutMs, headersTimeoutMs, memoryBytes });
    const port = await server.listen(wanted, host);
    Log.info({ port }, "Listening");
    serving?.(server, this.#loaded);
  }

  readonly #onSignal = (signal: NodeJS.Signals): void => {
    const exit = (): never => process.exit(128 + constants.signals[signal]);
    // Someone at a terminal who presses Ctrl-C again does not want to wait.
    if (this.#stopping.signal.aborted && signal === "SIGINT") exit();
    Log.info({ signal }, "Stopping");
    this.stop(signal === "SIGTERM" ? this.#settings.shutdownDelayMs : 0).then(exit, fail);
  };
}

function fail(err: unknown): never {
  Log.fatal({ err }, `The module cannot run: ${err instanceof Error ? err.message : String(err)}`);
  process.exit(1);
}
