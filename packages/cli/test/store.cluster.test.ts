import { readFile, stat } from "node:fs/promises";
import { Client } from "@keelson/client";
import { openStore } from "@keelson/store";
import { describe } from "vitest";
import { serviceAccount, test } from "../../../tools/test-support/src/index.js";
import { runCli, slow, writeModule } from "./support.js";

describe.concurrent("store", slow, () => {
  test("imports, lists, gets and exports what a module reads", async ({
    cluster,
    namespace,
    directory,
    expect,
    onTestFinished,
  }) => {
    const data = JSON.parse(
      '{ "web": { "__proto__": "p", "empty": "", "é/k": "two\\nlines" }, "web-b": { "k": "v" } }',
    );
    await writeModule(directory, {
      "keelson.ts": "",
      "out.json": "older",
      "backup.json": `\uFEFF${JSON.stringify(data)}\r\n`,
    });
    const store = (args: string[], input?: string) =>
      runCli(["store", ...args, "--kubeconfig", cluster.kubeconfig, "--namespace", namespace], {
        cwd: directory,
        input,
      });

    expect(await store(["export", "-o", "backup.json"])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("An empty export would replace backup.json"),
    });
    expect(await store(["import", "backup.json", "--yes"])).toMatchObject({ code: 0 });
    const client = new Client({ kubeconfig: cluster.kubeconfig });
    const web = await openStore({ client, namespace, name: "keelson-demo-store", store: "web" });
    onTestFinished(() => web.close());
    expect(web.getItem("é/k")).toBe("two\nlines");

    const [list, json, get, absent] = await Promise.all([
      store(["list", "web-b", "--module", "keelson-demo"]),
      store(["list", "--json"]),
      store(["get", "web", "é/k"]),
      store(["get", "web", "constructor"]),
      store(["export", "-o", "out.json"]),
    ]);
    expect(list.stdout).toBe("CAPABILITY  KEY  BYTES\nweb-b       k    1\n");
    expect(JSON.parse(json.stdout)).toContainEqual({ capability: "web", key: "empty", bytes: 0 });
    expect(get.stdout).toBe("two\nlines\n");
    expect(absent).toMatchObject({ code: 1, stderr: 'error: web has no key "constructor"; see keelson store list\n' });
    expect(JSON.parse(await readFile(`${directory}/out.json`, "utf8"))).toEqual(data);
    expect((await stat(`${directory}/out.json`)).mode & 0o777).toBe(0o600);

    await store(["import", "-", "--replace", "--yes"], '{ "web": { "only": "1" } }');
    expect(JSON.parse((await store(["export"])).stdout)).toEqual({ web: { only: "1" }, "web-b": { k: "v" } });
  });

  test("refuses an import that cannot work, before it writes", async ({ cluster, link, namespace, expect }) => {
    const reader = await serviceAccount(cluster, namespace, "reader");
    const refusal = async (input: string, ...args: string[]) => {
      const common = ["--module", "pepr-x", "--kubeconfig", link.kubeconfig, "--namespace", namespace];
      const { code, stderr } = await runCli(["store", "import", "-", ...common, ...args], { input });
      expect(code).toBe(1);
      expect(stderr).not.toContain("hunter2");
      return stderr;
    };
    const good = '{ "web": { "k": "hunter2" } }';
    expect(await refusal(good, "--yes", "--budget", "1Gi")).toContain("--budget must be a whole number of MiB");
    expect(
      await Promise.all([
        refusal(good),
        refusal('{ "web": { "k": hunter2 } }', "--yes"),
        refusal(JSON.stringify({ web: { k: "hunter2", large: "x".repeat(300_000) } }), "--yes"),
        refusal(good, "--yes", "--namespace", "absent"),
        refusal(good, "--yes", "--kubeconfig", reader.kubeconfig),
      ]),
    ).toEqual([
      expect.stringMatching(/^error: Write 1 key to .*pepr-x-store in .*pass --yes to agree\n$/),
      expect.stringContaining("it is not valid JSON"),
      expect.stringContaining("a value may take 262144 bytes"),
      expect.stringContaining('There is no namespace "absent"'),
      expect.stringContaining("You may not list storebuckets"),
    ]);
    expect(link.requests.filter(({ path }) => path.includes("storebuckets"))).toEqual([]);
  });
});
