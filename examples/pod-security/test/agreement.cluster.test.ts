import { uniqueName } from "../../../tools/test-support/src/index.js";
import { baseline } from "../src/baseline.js";
import { restricted } from "../src/restricted.js";
import { generatedPods } from "./generated-pods.js";
import { test } from "./support.js";

/** A namespace that only the API server's own PodSecurity admission guards. */
async function guardedByTheServer(api, level: string) {
  const name = uniqueName(level);
  const labels = { "pod-security.kubernetes.io/enforce": level, "pod-security.kubernetes.io/enforce-version": "v1.34" };
  await api("POST", "/api/v1/namespaces", { metadata: { name, labels } });
  return name;
}

async function attempt(api, namespace: string, pod) {
  try {
    const body = { ...pod, metadata: { ...pod.metadata, namespace } };
    return { verdict: "allowed", admitted: await api("POST", `/api/v1/namespaces/${namespace}/pods?dryRun=All`, body) };
  } catch (error) {
    const { message } = error;
    if (/violates PodSecurity|denied the request: \[/.test(message)) return { verdict: "denied", message };
    if (message.includes("is invalid")) return { verdict: "invalid", message };
    throw error;
  }
}

async function inBatches(items, run) {
  const results = [];
  for (let at = 0; at < items.length; at += 16) results.push(...(await Promise.all(items.slice(at, at + 16).map(run))));
  return results;
}

test.for([
  ["baseline", baseline, 1],
  ["restricted", [...baseline, ...restricted], 2],
])(
  "at level %s, verdicts agree with the API server's own",
  async ([level, policies, seed], { api, namespace, enforce, expect }) => {
    const reference = await guardedByTheServer(api, level);
    await enforce({ level, defaults: false });
    const results = await inBatches(generatedPods(seed, 80), async pod => ({
      pod,
      ours: await attempt(api, namespace, pod),
      theirs: await attempt(api, reference, pod),
    }));

    expect(results.filter(({ ours, theirs }) => ours.verdict !== theirs.verdict)).toEqual([]);
    const count = verdict => results.filter(({ theirs }) => theirs.verdict === verdict).length;
    expect(Math.min(count("allowed"), count("denied"))).toBeGreaterThan(60);
    expect(count("invalid")).toBeLessThan(15);
    const denials = results.map(({ ours }) => ours.message).join();
    expect(policies.map(({ name }) => name).filter(name => !denials.includes(`[${name}]`))).toEqual([]);
  },
);

test("a pod that the defaults let in meets the server's restricted level, and none is made invalid", async ({
  api,
  namespace,
  enforce,
  expect,
}) => {
  const reference = await guardedByTheServer(api, "restricted");
  await enforce();
  const pods = generatedPods(3, 0).filter((_, index) => index % 2 === 0);
  const results = await inBatches(pods, async pod => {
    delete pod.spec.securityContext?.seccompProfile;
    delete pod.spec.securityContext?.runAsNonRoot;
    pod.spec.containers.push({ name: "bare", image: "bare" });
    const ours = await attempt(api, namespace, pod);
    return { ours, theirs: await attempt(api, reference, ours.admitted ?? pod) };
  });
  expect(results.filter(({ ours, theirs }) => ours.verdict !== theirs.verdict)).toEqual([]);
  expect(results.filter(({ ours }) => ours.admitted).length).toBeGreaterThan(25);
});
