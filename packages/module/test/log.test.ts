import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, mkdtempSync, openSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { a } from "@keelson/client";
import { expect, test } from "vitest";
import { admission, capability, define, request } from "./support.js";

/** Its output goes to a file, where writes are whole. */
async function run(before, after) {
  const source = `${before}; const { Log } = await import("@keelson/module"); ${after}`;
  const directory = mkdtempSync(join(tmpdir(), "keelson-log-"));
  const output = openSync(join(directory, "output"), "a");
  const options = { cwd: import.meta.dirname, env: {}, stdio: ["ignore", output, "pipe"] };
  const child = spawn(process.execPath, ["--input-type=module", "-e", source], options);
  closeSync(output);
  const [stderr] = await Promise.all([text(child.stderr), once(child, "exit")]);
  const lines = readFileSync(join(directory, "output"), "utf8").split("\n").slice(0, -1);
  rmSync(directory, { recursive: true });
  return { lines: lines.map(line => JSON.parse(line)), stderr };
}

const burst = `for (let n = 0; n < 500; n++) Log.info({ n }, "é".repeat(500));`;
const logged = Array.from({ length: 500 }, (_, n) => expect.objectContaining({ n, msg: "é".repeat(500) }));

test("the lines that wait go out in one write, so that the log keeps up with a busy event loop", async () => {
  const spy = `
    import fs from "node:fs";
    const { write } = fs;
    let largest = 0;
    fs.write = (fd, data, ...rest) => ((largest = Math.max(largest, Buffer.byteLength(data))), write(fd, data, ...rest));
    process.on("exit", () => console.error(largest))`;
  const { lines, stderr } = await run(spy, burst);
  expect(lines).toEqual(logged);
  expect(Number(stderr)).toBeGreaterThan(499_000);
});

test.for(["process.exit()", "Log.fatal('last'); process.kill(process.pid, 'SIGKILL')"])(
  "the lines that wait are written before %s",
  async ending => {
    const { lines } = await run("", burst + ending);
    // The first line was already on its way, on another thread.
    expect(lines.filter(({ n }) => n > 0)).toEqual(logged.slice(1));
  },
);

test("a test that has replaced process.stdout.write gets the lines", async () => {
  const { lines, stderr } = await run("process.stdout.write = line => process.stderr.write(line)", `Log.info("seen")`);
  expect([lines, JSON.parse(stderr).msg]).toEqual([[], "seen"]);
});

test("a handler's logger is a pino child of its own", async () => {
  const rules = capability();
  let bindings;
  rules
    .When(a.Pod)
    .IsCreated()
    .Alias("same")
    .Mutate((_pod, log) => {
      bindings = log.bindings();
      log.child({ step: 1 }).info("from a child");
      log.setBindings({ added: true });
      log.info("with more");
      log.level = "error";
      log.info("too low");
    });
  rules
    .When(a.Pod)
    .IsCreated()
    .Mutate((_pod, log) => log.info("from another"));
  const { admission: webhook, lines } = admission(define(rules));
  for (const uid of ["first", "second"]) await webhook.mutate(request({ name: "web" }, { uid }));

  expect(bindings).toEqual({ alias: "same", uid: "second" });
  expect(lines.filter(line => line.alias).map(({ uid, step, added, msg }) => ({ uid, step, added, msg }))).toEqual(
    ["first", "second"].flatMap(uid => [
      { uid, step: 1, msg: "from a child" },
      { uid, added: true, msg: "with more" },
      { uid, msg: "from another" },
    ]),
  );
});
