import { setDefaultClient, type Client } from "@keelson/client";

let hasTestCluster = false;

export function useTestCluster(client: Client): void {
  hasTestCluster = true;
  setDefaultClient(client);
}

/** Left alone, `K8s()` would use the tester's own kubeconfig. A test cluster that it already has stays. */
export function useNoCluster(): void {
  if (hasTestCluster) return;
  setDefaultClient(() => {
    throw new Error("K8s() has no cluster in an offline test; read through a View and seed it, or use runModule");
  });
}
