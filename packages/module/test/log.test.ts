import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { a } from "@keelson/client";
import { expect, test } from "vitest";
import { admission, capability, define, request } from "./support.js";

function start(body, before = "") {
  const source = `import fs from "node:fs"; ${before}; const { Log } = await import("@keelson/module"); ${body}`;
  return spawn(process.execPath, ["--input-type=module", "-e", source], { cwd: import.meta.dirname, env: {} });
}

const linesOf = async stream =>
  (await text(stream))
    .split("\n")
    .slice(0, -1)
    .map(line => JSON.parse(line));

test("lines are written without a round of the event loop, so that none pile up in a busy process", async () => {
  const child = start(`
    for (let n = 0; n < 30; n++) Log.info({ n }, "x".repeat(1000));
    process.kill(process.pid, "SIGKILL");`);
  expect(await linesOf(child.stdout)).toHaveLength(30);
});

test.for(["", "process.exit()", "throw new Error()", "Log.fatal('last'); process.kill(process.pid, 'SIGKILL')"])(
  "a full pipe halts nothing, and gets every line whole and in order, before the end `%s`",
  async ending => {
    // Far more than a pipe holds, in lines of which it takes only a part. Nobody reads until they are all logged.
    const child = start(`
      for (let n = 0; n < 50; n++) Log.info({ n }, "é".repeat(50_000));
      fs.writeSync(2, "logged");
      ${ending}`);
    await once(child.stderr, "data");
    const lines = await linesOf(child.stdout);
    const logged = Array.from({ length: 50 }, (_, n) => [n, 50_000]);
    if (ending.includes("fatal")) logged.push([undefined, 4]);
    expect(lines.map(({ n, msg }) => [n, msg.length])).toEqual(logged);
  },
);

test.for([
  "Log.flush(() => { Log.info('on'); process.exit() })",
  "process.on('exit', () => Log.info('on')); process.exit()",
])("past 32 MiB for a stalled reader, lines are counted and not kept, before `%s`", async ending => {
  const child = start(`
      for (let n = 0; n < 100; n++) Log.info({ n }, "x".repeat(2 ** 20));
      fs.writeSync(2, "logged");
      ${ending}`);
  await once(child.stderr, "data");
  const lines = await linesOf(child.stdout);
  const kept = lines.slice(0, -3).map(({ n }) => n);
  expect(kept).toEqual([...Array(33).keys()]);
  expect(lines.slice(-3)).toMatchObject([{ level: 50, lines: 66 }, { n: 99 }, { msg: "on" }]);
});

test("a line that is logged during the exit is written, however long", async () => {
  const child = start(`process.on("exit", () => Log.info("x".repeat(5_000_000)))`);
  expect((await linesOf(child.stdout)).map(({ msg }) => msg.length)).toEqual([5_000_000]);
});

test("a process outlives the reader of its log", async () => {
  const child = start(`process.stdin.on("data", () => Log.info("unheard"))`);
  child.stdout.destroy();
  await once(child.stdout, "close");
  child.stdin.end("go");
  expect(await once(child, "exit")).toEqual([0, null]);
});

test("a test that has replaced process.stdout.write gets the lines", async () => {
  const child = start(`Log.info("seen")`, "process.stdout.write = line => process.stderr.write(line)");
  expect(await Promise.all([child.stdout, child.stderr].map(linesOf))).toMatchObject([[], [{ msg: "seen" }]]);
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
