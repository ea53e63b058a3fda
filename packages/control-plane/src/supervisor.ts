import { spawn } from "node:child_process";
import { rm } from "node:fs/promises";
import { basename } from "node:path";
import { supervisorScript } from "./supervisor-script.js";

export interface Exit {
  /** The exit code, or the signal's name. */
  status: number | string;
  /** The last of what the program printed. */
  output: string;
}

export interface Child {
  readonly name: string;
  /** Never rejects. */
  readonly exited: Promise<Exit>;
  readonly running: boolean;
  kill(): Promise<Exit>;
}

/** A temporary directory and programs running in it, none of which outlive this process, however it ends. */
export interface Supervisor {
  readonly directory: string;
  run(command: string, args: readonly string[], env: NodeJS.ProcessEnv): Child;
  /** Resolves once the programs and the directory are gone. */
  stop(): Promise<void>;
}

type Report =
  | { type: "ready"; directory: string }
  | { type: "started"; id: number; pid: number | undefined }
  | ({ type: "exited"; id: number } & Exit);

/** The directory's path is `prefix` and a random ending. */
export async function supervise(prefix: string): Promise<Supervisor> {
  // Detached, so that Ctrl-C reaches only the owner, which may need the servers while it shuts down. The empty
  // environment keeps the owner's NODE_OPTIONS (a debugger, a loader) out.
  const supervisor = spawn(process.execPath, ["--eval", supervisorScript, prefix], {
    detached: true,
    env: {},
    stdio: ["ignore", "ignore", "pipe", "ipc"],
  });
  const children = new Map<number, { pid?: number; settle(exit: Exit): void }>();
  const send = (message: object): void => void supervisor.send(message, () => {});
  const closed = new Promise(resolve => supervisor.on("close", resolve));
  let complaint = "";
  supervisor.stderr?.on("data", text => (complaint += text));

  const directory = await new Promise<string>((resolve, reject) => {
    supervisor.on("error", reject);
    supervisor.on("close", () => {
      reject(new Error(`Could not set up ${prefix}*: ${/^\w*Error: (.*)/m.exec(complaint)?.[1] ?? complaint}`));
    });
    supervisor.on("message", (report: Report) => {
      if (report.type === "ready") return resolve(report.directory);
      const child = children.get(report.id);
      if (child && report.type === "started") child.pid = report.pid;
      if (child && report.type === "exited") child.settle(report);
    });
  });

  // Finds something to do only if the supervisor itself was killed.
  const cleared = closed.then(async () => {
    for (const child of children.values()) {
      if (child.pid) killGroup(child.pid);
      child.settle({ status: "SIGKILL", output: "Its supervisor ended." });
    }
    await rm(directory, { recursive: true, force: true, maxRetries: 5 });
  });
  cleared.catch(() => {});

  let nextId = 0;
  return {
    directory,
    run(command, args, env) {
      if (!supervisor.connected) throw new Error(`Cannot run ${basename(command)}: its supervisor has ended`);
      const id = nextId++;
      const exited = new Promise<Exit>(resolve => {
        children.set(id, {
          settle(exit) {
            children.delete(id);
            resolve(exit);
          },
        });
      });
      send({ type: "run", id, command, args, env });
      return {
        name: basename(command),
        exited,
        get running() {
          return children.has(id);
        },
        kill() {
          send({ type: "kill", id });
          return exited;
        },
      };
    },
    stop() {
      send({ type: "end" });
      return cleared;
    },
  };
}

function killGroup(pid: number): void {
  try {
    process.kill(-pid, "SIGKILL");
  } catch {
    // It has ended already.
  }
}
