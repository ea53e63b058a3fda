import { once } from "node:events";
import { createServer } from "node:http";
import { text as readText } from "node:stream/consumers";
import { fetch, fetchStatus, getOwnerRefFrom, PeprUtils, R, readVariable, sanitizeResourceName } from "@keelson/compat";
import * as ramda from "ramda";
import { getGlobalDispatcher, Headers, MockAgent, Request, setGlobalDispatcher } from "undici";
import { describe, expect, test } from "vitest";

test("R is all of Ramda, and fetchStatus has the status codes", () => {
  expect(Object.keys(R)).toEqual(Object.keys(ramda));
  expect(R.mergeDeepRight({ a: { b: 1 } }, { a: { c: 2 } })).toEqual({ a: { b: 1, c: 2 } });
  expect(fetchStatus.NOT_FOUND).toBe(404);
});

test.for([
  ["PEPR_MODE", { PEPR_MODE: "dev" }, { name: "PEPR_MODE", value: "dev" }],
  ["PEPR_MODE", { PEPR_MODE: "dev", KEELSON_MODE: "build" }, { name: "KEELSON_MODE", value: "build" }],
  ["PEPR_MODE", { PEPR_MODE: "dev", KEELSON_MODE: "" }, { name: "PEPR_MODE", value: "dev" }],
  ["PEPR_MODE", { PEPR_MODE: "" }, undefined],
  ["LOG_LEVEL", { LOG_LEVEL: "info", KEELSON_LOG_LEVEL: "debug" }, { name: "KEELSON_LOG_LEVEL", value: "debug" }],
] as const)("%s in %j reads as %j", ([name, env, expected]) => {
  expect(readVariable(env, name)).toEqual(expected);
});

test.for([
  ["My App_v2!!", "my-app-v2"],
  ["--a--b--", "a--b"],
  [`${"a".repeat(62)}.b`, "a".repeat(62)],
  ["9 lives", "9-lives"],
  ["é", ""],
])("%j is sanitized to %j", ([text, name]) => {
  expect(sanitizeResourceName(text)).toBe(name);
});

test("an owner reference has only the flags that were given", () => {
  const owner = { apiVersion: "v1", kind: "Pod", metadata: { name: "p", namespace: "n", uid: "u" } };
  const reference = { apiVersion: "v1", kind: "Pod", name: "p", uid: "u" };
  expect(getOwnerRefFrom(owner)).toStrictEqual([reference]);
  expect(getOwnerRefFrom(owner, false, true)).toStrictEqual([
    { ...reference, blockOwnerDeletion: false, controller: true },
  ]);
});

describe("PeprUtils", () => {
  test("decodes ASCII values in place, and skips the rest", () => {
    const secret = { data: { text: "YQpi", binary: "/wA=", accent: PeprUtils.base64Encode("é"), empty: "" } };
    const before = structuredClone(secret);
    const skipped = PeprUtils.convertFromBase64Map(secret);
    expect(skipped).toEqual(["binary", "accent"]);
    expect(secret.data).toEqual({ text: "a\nb", binary: "/wA=", accent: "w6k=", empty: "" });
    PeprUtils.convertToBase64Map(secret, skipped);
    expect(secret).toEqual(before);
    expect(PeprUtils.base64Decode("w6k=")).toBe("é");
  });

  test("gives an object without data an empty map", () => {
    const secret = {};
    expect(PeprUtils.convertFromBase64Map(secret)).toEqual([]);
    expect(secret).toEqual({ data: {} });
  });
});

describe("fetch", () => {
  test("parses JSON, gives other replies as text, and never rejects", async () => {
    const replies = {
      "/json": [200, "application/json; charset=utf-8", '{"a":1}'],
      "/text": [404, "text/plain", "gone"],
      "/broken": [200, "application/json", "{"],
      "/empty": [204, "application/json", ""],
    };
    const server = createServer((request, response) => {
      if (request.url === "/reset") return void request.socket.destroy();
      const [status, type, body] = replies[request.url];
      response.writeHead(status, { "content-type": type, connection: "close" }).end(body);
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    const url = `http://127.0.0.1:${server.address().port}`;

    expect(await fetch(`${url}/json`)).toMatchObject({ ok: true, status: 200, statusText: "OK", data: { a: 1 } });
    const text = await fetch(new URL("/text", url));
    expect(text).toMatchObject({ ok: false, status: 404, data: "gone" });
    expect(text.headers.get("content-type")).toBe("text/plain");
    expect(await fetch(`${url}/empty`)).toMatchObject({ ok: true, status: 204 });
    expect(await fetch(`${url}/broken`)).toMatchObject({ ok: false, status: 200, e: expect.any(SyntaxError) });
    expect(await fetch(`${url}/reset`)).toMatchObject({
      ok: false,
      status: 400,
      data: undefined,
      e: expect.any(Error),
    });
    expect(await fetch("not a URL")).toMatchObject({ ok: false, status: 400 });
    server.close();
  });

  test("sends its arguments as they were at the call", async ({ onTestFinished }) => {
    const server = createServer(async (request, response) => {
      const sent = [request.method, request.url, request.headers["x-page"], await readText(request)];
      response.writeHead(200, { connection: "close" }).end(sent.join(" "));
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => void server.close());
    const url = new URL(`http://127.0.0.1:${server.address().port}`);
    const plain = { method: "POST", headers: { "x-page": "" }, body: "" };
    const form = { method: "POST", headers: new Headers(), body: new URLSearchParams() };
    const bytes = { method: "POST", headers: [["x-page", ""]], body: Buffer.alloc(3) };

    const replies = ["1", "2"].flatMap(page => {
      url.pathname = plain.headers["x-page"] = bytes.headers[0][1] = page;
      form.headers.set("x-page", page);
      form.body.set("p", page);
      bytes.body.write((plain.body = `p=${page}`));
      return [plain, form, bytes, new Request(url, plain)].map(init => fetch(url, init));
    });
    expect((await Promise.all(replies)).map(({ data }) => data)).toEqual([
      ...Array(4).fill("POST /1 1 p=1"),
      ...Array(4).fill("POST /2 2 p=2"),
    ]);
  });

  test("goes through undici's global dispatcher", async ({ onTestFinished }) => {
    const real = getGlobalDispatcher();
    onTestFinished(() => setGlobalDispatcher(real));
    const mock = new MockAgent();
    mock.disableNetConnect();
    mock.get("http://127.0.0.1:8099").intercept({ path: "/joke", method: "POST", body: "please" }).reply(200, "mocked");
    setGlobalDispatcher(mock);
    expect((await fetch("http://127.0.0.1:8099/joke", { method: "POST", body: "please" })).data).toBe("mocked");
  });
});
