import { once } from "node:events";
import { createServer, request } from "node:https";
import type { AddressInfo } from "node:net";
import { crc32 } from "node:zlib";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { a } from "@keelson/client";
import { writeKubeconfig } from "@keelson/control-plane";
import { describeModule, digestOf, planOf } from "@keelson/module";
import { registerWebhooks, unregisterWebhooks } from "@keelson/testing";
import { vi } from "vitest";
import { serviceAccount, test } from "../../../tools/test-support/src/index.js";
import { capability, define, run } from "../../module/test/support.js";
import { runCli, slow } from "./support.js";

test(
  "why answers whoever may write the ticket, and nobody else",
  slow,
  async ({ cluster, api, namespace, directory, onTestFinished, expect }) => {
    const rules = capability({ namespaces: [namespace] });
    const maps = () => rules.When(a.ConfigMap).IsCreatedOrUpdated();
    maps()
      .Alias("size")
      .Validate(map => (map.Raw.data?.big ? map.Deny("hush: too big") : map.Approve()));
    maps()
      .WithAnnotation("tier", "gold")
      .Alias("gold")
      .Validate(map => map.Approve());
    maps()
      .WithAnnotation("tier", "hush")
      .Alias("tidy")
      .Watch(() => {})
      .Finalize(() => false);
    maps()
      .WithLabel("absent")
      .Alias("picky")
      .Watch(() => {});
    maps()
      .WithLabel("absent")
      .Alias("aside")
      .Watch(() => {})
      .Finalize(() => {});
    const fail = () => Promise.reject(new RangeError("no route"));
    maps()
      .WithName("shop")
      .Alias("sync")
      .Reconcile(fail, { backoff: { firstMs: 3_600_000 } });
    maps()
      .WithName("shop")
      .Alias("calm")
      .References(a.ConfigMap, () => "huge")
      .Reconcile(() => {}, { when: "generation" });
    const definition = define(rules, { sharding: true });

    // In the module's namespace, its replicas have only the permissions of its plan. An administrator installs the store.
    await run({ cluster, namespace, onTestFinished }, define([]));
    const description = describeModule(definition);
    const { own } = planOf(description, { namespace }).permissions;
    const handling = { apiGroups: [""], resources: ["configmaps"], verbs: ["list", "watch", "patch"] };
    const { kubeconfig } = await serviceAccount(cluster, namespace, "module", {
      rules: [
        ...own.store,
        handling,
        { apiGroups: ["events.k8s.io"], resources: ["events"], verbs: ["create", "patch"] },
      ],
    });
    const ports = {};
    async function pod(name: string, role: string, account = kubeconfig) {
      const labels = {
        app: role === "watcher" ? "keelson-demo-watcher" : "keelson-demo",
        "keelson.dev/controller": role,
      };
      const spec = { containers: [{ name: "server", image: "node", ports: [{ name: "https", containerPort: 8443 }] }] };
      await api("POST", `/api/v1/namespaces/${namespace}/pods`, { metadata: { name, labels }, spec });
      await api("PATCH", `/api/v1/namespaces/${namespace}/pods/${name}/status`, { status: { phase: "Running" } });
      const replica = await run({ cluster, namespace, onTestFinished }, definition, { role, kubeconfig: account });
      ports[name] = await replica.runtime.server({ tls: cluster.tls, path: "p" }).listen(0, "127.0.0.1");
      return replica;
    }
    const { lines } = await pod("worker", "watcher");
    await pod("gate", "admission");
    const { client } = await run({ cluster, namespace, onTestFinished }, define([]));
    const url = `https://127.0.0.1:${ports.gate}`;
    onTestFinished(() => unregisterWebhooks(client, namespace));
    const hooks = { name: namespace, namespace: "default", url, path: "p", ca: cluster.tls.ca, only: [namespace] };
    await registerWebhooks(client, description, hooks);

    // The API server refuses to proxy to a loopback address, so that one hop is made here. The suite on real pods has it.
    const send = async (port, options) =>
      (await once(request({ host: "127.0.0.1", port, ca: cluster.tls.ca, ...options }).end(), "response"))[0];
    const questions = [];
    const front = createServer(cluster.tls, (incoming, outgoing) => {
      const [, name, page] = /\/pods\/https:(\w+):8443\/proxy(\/.*)/.exec(incoming.url) ?? [];
      const { authorization, ...headers } = incoming.headers;
      if (name) questions.push(headers["keelson-question"]);
      const target = name
        ? { port: ports[name], path: page, headers }
        : { port: new URL(cluster.url).port, path: incoming.url, headers: { ...headers, authorization } };
      const options = { host: "127.0.0.1", method: incoming.method, ca: cluster.tls.ca, ...target };
      incoming.pipe(request(options, reply => reply.pipe(outgoing.writeHead(reply.statusCode, reply.headers))));
    });
    await once(front.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => front.close().closeAllConnections());
    async function asker(name: string, rules) {
      const { token } = await serviceAccount(cluster, namespace, name, { rules });
      const KUBECONFIG = join(directory, name);
      const url = `https://127.0.0.1:${(front.address() as AddressInfo).port}`;
      await writeKubeconfig(KUBECONFIG, { ...cluster, url, token }, namespace);
      return (...args: string[]) => runCli(["why", ...args, "--module-namespace", namespace], { env: { KUBECONFIG } });
    }
    const core = (resources, verbs, resourceNames?) => ({ apiGroups: [""], resources, verbs, resourceNames });
    const reading = [core(["pods", "events"], ["list"]), core(["pods/proxy", "configmaps"], ["get"])];
    const why = await asker("allowed", [
      ...reading,
      core(["configmaps"], ["create", "patch", "delete"], ["keelson-demo-why"]),
    ]);
    const whyNot = await asker("reader", reading);

    const path = `/api/v1/namespaces/${namespace}/configmaps`;
    const metadata = { name: "shop", annotations: { tier: "hush" }, finalizers: ["example.com/other"] };
    await api("POST", path, { metadata });
    await expect(api("POST", path, { metadata: { name: "huge" }, data: { big: "hush" } })).rejects.toThrow("too big");
    const failures = () => lines.filter(({ msg, binding }) => msg === "Run" && binding === "sync").length;
    await vi.waitUntil(() => failures() === 1, 60_000);
    await api("PATCH", `${path}/shop`, { data: { text: "hush" } });
    await vi.waitUntil(() => failures() === 2, 60_000);
    await api("DELETE", `${path}/shop`);
    const events = () => api("GET", `/api/v1/namespaces/${namespace}/events`);
    await vi.waitUntil(async () => (await events()).items.length > 0, 60_000);
    const ran = (binding, action, phase) =>
      lines.some(
        each => each.msg === "Run" && each.binding === binding && each.action === action && each.phase === phase,
      );
    await vi.waitUntil(() => ran("tidy", "finalize", "MODIFIED") && ran("sync", "reconcile", "MODIFIED"), 60_000);

    // Two at once, though they share the ticket.
    const [told, denied] = await Promise.all([why("cm/shop"), why("configmaps", "huge", "--json")]);
    expect(told).toMatchObject({ code: 0, stderr: "" });
    for (const line of [
      `ConfigMap ${namespace}/shop is terminating`,
      "example.com/other: no module that answered has a binding for it",
      "keelson.dev/demo.rules: tidy of keelson-demo returned false, and runs again when the object changes\n",
      "ReconcileFailed: no route",
      `Shard ${crc32(`${namespace}/shop`) % 256} is held by worker\n`,
      "sync: reconcile is backing off on worker",
      "picky (watch on CREATE or UPDATE) skips it: it has no label absent",
      "tidy (watch on CREATE or UPDATE)\n",
      'gold (validate on CREATE or UPDATE) skips it: annotation tier is not "gold"',
      "calm, through References: ask about the ConfigMap for its runs",
      "reconcile MODIFIED retrying (RangeError)",
      "/metadata/deletionTimestamp",
      "calm (reconcile on CREATE or UPDATE, but only updates that change its generation)",
      'size allowed\n        gold skipped: annotation tier is not "gold"',
    ]) {
      expect(told.stdout).toContain(line);
    }
    const { state, modules } = JSON.parse(denied.stdout);
    expect(state).toBe("absent");
    expect(modules[0].replicas.find(({ pod }) => pod === "gate").answer.reviews).toMatchObject([
      { operation: "CREATE", allowed: false, bindings: [{ binding: "size", outcome: "denied" }, { binding: "gold" }] },
    ]);
    expect([told.stdout, denied.stdout, ...questions.map(each => Buffer.from(each, "base64url"))].join()).not.toContain(
      "hush",
    );
    await expect(api("GET", `${path}/keelson-demo-why`)).rejects.toMatchObject({ status: 404 });

    const [refused, unknown] = await Promise.all([whyNot("cm/shop"), why("nothings/shop")]);
    expect(refused).toMatchObject({
      code: 1,
      stdout: "",
      stderr: expect.stringMatching(/403.*Asking takes create, patch/),
    });
    expect(unknown).toMatchObject({ code: 1, stderr: expect.stringContaining('no kind "nothings"') });

    expect((await why("deployments.v1.apps/none")).stdout).toContain(`Deployment ${namespace}/none could not be read`);
    expect((await why("cm/none")).stdout).toContain(`ConfigMap ${namespace}/none does not exist`);

    const many = Object.fromEntries(Array.from({ length: 400 }, (_, at) => [`example.com/note-${at}`, ""]));
    await api("POST", path, { metadata: { name: "noted", annotations: many } });
    expect(await why("cm/noted")).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("validate CREATE"),
      stderr: expect.stringContaining("so filters are not checked"),
    });

    /** At the pod's port, as anyone on its network could. */
    const direct = async question => {
      const reply = await send(ports.worker, {
        path: "/why",
        headers: question ? { "keelson-question": question } : {},
      });
      return `${reply.statusCode} ${await text(reply)}`;
    };
    const ticket = (question, time?) => {
      const fieldsV1 = { "f:data": { "f:digest": {} } };
      const managedFields = [
        { manager: "old", operation: "Update", apiVersion: "v1", fieldsType: "FieldsV1", fieldsV1, time },
      ];
      return api(
        "PATCH",
        `${path}/keelson-demo-why`,
        time ? { metadata: { managedFields } } : { data: { digest: digestOf(question) } },
      );
    };
    const [asked] = questions;
    const noTicket = "403 This question has no ticket. Ask with keelson why";
    expect([await direct(undefined), await direct(asked)]).toEqual([noTicket, noTicket]);
    await api("POST", path, { metadata: { name: "keelson-demo-why" }, data: { digest: "" } });
    await ticket("not JSON");
    expect([await direct(asked), await direct(digestOf("not JSON"))]).toEqual([noTicket, noTicket]);
    expect(await direct("not JSON")).toMatch(/^400 /);
    await ticket(asked);
    expect(await direct(asked)).toMatch(/^200 /);
    await ticket(asked, "2020-01-01T00:00:00Z");
    expect(await direct(asked)).toBe(noTicket);

    // A Role that was written by hand may lack the ticket.
    const rulesOfOld = [...own.store.filter(({ resources }) => !resources.includes("configmaps")), handling];
    const old = await serviceAccount(cluster, namespace, "old", { rules: rulesOfOld });
    await pod("old", "admission", old.kubeconfig);
    expect(await why("cm/shop")).toMatchObject({
      code: 0,
      stderr: expect.stringMatching(/old did not answer: .*ConfigMap keelson-demo-why. Its Role needs get on that/),
    });

    // A role whose pods are not running has its bindings all the same.
    const setPhase = (name, phase) =>
      api("PATCH", `/api/v1/namespaces/${namespace}/pods/${name}/status`, { status: { phase } });
    await Promise.all([setPhase("old", "Pending"), setPhase("worker", "Pending")]);
    const { stdout: noWatcher } = await why("cm/shop");
    expect.soft(noWatcher).toContain("No replica leads, so nothing runs");
    expect.soft(noWatcher).toContain("sync (reconcile on CREATE or UPDATE)");
    expect.soft(noWatcher).toContain("keelson.dev/demo.rules: tidy of keelson-demo");
    await Promise.all([setPhase("gate", "Pending"), setPhase("worker", "Running")]);
    const { stdout: noGate } = await why("cm/shop");
    expect.soft(noGate).toContain("No admission replica is running");
    expect.soft(noGate).toContain("size (validate on CREATE or UPDATE)");
  },
);
