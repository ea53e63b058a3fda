import { issueCertificate, renewAnnotation, WebhookIdentity, whyUnreachable } from "@keelson/certificates";
import { Client } from "@keelson/client";
import { describe, vi } from "vitest";
import { test } from "../../../tools/test-support/src/index.js";
import { base64, dataOf, fingerprints, patience, rig } from "./support.js";

const dayMs = 86_400_000;

describe.concurrent("a webhook's identity", () => {
  test("blocks nothing until the API server can reach a replica", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const r = await rig({ cluster, namespace, onTestFinished });
    const replicas = await Promise.all([1, 2, 3].map(() => r.replica({}, { routed: false })));
    expect(new Set(replicas.map(each => each.certificate!.cert + each.paths())).size).toBe(1);
    expect(replicas[0]!.paths()).toEqual([expect.stringMatching(/^[0-9a-f]{64}$/)]);

    const registered = Promise.all(replicas.map(each => each.register(r.registration)));
    const client = new Client({ kubeconfig: cluster.kubeconfig });
    const why = () => whyUnreachable({ client, name: r.name, namespace });
    expect(await r.during(() => expect.poll(why).toMatch(/failed calling webhook/))).toEqual(["allowed"]);

    const verdicts = await r.during(async () => {
      for (const { port } of replicas) r.service.endpoints.add(port);
      await registered;
      await r.enforced();
    });
    expect(verdicts.filter(each => each !== "allowed")).toEqual(["denied"]);
    expect((await r.api("GET", r.configuration)).webhooks).toMatchObject([r.entry]);

    await r.api("DELETE", `/apis/rbac.authorization.k8s.io/v1/clusterroles/${r.name}`);
    await expect.poll(r.verdict).toBe("allowed");
    await expect.poll(() => r.api("GET", r.secret).catch(error => error.status)).toBe(404);
  });

  test("a listener that fails holds up neither the next one nor a renewal", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const r = await rig({ cluster, namespace, onTestFinished });
    const identity = r.identity();
    const served: unknown[] = [];
    for (const event of ["certificate", "authorities"] as const)
      identity.on(event, () => JSON.parse("")).on(event, async () => JSON.parse(""));
    identity.on("certificate", certificate => served.push(certificate));
    await vi.waitUntil(() => identity.certificate, patience);
    expect(served).toEqual([identity.certificate]);

    await r.api("PATCH", r.secret, { metadata: { annotations: { [renewAnnotation]: "now" } } });
    await vi.waitUntil(r.clock.isAwaited, patience);
    r.clock.skip();
    await expect.poll(() => served).toHaveLength(2);
  });

  test("renews certificate and CA with a third of their life left, failing no request", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const r = await rig({ cluster, namespace, onTestFinished });
    r.clock.offsetMs = -61 * dayMs;
    const replicas = await Promise.all([1, 2].map(() => r.replica()));
    await replicas[0]!.register(r.registration);
    await r.enforced();
    const old = replicas[0]!.certificate!;

    const verdicts = await r.during(async () => {
      r.clock.offsetMs = 0;
      await r.api("PATCH", r.secret, { metadata: { labels: { wake: "up" } } });
      await r.endTrustDelay(() => expect(replicas.map(each => each.certificate)).toEqual([old, old]));
      await vi.waitUntil(() => replicas.every(({ certificate }) => certificate!.cert !== old.cert), patience);
    });
    expect(verdicts).toEqual(["denied"]);
    expect(replicas[0]!.certificate).toEqual(replicas[1]!.certificate);
    expect(await r.trusted()).toEqual(fingerprints(old.ca + replicas[0]!.certificate!.ca));
  });

  test("replaces a certificate that expired while no replica ran, and drops its CA", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const r = await rig({ cluster, namespace, onTestFinished });
    const expired = await issueCertificate({ hosts: [r.host], now: Date.now() - 100 * dayMs });
    await r.api("POST", `${r.core}/secrets`, {
      metadata: { name: `${r.name}-identity` },
      data: { ...dataOf(expired), path: base64("p") },
    });
    const clientConfig = { service: { name: r.name, namespace, path: "/validate/p" }, caBundle: base64(expired.ca) };
    await r.api("POST", r.configurations, { metadata: { name: r.name }, webhooks: [{ ...r.entry, clientConfig }] });

    const replica = await r.replica();
    await r.enforced();
    expect(await r.trusted()).toEqual(fingerprints(replica.certificate!.ca));
  });

  test.for(["kept", "lost"])(
    "takes over from an earlier server whose Secret was %s",
    async (fate, { cluster, namespace, onTestFinished, expect }) => {
      const r = await rig({ cluster, namespace, onTestFinished }, { adoptedSecret: "old-tls" });
      const old = await issueCertificate({ hosts: [r.host] });
      const data = { ...dataOf(old), "ca.crt": undefined };
      if (fate === "kept") await r.api("POST", `${r.core}/secrets`, { metadata: { name: "old-tls" }, data });
      const clientConfig = { service: { name: r.name, namespace, path: "/validate/old" }, caBundle: base64(old.ca) };
      await r.api("POST", r.configurations, { metadata: { name: r.name }, webhooks: [{ ...r.entry, clientConfig }] });
      r.service.endpoints.add((await r.serve(old, () => ["old"])).port);
      await r.enforced();

      const verdicts = await r.during(async () => {
        const replica = await r.replica({}, { routed: false });
        await replica.register(r.registration);
        expect(replica.certificate!.cert === old.cert).toBe(fate === "kept");
        expect(replica.paths()).toEqual(["old"]);
        // As with a kubelet, whose readiness probe comes later than the API server's reload.
        await vi.waitUntil(
          async () => (await r.trusted()).includes(fingerprints(replica.certificate!.ca)[0]!),
          patience,
        );
        await r.reloaded();
        r.service.endpoints.add(replica.port);
        for (let round = 0; round < 4; round++) expect(await r.verdict()).toBe("denied");
      });
      expect(verdicts).toEqual(["denied"]);
    },
  );

  test("serves a supplied certificate, follows it to a new CA, and ignores a broken one", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const r = await rig({ cluster, namespace, onTestFinished }, { suppliedSecret: "supplied" });
    const waiting = r.identity();
    await expect.poll(() => waiting.waitingFor).toBe("the webhook's certificate: the Secret supplied does not exist");
    const supplied = `${r.core}/secrets/supplied`;
    await r.api("POST", `${r.core}/secrets`, {
      metadata: { name: "supplied" },
      data: dataOf(await issueCertificate({ hosts: ["other"] })),
    });
    await expect.poll(() => waiting.waitingFor).toContain(`tls.crt does not have the DNS name ${r.host}`);

    const [first, second] = await Promise.all([1, 2].map(() => issueCertificate({ hosts: [r.host] })));
    await r.api("PATCH", supplied, { data: dataOf(first!) });
    const replica = await r.replica();
    expect(replica.certificate).toEqual(first);
    await replica.register(r.registration);
    await r.enforced();
    const verdicts = await r.during(async () => {
      await r.api("PATCH", supplied, { data: dataOf({ ...second!, key: first!.key }) });
      await expect.poll(() => replica.warnings.join()).toContain("tls.key is not the key of tls.crt");
      const early = await issueCertificate({ hosts: [r.host], now: Date.now() + dayMs });
      await r.api("PATCH", supplied, { data: dataOf(early) });
      await expect.poll(() => replica.warnings.join()).toContain("tls.crt is not valid until");
      await r.api("PATCH", supplied, { data: dataOf(second!) });
      await r.endTrustDelay(() => expect(replica.certificate).toEqual(first));
      await expect.poll(() => replica.certificate).toEqual(second);
    });
    expect(verdicts).toEqual(["denied"]);
  });

  test("moves to a given path, and survives the loss of its Secret, failing no request", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const r = await rig({ cluster, namespace, onTestFinished });
    const old = await r.replica({ path: "first" });
    await old.register(r.registration);
    await r.enforced();
    const verdicts = await r.during(async () => {
      const registered = (await r.replica({ path: "second" })).register(r.registration);
      await expect.poll(() => old.paths()).toContain("second");
      await r.endTrustDelay();
      await registered;
      await r.reloaded();
      expect(old.paths()).toContain("first");
      // Its delay begins whenever it hears of the new configuration.
      await expect.poll(() => (r.clock.skip(), old.paths())).toEqual(["second"]);
      await r.api("DELETE", r.secret);
      await expect.poll(async () => (await r.api("GET", r.secret)).data).toMatchObject(dataOf(old.certificate!));
    });
    expect(verdicts).toEqual(["denied"]);
    expect((await r.clientConfig()).service.path).toBe("/validate/second");
  });

  test("gives its owner back what a restore from a backup has left without one", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const r = await rig({ cluster, namespace, onTestFinished });
    const first = await r.replica();
    await first.register(r.registration);
    await first.stop();
    const paths = [r.configuration, r.secret];
    const owners = () => Promise.all(paths.map(async path => (await r.api("GET", path)).metadata.ownerReferences));
    const before = await owners();
    expect(before).toMatchObject([[{ name: r.name }], [{ name: r.name }]]);
    await r.api("PATCH", r.configuration, [{ op: "add", path: "/webhooks/0/failurePolicy", value: "Ignore" }]);
    for (const path of paths) await r.api("PATCH", path, { metadata: { ownerReferences: null } });

    await (await r.replica()).register(r.registration);
    expect(await owners()).toEqual(before);
    expect((await r.api("GET", r.configuration)).webhooks[0].failurePolicy).toBe("Ignore");
  });

  test("does not fight another writer", async ({ cluster, namespace, onTestFinished, expect }) => {
    const r = await rig({ cluster, namespace, onTestFinished });
    const replica = await r.replica({ trustDelayMs: 0 });
    await replica.register(r.registration);
    const { cert, ca } = replica.certificate!;
    const edit = (path: string, value: string) =>
      r.api("PATCH", r.configuration, [{ op: "add", path: `/webhooks/0/${path}`, value }]);

    await edit("failurePolicy", "Ignore");
    const restarted = await r.replica();
    await restarted.register(r.registration);
    await restarted.stop();
    expect((await r.api("GET", r.configuration)).webhooks[0].failurePolicy).toBe("Ignore");

    await r.api("PATCH", r.secret, { metadata: { annotations: { [renewAnnotation]: "now" } } });
    await expect.poll(() => replica.certificate!.cert).not.toBe(cert);
    await edit("clientConfig/caBundle", base64(ca));
    await expect.poll(r.trusted).toHaveLength(2);
    const { metadata } = await edit("clientConfig/caBundle", base64(ca));
    await expect.poll(() => replica.warnings.join()).toContain("Another writer removed the CA");
    expect((await r.api("GET", r.configuration)).metadata.resourceVersion).toBe(metadata.resourceVersion);

    expect(replica.registered).toBe(true);
    await r.api("DELETE", r.configuration);
    await expect.poll(() => replica.warnings.join()).toContain("A webhook configuration was deleted");
    expect(replica.registered).toBe(false);
    const before = replica.certificate!.cert;
    await r.api("PATCH", r.secret, { metadata: { annotations: { [renewAnnotation]: "now" } } });
    await expect.poll(() => replica.certificate!.cert).not.toBe(before);
    await expect(r.api("GET", r.configuration)).rejects.toMatchObject({ status: 404 });
  });

  test("with restore, the latest registration comes back, and an earlier one does not", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const r = await rig({ cluster, namespace, onTestFinished });
    const mutating = r.configuration.replace("validating", "mutating");
    const idle = { ...r.entry, name: "old.example.com", rules: [] };
    const old = await r.replica();
    expect(old.registered).toBe(false);
    await old.register({ mutate: [idle], validate: [idle] }, { restore: true });
    const current = await r.replica();
    await current.register(r.registration, { restore: true });
    const entries = () =>
      r.api("GET", r.configuration).then(
        ({ webhooks = [] }) => webhooks.map(({ name }) => name),
        () => [],
      );

    await r.api("DELETE", r.configuration);
    await expect.poll(entries).toEqual([r.entry.name]);
    await r.api("PATCH", r.configuration, { webhooks: [] });
    await expect.poll(entries).toEqual([r.entry.name]);
    await r.enforced();
    await expect.poll(() => [old.registered, current.registered]).toEqual([true, true]);
    expect(old.warnings.join()).not.toContain("Restoring");
    await expect(r.api("GET", mutating)).rejects.toMatchObject({ status: 404 });
  });

  test("keeps others' entries, and removes its own when a registration no longer has them", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const r = await rig({ cluster, namespace, onTestFinished });
    const replica = await r.replica();
    await replica.register(r.registration);
    await replica.register({});
    await expect(r.api("GET", r.configuration)).rejects.toMatchObject({ status: 404 });

    const foreign = {
      ...r.entry,
      name: "other.example.com",
      rules: undefined,
      clientConfig: { service: { name: "other", namespace } },
    };
    await r.api("POST", r.configurations, { metadata: { name: r.name }, webhooks: [foreign] });
    const names = async () => (await r.api("GET", r.configuration)).webhooks.map(({ name }: { name: string }) => name);
    await replica.register(r.registration);
    expect(await names()).toEqual(["deny.example.com", "other.example.com"]);
    await replica.register({});
    expect(await names()).toEqual(["other.example.com"]);
  });

  test.for([
    [{ name: "Bad_Name" }, "name must be a DNS label; received 'Bad_Name'"],
    [{ path: "a/b" }, "path must hold only letters"],
    [{ trustDelayMs: NaN }, "trustDelayMs must be at least 0; received NaN"],
    [{ lifetimeMs: 60_000 }, "lifetimeMs must be at least 300000, to renew in time; received 60000"],
  ] as const)("refuses %o", ([options, message], { cluster, expect }) => {
    const client = new Client({ kubeconfig: cluster.kubeconfig });
    expect(() => new WebhookIdentity({ client, name: "a", namespace: "b", ...options })).toThrow(message);
  });
});

test.concurrent("an identity that may not watch says so", async ({ namespace, link, onTestFinished, expect }) => {
  link.respondWith(403, { match: ({ watch }) => watch });
  link.delay(Infinity, { match: ({ method }) => method !== "GET" });
  const client = new Client({ kubeconfig: link.kubeconfig });
  const identity = new WebhookIdentity({ client, namespace, name: namespace }).start();
  onTestFinished(() => identity.stop().then(() => client.close()));
  await expect.poll(() => identity.waitingFor).toContain("permission to watch secrets");
});

// Not concurrent, since it sets the date of the whole process.
test.for([2, -100])(
  "a replica whose clock is off by %i days issues a certificate that the API server accepts",
  async (days, { cluster, namespace, onTestFinished }) => {
    const r = await rig({ cluster, namespace, onTestFinished });
    vi.setSystemTime(Date.now() + days * dayMs);
    onTestFinished(() => void vi.useRealTimers());
    await (await r.replica({ clock: undefined })).register(r.registration);
    await r.enforced();
  },
);
