/**
 * The supervisor's program. It is text, not a file, so that it survives any bundler.
 *
 * It makes a directory and runs programs in it. However its owner ends, the system closes their channel; it then kills
 * the programs, waits for them, and removes the directory. Each program leads a process group, which ends with it.
 */
export const supervisorScript = `
const { spawn } = require("node:child_process");
const { mkdtempSync, rmSync } = require("node:fs");

const directory = mkdtempSync(process.argv[1]);
const running = new Map();
let ending = false;

const tell = message => process.send(message, () => {});

function kill(child) {
  try {
    process.kill(-child.pid, "SIGKILL");
  } catch {
    child.kill("SIGKILL");
  }
}

function run({ id, command, args, env }) {
  const child = spawn(command, args, { cwd: directory, env, detached: true, stdio: ["ignore", "pipe", "pipe"] });
  let output = "";
  const remember = text => (output = (output + text).slice(-4000));
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding("utf8").on("data", remember);
  running.set(id, child);
  tell({ type: "started", id, pid: child.pid });
  child.on("error", error => remember(error.message));
  child.on("exit", () => kill(child));
  child.on("close", (code, signal) => {
    running.delete(id);
    tell({ type: "exited", id, status: signal ?? code, output });
    if (ending) end();
  });
}

function end() {
  ending = true;
  if (running.size > 0) return running.forEach(kill);
  rmSync(directory, { recursive: true, force: true, maxRetries: 5 });
  process.exit();
}

process.on("message", message => {
  if (message.type === "end") end();
  else if (message.type === "kill") running.has(message.id) && kill(running.get(message.id));
  else if (!ending) {
    try {
      run(message);
    } catch (error) {
      tell({ type: "exited", id: message.id, status: error.code, output: error.message });
    }
  }
});
for (const event of ["disconnect", "SIGINT", "SIGTERM", "SIGHUP"]) process.on(event, end);
if (process.connected) tell({ type: "ready", directory });
else end();
`;
