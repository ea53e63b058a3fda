import { apiPath, ready } from "../../../bench/src/contenders.js";
import type { Program } from "../../../bench/src/program.js";
import { type Observations, reported } from "../observations.js";
import type { Stage } from "../stage.js";
import { registerWebhooks } from "../webhooks.js";

type Write = [name: string, method: string, path: string, body?: object];

const resources =
  "configmaps namespaces clusterroles widgets gizmos serviceaccounts secrets pods pods/ephemeralcontainers";
const inside = (namespace: string, plural: string): string => `/api/v1/namespaces/${namespace}/${plural}`;
const maps = inside("red", "configmaps");
const pods = inside("red", "pods");
const secrets = inside("red", "secrets");
const custom = "/apis/example.com/v1/namespaces/red";

const full = { name: "exact", labels: { tier: "web", flag: "x" }, annotations: { note: "yes" } };
const pod = {
  metadata: { name: "web", labels: { drop: "1" }, annotations: { drop: "1" } },
  spec: { containers: [{ name: "web", image: "web" }], initContainers: [{ name: "init", image: "init" }] },
};
const data = { text: "aGk=", lines: "YQpiCg==", binary: "/wA=", accented: "w6k=", drop: "eA==", empty: "" };
const account = (name: string, ...labels: string[]): Write => [
  name,
  "POST",
  `${inside("red", "serviceaccounts")}?dryRun=All`,
  { metadata: { name, labels: Object.fromEntries(labels.map(label => [label, ""])) } },
];

const writes: Write[] = [
  ...["red", "blue", "ignored"].map((name): Write => [
    `Namespace ${name}`,
    "POST",
    "/api/v1/namespaces",
    { metadata: { name } },
  ]),
  ["Namespace updated", "PATCH", "/api/v1/namespaces/red", { metadata: { labels: { x: "1" } } }],
  ["ClusterRole", "POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles", { metadata: { name: "role" } }],
  ["every filter holds", "POST", maps, { metadata: { ...full, finalizers: ["example.com/hold"] } }],
  ["bare", "POST", inside("blue", "configmaps"), { metadata: { name: "bare" } }],
  [
    "other values",
    "POST",
    maps,
    { metadata: { name: "inexact", labels: { tier: "db" }, annotations: { note: "no" } } },
  ],
  ["empty values", "POST", maps, { metadata: { name: "empty", labels: { tier: "" }, annotations: { note: "" } } }],
  ["ignored namespace", "POST", inside("ignored", "configmaps"), { metadata: full }],
  ["updated", "PATCH", `${maps}/exact`, { data: { k: "1" } }],
  ["label lost", "PATCH", `${maps}/inexact`, { metadata: { labels: null } }],
  ["deleted", "DELETE", `${maps}/exact`],
  ["deleted again", "DELETE", `${maps}/exact`],
  ["terminating", "PATCH", `${maps}/exact`, { data: { k: "2" } }],
  [
    "custom kind",
    "POST",
    `${custom}/widgets`,
    { apiVersion: "example.com/v1", kind: "Widget", metadata: { name: "w" } },
  ],
  ["Pod dry run", "POST", `${pods}?dryRun=All`, pod],
  ["Pod", "POST", pods, pod],
  [
    "ephemeral container",
    "PATCH",
    `${pods}/web/ephemeralcontainers`,
    { spec: { ephemeralContainers: [{ name: "e", image: "e" }] } },
  ],
  ["Pod deleted", "DELETE", `${pods}/web?dryRun=All`],
  ["Secret", "POST", secrets, { metadata: { name: "full" }, data }],
  ["Secret updated", "PATCH", `${secrets}/full`, { data: { more: "MQ==" } }],
  ["Secret without data", "POST", secrets, { metadata: { name: "bare" } }],
  account("no-match"),
  account("hook-throws"),
  account("two-denials", "warn", "deny", "deny-coded"),
  ...["warn", "deny", "literal", "validate-throws", "mutate-throws"].map(name => account(name, name)),
];

/** The two part ways on these at the first step, so only the outcome is compared. */
const divergent: Write[] = [
  [
    "kind of another group",
    "POST",
    `${custom}/gizmos`,
    { apiVersion: "example.com/v1", kind: "Gizmo", metadata: { name: "g" } },
  ],
  ["text over a binary value", "POST", secrets, { metadata: { name: "over", labels: { overwrite: "" } }, data }],
  account("loud"),
  account("deny-bare", "deny-bare"),
  account("silent", "silent"),
];

/** Sends writes through the API server, under each `onError`. */
export async function admission(stage: Stage): Promise<Observations> {
  const observations: Observations = {};
  for (const onError of ["reject", "audit", "ignore"]) {
    const module = await stage.start("admission", { env: { ON_ERROR: onError } });
    await ready(stage.contender, module);
    const answers = await registerWebhooks(stage, module, resources.split(" "));
    const list = onError === "reject" ? writes : [account(`mutate-throws-${onError}`, "mutate-throws")];
    for (const [name, ...write] of list) {
      // A write that starts from a stale cache is reviewed twice. A list makes the server's cache catch up.
      await Promise.all([maps, pods, secrets].map(path => stage.api("GET", path)));
      const from = module.output().length;
      const result: unknown = await stage.api(...write).catch((error: Error & { data: unknown }) => {
        // A write that is wrong in itself would fail alike on both, and compare nothing.
        if (!error.message.includes("parity.example.com")) throw error;
        return error.data;
      });
      observations[name] = { result, answers: answers.splice(0), ...reported(module.output().slice(from)) };
    }
    for (const [name, ...write] of onError === "reject" ? divergent : []) {
      observations[name] = await stage.api(...write).then(
        () => "allowed",
        ({ data }: { data: { message: string } }) => data.message.replace(/^admission webhook "\S+" /, ""),
      );
    }
    if (onError === "ignore") observations.server = await server(module);
    await stage.clear();
  }
  return observations;
}

async function server(module: Program): Promise<Observations> {
  const counters = async (): Promise<unknown> =>
    (await module.fetch("/metrics")).text.match(/^pepr_(alerts|errors) .*/gm);
  const request = { uid: "1", kind: { group: "", version: "v1", kind: "Node" }, operation: "CREATE", object: {} };
  const unmatched = await module.fetch(`/validate/${apiPath}`, {
    apiVersion: "admission.k8s.io/v1",
    kind: "AdmissionReview",
    request,
  });
  return {
    "message when nothing matches":
      (JSON.parse(unmatched.text) as { response: { status: { message: string } } }).response.status.message !== "",
    healthz: await module.fetch("/healthz"),
    "wrong path": (await module.fetch("/mutate/wrong", {})).status,
    "unknown route": (await module.fetch("/nothing")).status,
    counters: await counters(),
    "not a review": (await module.fetch(`/validate/${apiPath}`, {})).status,
    "exit code": await module.stop("SIGTERM"),
  };
}
