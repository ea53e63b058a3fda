import { setDefaultClient, type Client } from "@keelson/client";

/** Of the modules that are running, the latest last. */
const clients: Client[] = [];

/** Returns the way to give `K8s()` back to an earlier module. With none, it keeps this client, which refuses once closed. */
export function useTestCluster(client: Client): () => void {
  clients.push(client);
  setDefaultClient(client);
  return () => {
    const wasLatest = clients.at(-1) === client;
    clients.splice(clients.indexOf(client), 1);
    if (wasLatest && clients.length > 0) setDefaultClient(clients.at(-1)!);
  };
}

/** Left alone, `K8s()` would use the tester's own kubeconfig. A test cluster that it already has stays. */
export function useNoCluster(): void {
  if (clients.length > 0) return;
  setDefaultClient(() => {
    throw new Error("K8s() has no cluster in an offline test; read through a View and seed it, or use runModule");
  });
}
