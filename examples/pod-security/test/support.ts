import { runModule } from "keelson/testing";
import { test as base, uniqueName } from "../../../tools/test-support/src/index.js";
import manifest from "../package.json" with { type: "json" };
import { podSecurity } from "../src/pod-security.js";

export const exemptionsIn = (namespace: string) => `/apis/policy.keelson.dev/v1/namespaces/${namespace}/exemptions`;

export function exemption(name: string, policies: string[], match: { namespace: string; name: string }, metadata = {}) {
  return {
    apiVersion: "policy.keelson.dev/v1",
    kind: "Exemption",
    metadata: { name, ...metadata },
    spec: { policies, match },
  };
}

export function pod(metadata: object, spec = {}, securityContext?: object) {
  return {
    apiVersion: "v1",
    kind: "Pod",
    metadata,
    spec: { containers: [{ name: "app", image: "app", securityContext }], ...spec },
  };
}

export const test = base.extend({
  /** Runs the module over the test's namespace, and gives the path of its exemptions. */
  async enforce({ cluster, api, namespace }, use) {
    const running = [];
    await use(async ({ kubeconfig, ...options } = {}) => {
      const trustedNamespace = uniqueName("trusted");
      await api("POST", "/api/v1/namespaces", { metadata: { name: trustedNamespace } });
      const capabilities = [podSecurity({ level: "restricted", defaults: true, trustedNamespace, ...options })];
      running.push(
        await runModule({
          manifest,
          capabilities,
          cluster,
          kubeconfig,
          only: [namespace, trustedNamespace],
          logLevel: "silent",
        }),
      );
      return exemptionsIn(trustedNamespace);
    });
    for (const module of running) await module.stop();
  },
});
