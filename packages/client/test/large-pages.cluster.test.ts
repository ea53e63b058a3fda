import { constants } from "node:buffer";
import { createServer } from "node:http";
import { Readable } from "node:stream";
import { Client } from "@keelson/client";
import { kubeconfig, listen, save, test } from "./support.js";

// A real server would need 400 MB of Secrets for this.
test("a page that no string can hold is asked for again at half the size", async ({
  directory,
  onTestFinished,
  expect,
}) => {
  const limits = [];
  const padding = Buffer.alloc(2 ** 20, " ");
  const server = createServer((request, response) => {
    const limit = new URL(request.url, "http://localhost").searchParams.get("limit");
    response.setHeader("content-type", "application/json");
    if (!limit)
      return response.end(JSON.stringify({ resources: [{ name: "secrets", kind: "Secret", namespaced: true }] }));
    limits.push(limit);
    const pieces = limit === "500" ? Array(Math.ceil(constants.MAX_STRING_LENGTH / padding.length)).fill(padding) : [];
    Readable.from([...pieces, JSON.stringify({ metadata: {}, items: [{ metadata: { name: "a" } }] })]).pipe(response);
  });
  const config = kubeconfig({ server: `http://127.0.0.1:${await listen(server, onTestFinished)}` }, {});
  const client = new Client({ kubeconfig: await save(directory, "kubeconfig", config), timeoutMs: 150_000 });
  onTestFinished(() => client.close());

  const { items } = await client.list({ group: "", version: "v1", kind: "Secret" });
  expect([limits, items]).toEqual([["500", "250"], [{ apiVersion: "v1", kind: "Secret", metadata: { name: "a" } }]]);
});
