import { execFile } from "node:child_process";
import { once } from "node:events";
import { symlink } from "node:fs/promises";
import type { ServerResponse } from "node:http";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { promisify } from "node:util";
import { test } from "../../../tools/test-support/src/index.js";
import { executable, runCli, startCli } from "./support.js";

test.concurrent(
  "monitor follows pods as they come, and repeats nothing after a break",
  async ({ cluster, api, namespace, onTestFinished, expect }) => {
    // The API server fetches logs from the kubelet of the pod's node, so this test has a node of its own.
    const streams: Record<string, ServerResponse[]> = { one: [], two: [], other: [], runs: [], quiet: [], pretty: [] };
    const kubelet = createServer(cluster.tls, (request, response) => {
      if (request.url!.includes("/runs/server")) return void response.writeHead(400).end();
      response.writeHead(200).write("\n");
      streams[request.url!.split("/")[3]!]!.push(response);
    });
    await once(kubelet.listen(0, "127.0.0.1"), "listening");
    const daemonEndpoints = { kubeletEndpoint: { Port: (kubelet.address() as AddressInfo).port } };
    const status = { addresses: [{ type: "InternalIP", address: "127.0.0.1" }], daemonEndpoints };
    await api("POST", "/api/v1/nodes", { metadata: { name: namespace }, status });
    const pods = `/api/v1/namespaces/${namespace}/pods`;
    const run = async (name: string, flavor: string, id: string, side = "admission", env: object[] = []) => {
      const labels = { app: `${flavor}-${id}`, [`${flavor}.dev/controller`]: side };
      await api("POST", pods, {
        metadata: { name, labels },
        spec: { nodeName: namespace, containers: [{ name: side === "watcher" ? side : "server", image: "node", env }] },
      });
      await api("PATCH", `${pods}/${name}/status`, { status: { phase: "Running" } });
    };
    const line = (second: number, fields: object) =>
      `2030-01-01T00:00:0${second}.000000000Z ${JSON.stringify({ uid: `u${second}`, namespace: "a", name: "/é", ...fields, msg: "Check response" })}\n`;
    await run("other", "keelson", "other");
    await run("one", "keelson", "shop");

    const { child, output, finished } = startCli(["monitor", "shop", "--namespace", namespace], {
      env: { KUBECONFIG: cluster.kubeconfig },
    });
    onTestFinished(() => {
      child.kill("SIGKILL");
      kubelet.close().closeAllConnections();
    });
    await expect.poll(() => streams.one).toHaveLength(1);
    const denial = line(1, {
      phase: "validate",
      operation: "CREATE",
      kind: "Pod",
      res: { allowed: false, status: { message: "no\u001b[2J" } },
    });
    streams.one![0]!.end(`2030-01-01T00:00:00.000000000Z not JSON "msg":"Check response"\n${denial}`);
    await expect.poll(() => streams.one).toHaveLength(2);
    streams.one![1]!.write(denial + line(2, { phase: "validate", warnings: ["careful"], res: { allowed: true } }));
    await expect.poll(() => output.stdout).toContain("u2");
    await run("two", "pepr", "shop");
    await expect.poll(() => streams.two).toHaveLength(1);
    streams.two![0]!.write(
      line(3, { res: { allowed: true, patchType: "JSONPatch", patch: btoa('[{"op":"remove","path":"/x"}]') } }),
    );
    await expect.poll(() => output.stdout).toContain("remove");
    await run("runs", "keelson", "shop-watcher", "watcher");
    await expect.poll(() => streams.runs).toHaveLength(1);
    const record = {
      ...{ msg: "Run", binding: "sites", action: "reconcile", phase: "MODIFIED", kind: "Site", name: "blog" },
      ...{ outcome: "succeeded", attempt: 1, waitMs: 1, durationMs: 2, pruned: ["Pod a/old"] },
      causes: [{ type: "object", phase: "MODIFIED", paths: ["/spec/x\u001b[2J"], manager: "kubectl" }],
    };
    const lines = [{ msg: "Run" }, record].map(each => `2030-01-01T00:00:01.000000000Z ${JSON.stringify(each)}\n`);
    streams.runs![0]!.write(lines.join(""));
    await expect.poll(() => output.stdout).toContain("pruned");

    expect(output.stdout.split("\n")).toEqual([
      ...["❌  VALIDATE  CREATE Pod a/é (u1)", "    no"],
      ...["✅  VALIDATE  a/é (u2)", "    warning: careful"],
      ...["🔀  MUTATE    a/é (u3)", '    [{"op":"remove","path":"/x"}]'],
      "🔁  RECONCILE  MODIFIED Site blog succeeded (sites, waited 1 ms, took 2 ms)",
      ...["    because it changed at /spec/x, by kubectl", "    pruned Pod a/old", ""],
    ]);
    expect(streams.other).toEqual([]);

    expect(output.stderr).not.toContain("will not show");
    await run("quiet", "keelson", "shop", "admission", [{ name: "LOG_LEVEL", value: "warn" }]);
    await run("pretty", "keelson", "shop", "admission", [{ name: "KEELSON_PRETTY_LOGS", value: "true" }]);
    await expect.poll(() => output.stderr).toContain("quiet has LOG_LEVEL=warn, so its reviews will not show");
    await expect
      .poll(() => output.stderr)
      .toContain("pretty has KEELSON_PRETTY_LOGS=true, so its reviews will not show");

    child.stdout.destroy();
    streams.two![0]!.write(line(4, { res: { allowed: true } }));
    expect(await finished).toMatchObject({ code: 0 });
  },
);

test.concurrent(
  "deploy --pull-secret writes only that Secret, needs no module, and asks first",
  async ({ cluster, api, namespace, directory, expect }) => {
    const options = { cwd: directory, env: { KUBECONFIG: cluster.kubeconfig } };
    const flags = [
      "deploy",
      "--namespace",
      namespace,
      ..."-p pull -S registry.example -U me -E me@example.com".split(" "),
    ];
    expect((await runCli(flags, options)).stderr).toContain("Give all of --pull-secret");
    expect((await runCli([...flags, "-P", "p:w"], options)).stderr).toContain("pass --yes");
    await symlink(executable, `${directory}/pepr`);
    const asPepr = promisify(execFile)(process.execPath, ["pepr", "deploy", ...flags.slice(3), "-P", "p:w"], options);
    await expect(asPepr).rejects.toThrow("Write the Secret pepr-system/pull");
    expect(await runCli([...flags, "-P", "p:w", "-y"], options)).toMatchObject({ code: 0 });

    const { items } = await api("GET", `/api/v1/namespaces/${namespace}/secrets`);
    expect(items).toMatchObject([{ metadata: { name: "pull" }, type: "kubernetes.io/dockerconfigjson" }]);
    expect(JSON.parse(atob(items[0].data[".dockerconfigjson"])).auths["registry.example"].auth).toBe(btoa("me:p:w"));
  },
);
