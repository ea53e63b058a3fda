import { addAbortListener, once } from "node:events";
import { PassThrough } from "node:stream";
import { Exec as Executor, KubeConfig, type V1Status } from "@kubernetes/client-node";

export interface Command {
  namespace: string;
  pod: string;
  container: string;
  command: string[];
}

/** Runs a command in a container, and resolves only if it exited with 0. */
export type Exec = (command: Command, signal: AbortSignal) => Promise<void>;

export const exec: Exec = async ({ namespace, pod, container, command }, signal) => {
  const config = new KubeConfig();
  config.loadFromDefault();

  // The server insists on at least one stream.
  const output = new PassThrough().resume();
  let result: V1Status | undefined;
  const connecting = new Executor(config).exec(
    namespace,
    pod,
    container,
    command,
    output,
    null,
    null,
    false,
    status => {
      result = status;
    },
  );
  const finished = connecting.then(
    async socket => {
      await once(socket, "close", { signal }).finally(() => socket.terminate());
    },
    // A refused connection arrives as a WebSocket event, which holds the request's credentials.
    ({ message }: { message: string }) => Promise.reject(new Error(`Could not exec in ${container}: ${message}`)),
  );
  // The library cannot abort a connection that is still being opened.
  await Promise.race([finished, new Promise(resolve => addAbortListener(signal, resolve))]);
  signal.throwIfAborted();

  if (result?.status !== "Success") {
    throw new Error(`${command.join(" ")} failed in ${container}: ${result?.message ?? "the connection closed early"}`);
  }
};
