import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import type { IncomingMessage } from "node:http";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { issueCertificate } from "@keelson/certificates";
import { ApiError, type Client } from "@keelson/client";
import { writeKubeconfig } from "@keelson/control-plane";
import { messageOf } from "../output.js";

/** A kubeconfig through which a module can read what `client` can, and change nothing. */
export async function startReadOnlyProxy(client: Client): Promise<{ kubeconfig: string; close(): Promise<void> }> {
  const token = randomBytes(24).toString("hex");
  const tls = await issueCertificate({ hosts: ["127.0.0.1"] });

  const answer = async ({ method, url = "/", headers }: IncomingMessage): Promise<[number, string]> => {
    const { pathname: path, searchParams } = new URL(url, "https://127.0.0.1");
    if (headers.authorization !== `Bearer ${token}`) return failure(401, "Unauthorized");
    // A GET of these subresources reaches into a pod or a node, where it can do anything.
    const reachesIn = /^\/api\/v1\/(namespaces\/[^/]+\/)?[^/]+\/[^/]+\/(exec|attach|portforward|proxy)(\/|$)/.test(
      path,
    );
    if (method !== "GET" || reachesIn || searchParams.has("watch")) {
      return failure(403, `keelson audit lets handlers only get and list, so it refused ${method} ${path}`);
    }
    try {
      return [200, await client.request<string>({ method, path, query: Object.fromEntries(searchParams), text: true })];
    } catch (error) {
      if (error instanceof ApiError && error.answered) return [error.status, JSON.stringify(error.data)];
      return failure(502, messageOf(error));
    }
  };
  const server = createServer({ cert: tls.cert, key: tls.key }, (request, response) => {
    request.resume();
    void answer(request).then(([code, body]) =>
      response.writeHead(code, { "content-type": "application/json" }).end(body),
    );
  });
  await once(server.listen(0, "127.0.0.1"), "listening");

  const folder = await mkdtemp(join(tmpdir(), "keelson-"));
  const kubeconfig = join(folder, "kubeconfig");
  await writeKubeconfig(kubeconfig, { url: `https://127.0.0.1:${(server.address() as AddressInfo).port}`, token, tls });
  return {
    kubeconfig,
    async close() {
      server.close().closeAllConnections();
      await rm(folder, { recursive: true, force: true });
    },
  };
}

function failure(code: number, message: string): [number, string] {
  return [code, JSON.stringify({ apiVersion: "v1", kind: "Status", status: "Failure", code, message })];
}
