import { test } from "vitest";
import { ledgerOf } from "../ledger.js";
import { long, stage } from "../support.js";

test.concurrent(
  "kubectl: an update, a rollback and a broken release under load, and then a crashed leader",
  async context => {
    const { expect } = context;
    const s = await stage(context, "applied");
    const ledger = ledgerOf(context, s);
    const watcher = `${s.name}-watcher`;
    await s.kubectl("apply", "--kustomize", (await s.build()).dist);
    await s.rolledOut();
    await expect.poll(s.verdict).toBe("refused by 1.0.0");

    /** Gives the release that booked the last entry. No review may fail, and no entry be lost. */
    async function change(work: () => Promise<unknown>) {
      let release;
      const verdicts = await s.underLoad(async () => (release = (await ledger.during(work)).at(-1)!.release));
      expect(verdicts.filter(each => !each.startsWith("refused by"))).toEqual([]);
      return release;
    }

    const second = await s.build({ version: "2.0.0" });
    expect(await change(() => s.kubectl("apply", "-f", second.manifest).then(() => s.rolledOut()))).toBe("2.0.0");
    expect(await s.verdict()).toBe("refused by 2.0.0");

    const undo = (...names: string[]) => s.kubectl("rollout", "undo", ...names.map(name => `deployment/${name}`));
    expect(await change(() => undo(s.name, watcher).then(() => s.rolledOut()))).toBe("1.0.0");
    expect(await s.verdict()).toBe("refused by 1.0.0");

    const { pod } = await ledger.booked();
    const restarts = async () =>
      (await s.pods(watcher)).map(({ status }) => status?.containerStatuses?.[0]?.restartCount);
    await s.kubectl("set", "env", `deployment/${watcher}`, "CRASH=yes");
    await expect.poll(async () => (await restarts()).some(Boolean)).toBe(true);
    expect(await ledger.booked()).toMatchObject({ pod });
    await undo(watcher);
    await s.kubectl("scale", `deployment/${watcher}`, "--replicas=2");
    await s.rolledOut(watcher);

    const holder = () => s.kubectl("get", "lease", watcher, "--output=jsonpath={.spec.holderIdentity}");
    const leader = await holder();
    const inApps = (...args: string[]) => s.kubectl(`--namespace=${s.apps}`, ...args);
    await inApps("create", "configmap", "crash");
    await change(async () => {
      await inApps("patch", "configmap", "crash", "--patch", JSON.stringify({ data: { pod: leader.split("_")[0] } }));
      await expect.poll(async () => (await restarts()).some(Boolean)).toBe(true);
      await inApps("delete", "configmap", "crash");
    });
    expect(await holder()).not.toBe(leader);
  },
);

long.concurrent(
  "pods run as a user that the platform chooses, on port 443, in a restricted namespace",
  async context => {
    const { expect } = context;
    const s = await stage(context, "platform");
    const block = { fixedUserIds: false, createNamespace: false, admission: { port: 443 }, watch: { port: 8443 } };
    const { project, manifest } = await s.build({ block });
    await expect(s.keelson(project, "deploy", "--yes", `--namespace=${s.namespace}`)).rejects.toThrow(
      "There is no namespace",
    );
    await s.kubectl("create", "namespace", s.namespace);
    await s.kubectl("label", "namespace", s.namespace, "pod-security.kubernetes.io/enforce=restricted");
    await s.kubectl("apply", "-f", manifest);

    // OpenShift gives these to each pod as it is created.
    const securityContext = { runAsUser: 1_000_680_000, fsGroup: 1_000_680_000 };
    const patch = JSON.stringify({ spec: { template: { spec: { securityContext } } } });
    await s.kubectl("patch", "deployment", s.name, `${s.name}-watcher`, "--patch", patch);
    await s.rolledOut();
    await expect.poll(s.verdict).toBe("refused by 1.0.0");
    const { pod } = await ledgerOf(context, s).booked();
    expect(await s.kubectl("exec", pod, "--", "node", "-p", "process.getuid()")).toContain("1000680000");

    await s.kubectl("delete", "-f", manifest);
    await expect.poll(s.verdict).toBe("allowed");
    expect(await s.kubectl("get", "namespace", s.namespace, "--output=jsonpath={.status.phase}")).toBe("Active");
  },
);

long.concurrent(
  "a rollout that is undone before its first pod is ready takes its webhook entries along",
  async context => {
    const { expect } = context;
    const s = await stage(context, "undone");
    const rollout = (verb: string) => s.kubectl("rollout", verb, `deployment/${s.name}`);
    await s.kubectl("apply", "-f", (await s.build()).manifest);
    await s.rolledOut();
    await expect.poll(s.verdict).toBe("refused by 1.0.0");
    const names = async () => (await s.pods(s.name)).map(({ metadata }) => metadata!.name).sort();
    const before = await names();

    const source = `
      import { a, Capability, Module } from "keelson";
      import manifest from "./package.json" with { type: "json" };
      const other = new Capability({ name: "other", namespaces: ["${s.apps}"] });
      other.When(a.Secret).IsCreated().Validate(request => request.Approve());
      new Module(manifest, [other]);`;
    const lenient = await s.build({ version: "2.0.0", files: { "keelson.ts": source } });
    const readinessGates = [{ conditionType: "example.com/never" }];
    const patch = JSON.stringify({ spec: { template: { spec: { readinessGates } } } });
    await rollout("pause");
    await s.kubectl("apply", "-f", lenient.manifest);
    await s.kubectl("patch", "deployment", s.name, "--patch", patch);
    await rollout("resume");
    await expect.poll(s.verdict).toBe("allowed");

    await rollout("undo");
    await expect.poll(s.verdict).toBe("refused by 1.0.0");
    expect(await names()).toEqual(before);
  },
);
