import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdir, writeFile } from "node:fs/promises";
import { request } from "node:https";
import { dirname } from "node:path";

/** Writes an executable Node script. */
export async function script(path: string, source = "") {
  await mkdir(dirname(path), { recursive: true });
  await writeFile(path, `#!${process.execPath}\n${source}`, { mode: 0o755 });
  return path;
}

/** The processes, zombies aside, whose command line mentions `text`. */
export function processesMentioning(text: string) {
  return execFileSync("ps", ["-A", "-ww", "-o", "pid=,args="], { encoding: "utf8" })
    .split("\n")
    .filter(line => line.includes(text))
    .map(line => ({ pid: parseInt(line), line }));
}

/** Opens a watch on a connection of its own, and records what becomes of it. */
export async function watch(access, path: string) {
  const headers = { authorization: `Bearer ${access.token}` };
  const outgoing = request(access.url + path, { headers, ca: access.tls.ca, agent: false });
  const seen = {
    chunks: [] as Buffer[],
    error: undefined,
    closed: false,
    events: () =>
      Buffer.concat(seen.chunks)
        .toString()
        .split("\n")
        .slice(0, -1)
        .map(line => JSON.parse(line)),
    names: () => seen.events().map(event => event.object.metadata.name),
    close: () => outgoing.destroy(),
  };
  const failed = error => (seen.error ??= error);
  outgoing.on("error", failed).end();
  const [response] = await once(outgoing, "response");
  response.on("data", chunk => seen.chunks.push(chunk));
  response.on("error", failed).on("close", () => (seen.closed = true));
  return seen;
}
