import { hash, randomBytes } from "node:crypto";
import { isIPv6 } from "node:net";
import { join } from "node:path";
import { planOf } from "@keelson/module";
import { registerKinds, registerWebhooks, unregisterWebhooks } from "@keelson/testing";
import { readIncluded } from "../build/image.js";
import { reportFindings } from "../findings.js";
import { retireStranded } from "../crd/alter.js";
import { warnOfBreaks } from "../crd/changes.js";
import { count, messageOf, paint, print, progress, reportError, UserError, warn } from "../output.js";
import { bundle, readProject, type Bundle, type Project } from "../project/index.js";
import { grantGenerated, type Permissions } from "./permissions.js";
import { Sources } from "./sources.js";
import { devNameOf, type Target } from "./target.js";
import { startVersion, type Version } from "./version.js";

/**
 * Keeps the newest version that works in charge of a target. A new one takes over the webhooks only once it is ready,
 * and the old one stops only once the API server has turned to the new.
 */
export class Session {
  readonly #project: Project;
  readonly #target: Target;
  readonly #namespace: string;
  readonly #permissions: Permissions | undefined;
  readonly #name: string;
  readonly #path = randomBytes(24).toString("hex");
  readonly #sources: Sources;
  #current: (Version & { source: string }) | undefined;
  #attempt = new AbortController();
  /** Loads, crashes and the end take turns. */
  #turn = Promise.resolve();

  constructor(project: Project, target: Target, namespace: string, permissions?: Permissions) {
    this.#project = project;
    this.#permissions = permissions;
    this.#target = target;
    this.#namespace = namespace;
    this.#name = devNameOf(project.names);
    this.#sources = new Sources(project.directory, () => this.reload());
  }

  /** Gives up a load that is under way. */
  reload(): void {
    this.#attempt.abort();
    const { signal } = (this.#attempt = new AbortController());
    this.#inTurn(async () => {
      try {
        if (!signal.aborted) await this.#load(signal);
      } catch (error) {
        if (signal.aborted) return;
        reportError(error);
        progress(this.#current ? "The last good version is still running" : "Waiting for an edit");
      }
    });
  }

  async close(): Promise<void> {
    this.#attempt.abort();
    this.#sources.close();
    await this.#turn;
    // The load that was under way may have watched anew.
    this.#attempt.abort();
    this.#sources.close();
    const last = this.#current;
    this.#current = undefined;
    try {
      await this.#serve(undefined);
    } catch (error) {
      const command = `kubectl delete --ignore-not-found mutatingwebhookconfiguration,validatingwebhookconfiguration ${this.#name}`;
      throw new UserError(`Could not remove the webhooks (${messageOf(error)}); run ${command}`);
    } finally {
      await last?.stop();
    }
  }

  #inTurn(step: () => Promise<void>): void {
    this.#turn = this.#turn.then(step).catch(reportError);
  }

  async #load(signal: AbortSignal): Promise<void> {
    progress(this.#current ? "Rebuilding" : "Building the module");
    this.#sources.follow();
    const project = readProject(this.#project);
    const built = await bundle(project, { minify: false });
    const included = includedIn(project);
    this.#sources.follow([...(built.inputs ?? []), ...Object.keys(included)]);
    const source = JSON.stringify([project.config, included]) + built.code;
    if (source === this.#current?.source) return progress("The running version is up to date");

    const started = await this.#start(project, built, signal).catch(error => this.#fallBack(error));
    const next = { ...started, source };
    const { bindings } = next.description;
    try {
      // Its own log shows the warnings, and it has started with the block's variables already.
      const running = { ...next.description, config: { ...next.description.config, env: {} } };
      const { findings } = planOf(running, { namespace: this.#namespace });
      reportFindings(findings.filter(({ severity }) => severity === "error"));
      await this.#serve(next);
    } catch (error) {
      await this.#serve(this.#current)
        .then(() => this.#fallBack(error))
        .finally(next.stop);
    }

    const previous = this.#current;
    this.#current = next;
    if (previous) warnOfBreaks(previous.description.crds, next.description.crds);
    void next.ended.then(reason => this.#inTurn(() => this.#lost(next, reason)));
    await previous?.stop();
    print(
      `${paint("green", previous ? "Reloaded" : "Running")} ${project.names.module} with ${count(bindings.length, "binding")}`,
    );
  }

  async #start(project: Project, built: Bundle, signal: AbortSignal): Promise<Version> {
    const onListening = this.#convertWith.bind(this);
    const options = { target: this.#target, namespace: this.#namespace, path: this.#path, signal, onListening };
    const permissions = this.#permissions ?? (project.config.strict ? "generated" : "own");
    if (permissions === "own") return startVersion(project, built, options);
    const { kubeconfig, revoke } = await grantGenerated(project, built, this.#target, this.#namespace);
    try {
      const version = await startVersion(project, built, { ...options, target: { ...this.#target, kubeconfig } });
      const ended = version.ended.finally(revoke);
      return { ...version, ended, stop: async () => void (await Promise.all([version.stop(), ended])) };
    } catch (error) {
      await revoke();
      throw error;
    }
  }

  /** Webhooks that fail closed would block writes until the next edit. */
  async #lost(version: Version, reason: string): Promise<void> {
    if (this.#current !== version) return;
    this.#current = undefined;
    reportError(reason);
    await this.#serve(undefined);
    progress("Its webhooks are removed. Waiting for an edit");
  }

  /** Makes a version the converter of its kinds. A deployment stays the converter of its own. */
  async #convertWith(version: Pick<Version, "description" | "port">, signal: AbortSignal): Promise<void> {
    const { client, tls, is } = this.#target;
    if (is === "deployed") return;
    const isEmbedded = is === "embedded";
    if (isEmbedded && this.#current) await retireStranded(client, version.description);
    const registration = { url: this.#urlOf(version), ca: tls.ca, installExternal: isEmbedded, signal };
    await registerKinds(client, version.description, registration);
  }

  /** Gives conversion back to the last good version, after another has failed to take over. */
  async #fallBack(error: unknown): Promise<never> {
    if (this.#current) await this.#convertWith(this.#current, AbortSignal.timeout(10_000)).catch(() => undefined);
    throw error;
  }

  #urlOf({ port }: Pick<Version, "port">): string {
    const { host } = this.#target;
    return `https://${isIPv6(host) ? `[${host}]` : host}:${port}`;
  }

  #serve(version: Version | undefined): Promise<void> {
    const { client, tls } = this.#target;
    if (!version) return unregisterWebhooks(client, this.#name);
    const url = this.#urlOf(version);
    // The longest that Kubernetes allows, for the sake of breakpoints.
    const config = { ...version.description.config, webhookTimeoutSeconds: 30 };
    const registration = { name: this.#name, namespace: this.#namespace, url, path: this.#path, ca: tls.ca };
    return registerWebhooks(client, { ...version.description, config }, registration);
  }
}

/** The digest of each included file, by its path. Only a build needs them all to be there. */
function includedIn(project: Project): Record<string, string> {
  try {
    const files = Object.entries(readIncluded(project));
    return Object.fromEntries(files.map(([path, content]) => [join(project.directory, path), hash("sha256", content)]));
  } catch (error) {
    warn(messageOf(error));
    return {};
  }
}
