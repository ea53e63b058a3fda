import { a, ApiError } from "keelson";
import { waitUntil, type RunningModule } from "keelson/testing";
import { hello } from "./hello.js";

/** Each step resolves with what the API server answered, and rejects if that is not what the module should cause. */
export type Step = (module: RunningModule, namespace: string) => Promise<string>;

function pod(name: string, namespace: string, privileged: boolean): a.Pod {
  const containers = [{ name: "app", image: "nginx", securityContext: { privileged } }];
  return { metadata: { name, namespace }, spec: { containers } };
}

const mutated: Step = async ({ client }, namespace) => {
  const { metadata } = await client.create(a.Pod, pod("web", namespace, false));
  if (metadata?.labels?.hello !== "keelson") throw new Error("pod web came back without the label hello=keelson");
  return `pod web came back with the labels ${JSON.stringify(metadata.labels)}`;
};

const refused: Step = async ({ client }, namespace) => {
  try {
    await client.create(a.Pod, pod("root", namespace, true));
  } catch (error) {
    if (!(error instanceof ApiError && error.message.includes("must not be privileged"))) throw error;
    return `pod root: ${(error.data as { message: string }).message}`;
  }
  throw new Error("the privileged pod root was admitted");
};

const reconciled: Step = async ({ client, waitFor }, namespace) => {
  const metadata = { name: "visitor", namespace, labels: { greet: "yes" } };
  await client.create(a.ConfigMap, { metadata, data: { name: "cluster" } });
  const at = { name: "visitor-greeting", namespace };
  const { data } = await waitFor(a.ConfigMap, at, child => child.data?.text === "Hello, cluster!");
  return `ConfigMap visitor now owns ${at.name}, which says ${JSON.stringify(data?.text)}`;
};

const stored: Step = async (module, namespace) => {
  const value = await waitUntil(async () => (await module.stored(hello))["last-pod"], { what: "the stored value" });
  if (value !== `${namespace}/web`) throw new Error(`the store holds last-pod=${value}`);
  return `a watch saw the pod, and the cluster now holds last-pod=${value}`;
};

export const tour: Record<string, Step> = { mutated, refused, reconciled, stored };
