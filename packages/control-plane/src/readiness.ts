import { randomInt } from "node:crypto";
import { createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import type { Child } from "./supervisor.js";

class PortTakenError extends Error {}

/** Resolves once `probe` does. A child that exits first, or runs out of time, fails it with its last output. */
export async function untilReady(child: Child, probe: () => Promise<unknown>, timeoutMs: number): Promise<void> {
  let lastFailure = "no answer";
  const polling = async (): Promise<"ready" | "exited"> => {
    while (child.running) {
      try {
        await probe();
        return "ready";
      } catch (error) {
        lastFailure = (error as Error).message;
        await sleep(100);
      }
    }
    return "exited";
  };
  const timer = new AbortController();
  const outcome = await Promise.race([
    polling(),
    child.exited.then(() => "exited"),
    sleep(timeoutMs, "late", { signal: timer.signal }),
  ]);
  timer.abort();
  if (outcome === "ready") return;

  const { status, output } = await child.kill();
  const problem =
    outcome === "late" ? `was not ready within ${timeoutMs} ms (${lastFailure})` : `exited (${status}) while starting`;
  const Failure = output.includes("address already in use") ? PortTakenError : Error;
  throw new Failure(`${child.name} ${problem}. Its last output:\n${output.trim()}`);
}

/** Another process can take a free port before the server binds it; `start` then runs again with a new one. */
export async function onFreePort<T>(start: (port: number) => Promise<T>): Promise<T> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await start(await freePort());
    } catch (error) {
      if (!(error instanceof PortTakenError) || attempt === 5) throw error;
    }
  }
}

/** Below the range that the system hands out, so that nobody is given the port while its server restarts. */
async function freePort(): Promise<number> {
  for (let attempt = 1; ; attempt++) {
    const port = randomInt(20_000, 30_000);
    const server = createServer(socket => socket.destroy());
    try {
      await new Promise<void>((resolve, reject) => server.on("error", reject).listen(port, "127.0.0.1", resolve));
      await new Promise(resolve => server.close(resolve));
      return port;
    } catch (error) {
      if (attempt === 100) throw error;
    }
  }
}
