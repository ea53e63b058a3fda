// Each case sends the same requests to a real API server and to offline().admit, and compares the rules that ran.
import { a, GenericKind } from "@keelson/client";
import { Capability } from "@keelson/module";
import { Workloads } from "@keelson/policy";
import { offline, runModule } from "@keelson/testing";
import { test, uniqueName } from "../../../tools/test-support/src/index.js";

const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
const subresources = {
  status: {},
  scale: { specReplicasPath: ".spec.replicas", statusReplicasPath: ".status.replicas" },
};
const crdOf = (group, kind, plural, name) => ({
  metadata: { name: `${plural}.${group}` },
  spec: {
    group,
    scope: "Namespaced",
    names: { kind, plural },
    versions: [{ name, served: true, storage: true, schema, subresources }],
  },
});
const pepr = (kind, plural, group = "") => [GenericKind, { group, version: "v1", kind, plural }];

/** What a client may send along with a status. */
const extrasOf = ({ metadata: { labels, annotations, finalizers, ownerReferences }, spec }) =>
  JSON.stringify([labels, annotations?.new, finalizers, ownerReferences?.length, spec.replicas, spec.hostname]);

const cases = {
  "plain rules": ({ both, When, thing }) => {
    for (const kind of [[a.Pod], [a.Deployment], [a.Service], thing]) {
      both(`${kind[1]?.kind ?? kind[0].name}`, () => When(...kind).IsCreatedOrUpdated());
    }
  },
  Workloads: ({ both, When }) => both("w", () => When(Workloads).IsCreatedOrUpdated()),
  "SubResource rules": ({ both, validate, When, thing }) => {
    both("pod", () => When(a.Pod).IsUpdated());
    both("thing", () => When(...thing).IsUpdated());
    both("pod-status", () => When(a.Pod).IsUpdated().SubResource("status"));
    both("deployment-status", () => When(a.Deployment).IsUpdated().SubResource("status"));
    both("thing-status", () =>
      When(...thing)
        .IsUpdated()
        .SubResource("status"),
    );
    both("scale", () => When(a.Deployment).IsUpdated().SubResource("scale"));
    both("thing-scale", () =>
      When(...thing)
        .IsUpdated()
        .SubResource("scale"),
    );
    both("evict", () => When(a.Pod).IsCreated().SubResource("eviction"));
    validate("connect", When(a.Pod).IsConnected());
  },
  "the same plural in another group": ({ validate, When, service }) => {
    validate("core", When(a.Service).IsUpdated());
    validate("custom", When(...service).IsUpdated());
  },
  "Pepr's pods/status for other pods, and a plain rule": ({ both, When }) => {
    both("status", () =>
      When(...pepr("Pod", "pods/status"))
        .IsUpdated()
        .WithName("other"),
    );
    both("pod", () => When(a.Pod).IsUpdated());
  },
  "Pepr's */status": ({ both, When }) => both("any", () => When(...pepr("Pod", "*/status")).IsUpdated()),
};

test.for(Object.keys(cases))(
  "offline runs what a cluster runs: %s",
  async (name, { cluster, namespace, api, onTestFinished, expect }) => {
    const group = `${uniqueName("g")}.example.com`;
    const crds = [crdOf(group, "Thing", "things", "v1"), crdOf(group, "Service", "services", "v1")];
    let ran = [];
    const declare = () => {
      const rules = new Capability({ name: "rules", crds });
      const note = (what, { Request, Raw }) =>
        void ran.push(Request.subResource === "status" ? `${what} ${extrasOf(Raw)}` : what);
      const validate = (label, chain) => chain.Validate(each => (note(`validate ${label}`, each), each.Approve()));
      const both = (label, chain) => (chain().Mutate(each => note(`mutate ${label}`, each)), validate(label, chain()));
      cases[name]({
        When: rules.When,
        both,
        validate,
        thing: pepr("Thing", "things", group),
        service: pepr("Service", "services", group),
      });
      return rules;
    };
    const manifest = { [name.startsWith("Pepr") ? "pepr" : "keelson"]: { uuid: uniqueName("t"), onError: "reject" } };
    const module = await runModule({
      cluster,
      only: [namespace],
      manifest,
      capabilities: [declare()],
      logLevel: "silent",
    });
    onTestFinished(module.stop);
    const { admit } = offline({ manifest, capabilities: [declare()] });

    const metadata = { name: "x", namespace };
    const spec = { containers: [{ name: "app", image: "x", resources: { requests: { cpu: "1" } } }] };
    const labels = { app: "x" };
    const objects = {
      pods: { apiVersion: "v1", kind: "Pod", metadata, spec },
      deployments: {
        apiVersion: "apps/v1",
        kind: "Deployment",
        metadata,
        spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
      },
      things: { apiVersion: `${group}/v1`, kind: "Thing", metadata, spec: { replicas: 1 } },
      services: { apiVersion: `${group}/v1`, kind: "Service", metadata, spec: { replicas: 1 } },
    };
    const [real, off] = [{}, {}];
    const compare = async (what, send, object, options) => {
      ran = [];
      const noteResult = result => what.includes("/status") && ran.push(extrasOf(result));
      await send().then(noteResult, error => what.includes("exec") || ran.push(`server: ${error.message}`));
      real[what] = [...new Set(ran)].join(", ");
      ran = [];
      await admit(object, options).then(
        ({ object }) => noteResult(object),
        error => ran.push(`offline: ${error.message}`),
      );
      off[what] = [...new Set(ran)].join(", ");
    };
    for (const [plural, object] of Object.entries(objects)) {
      const { apiVersion } = object;
      const all = `/${apiVersion === "v1" ? "api" : "apis"}/${apiVersion}/namespaces/${namespace}/${plural}`;
      const its = apiVersion.includes("/") ? apiVersion.split("/")[0] : "";
      await compare(`create ${plural}`, () => api("POST", all, object), object, {});
      const update = async (sub, what, edit) => {
        const path = `${all}/x${sub && `/${sub}`}`;
        const oldObject = await api("GET", path);
        const next = structuredClone(oldObject);
        edit(next);
        await compare(`${plural}/${sub} ${what}`, () => api("PUT", `${path}?dryRun=All`, next), next, {
          oldObject,
          group: its,
          resource: sub ? `${plural}/${sub}` : plural,
        });
      };
      const label = each => (each.metadata.labels = { new: "" });
      await update("", "label", label);
      await update("status", "alone", each => (each.status = { ...each.status, observedGeneration: 1 }));
      await update("status", "label", label);
      await update("status", "finalizer", each => (each.metadata.finalizers = ["example.com/x"]));
      await update("status", "owner, annotation and spec", ({ metadata, spec }) => {
        metadata.ownerReferences = [{ apiVersion: "v1", kind: "Node", name: "x", uid: "1" }];
        metadata.annotations = { new: "" };
        Object.assign(spec, plural === "pods" ? { hostname: "new" } : { replicas: 3 });
      });
      if (plural !== "pods") {
        await update("scale", "", each => (each.spec.replicas = 3));
        continue;
      }
      await update("resize", "", each => (each.spec.containers[0].resources.requests.cpu = "2"));
      await update("ephemeralcontainers", "", each => (each.spec.ephemeralContainers = [{ name: "d", image: "y" }]));
      const eviction = { apiVersion: "policy/v1", kind: "Eviction", metadata };
      await compare("eviction", () => api("POST", `${all}/x/eviction?dryRun=All`, eviction), eviction, {
        resource: "pods/eviction",
      });
      // The pod has no node, so the server stops after admission.
      const exec = () => api("POST", `${all}/x/exec?command=ls&stdout=true`, {});
      const options = { apiVersion: "v1", kind: "PodExecOptions", command: ["ls"] };
      await compare("exec", exec, options, { resource: "pods/exec", ...metadata });
    }
    expect(off).toEqual(real);
    expect(Object.values(real).join()).toContain("validate");
  },
);
