import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, readdir } from "node:fs/promises";
import { join } from "node:path";
import { startControlPlane } from "@keelson/control-plane";
import { describe } from "vitest";
import { test as base } from "../../../tools/test-support/src/index.js";
import { processesMentioning, script } from "./support.js";

// Stand-ins for the servers: how processes end does not depend on what they serve, and real ones take seconds each.
const healthy = `
  const { readFileSync } = require("node:fs");
  const port = /(?:secure-port=|listen-client-urls=\\S+:)(\\d+)/.exec(process.argv.join(" "))[1];
  require("node:https")
    .createServer({ cert: readFileSync("tls.crt"), key: readFileSync("tls.key") }, (_, response) => response.end("ok"))
    .listen(port, "127.0.0.1");
  process.on("SIGTERM", () => {});
`;
const silent = `console.log("still thinking"); setInterval(() => {}, 1000);`;

const test = base.extend({
  async env({ directory }, use) {
    await script(join(directory, "etcd"), healthy);
    await script(join(directory, "kube-apiserver"), healthy);
    const TMPDIR = join(directory, "temporary files");
    await mkdir(TMPDIR);
    await use({ KUBEBUILDER_ASSETS: directory, HOME: directory, TMPDIR, KEELSON_ENVTEST_INDEX: "off" });
  },
  async leftovers({ directory, env }, use) {
    await use(async () => [...processesMentioning(directory), ...(await readdir(env.TMPDIR))]);
  },
});

/** A process, in a group of its own as under a shell, that starts a control plane and then evaluates what it is sent. */
function startOwner(env, options = "") {
  const source = `
    import { startControlPlane } from ${JSON.stringify(new URL("../dist/index.js", import.meta.url))};
    const abort = new AbortController();
    process.on("message", code => eval(code));
    const plane = await startControlPlane({ signal: abort.signal, ${options} }).catch(error => error);
    process.send(plane.url ?? plane.message);
  `;
  const stdio = ["ignore", "ignore", "ignore", "ipc"];
  const owner = spawn(process.execPath, ["--input-type=module", "--eval", source], { env, stdio, detached: true });
  return Object.assign(owner, { outcome: once(owner, "message").then(([message]) => message) });
}

const slowly = { interval: 200 };

describe.concurrent("nothing is left after", () => {
  test.for([
    ["process.exit()", owner => owner.send("process.exit()")],
    ["an uncaught error", owner => owner.send("throw new Error()")],
    ["Ctrl-C", owner => process.kill(-owner.pid, "SIGINT")],
    ["SIGTERM", owner => owner.kill("SIGTERM")],
    ["SIGKILL of the owner's whole group", owner => process.kill(-owner.pid, "SIGKILL")],
    ["an abort, and the owner ends by itself", owner => owner.send("abort.abort(); process.disconnect()")],
    [
      "a stop that overtakes addApiServer(), and the owner ends by itself",
      owner => owner.send("plane.addApiServer().catch(() => {}); plane.stop(); process.disconnect()"),
    ],
  ])("%s", async ([, end], { env, leftovers, expect }) => {
    const owner = startOwner(env);
    expect(await owner.outcome).toMatch(/^https:\/\/127\.0\.0\.1:/);
    expect(await leftovers()).toHaveLength(4);
    end(owner);
    await once(owner, "exit");
    await expect.poll(leftovers, slowly).toEqual([]);
  });

  test("SIGKILL of the supervisor", async ({ env, leftovers, expect, onTestFinished }) => {
    const owner = startOwner(env);
    onTestFinished(() => void owner.kill());
    await owner.outcome;
    process.kill(processesMentioning(env.TMPDIR)[0].pid, "SIGKILL");
    await expect.poll(leftovers, slowly).toEqual([]);
  });

  test("SIGKILL during the start", async ({ directory, env, leftovers, expect }) => {
    const apiServer = await script(join(directory, "kube-apiserver"), silent);
    const owner = startOwner(env);
    await expect.poll(() => processesMentioning(apiServer), slowly).toHaveLength(1);
    owner.kill("SIGKILL");
    await expect.poll(leftovers, slowly).toEqual([]);
  });

  test("an abort during the start", async ({ directory, env, leftovers, expect, onTestFinished }) => {
    const apiServer = await script(join(directory, "kube-apiserver"), silent);
    const owner = startOwner(env);
    onTestFinished(() => void owner.kill());
    await expect.poll(() => processesMentioning(apiServer), slowly).toHaveLength(1);
    owner.send('abort.abort(new Error("changed my mind"))');
    expect(await owner.outcome).toBe("changed my mind");
    expect(await leftovers()).toEqual([]);
  });

  test.for([
    [
      "a server that exits",
      ["kube-apiserver", `console.error("unknown flag"); process.exit(3)`, ""],
      /^kube-apiserver exited \(3\) while starting. Its last output:\nunknown flag$/,
    ],
    ["a server that never answers", ["etcd", silent, "startTimeoutMs: 300"], /^etcd was not ready within 300 ms/],
  ])("%s", async ([, [name, source, options], message], { directory, env, leftovers, expect, onTestFinished }) => {
    await script(join(directory, name), source);
    const owner = startOwner(env, options);
    onTestFinished(() => void owner.kill());
    expect(await owner.outcome).toMatch(message);
    expect(await leftovers()).toEqual([]);
  });
});

test("a temporary folder that does not exist is named", async ({ directory, env, expect, onTestFinished }) => {
  const owner = startOwner({ ...env, TMPDIR: join(directory, "absent") });
  onTestFinished(() => void owner.kill());
  expect(await owner.outcome).toMatch(/^Could not set up .*absent.*ENOENT/);
});

test("bad options are refused by name", async ({ env, expect }) => {
  await expect(startControlPlane({ env, startTimeoutMs: 0 })).rejects.toThrow(/^startTimeoutMs must .* received 0$/);
  await expect(startControlPlane({ env, apiServerArgs: "-v" })).rejects.toThrow(
    /^apiServerArgs must .* received '-v'$/,
  );
});
