import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { Client, setDefaultClient } from "@keelson/client";
import { writeEvent } from "@keelson/compat";
import { expect } from "vitest";
import { test } from "../../../tools/test-support/src/index.js";

const options = { eventType: "Normal", eventReason: "Checked", reportingComponent: "tests", reportingInstance: "one" };

test("writeEvent records an Event about an object, namespaced or not", async ({ cluster, api, namespace }) => {
  setDefaultClient(new Client({ kubeconfig: cluster.kubeconfig }));
  const map = await api("POST", `/api/v1/namespaces/${namespace}/configmaps`, { metadata: { name: "c" } });
  await writeEvent(map, { message: "hello", type: "Warning" }, options);
  await writeEvent(await api("GET", `/api/v1/namespaces/${namespace}`), {}, options);

  expect((await api("GET", `/api/v1/namespaces/${namespace}/events`)).items).toMatchObject([
    {
      metadata: { generateName: "c" },
      involvedObject: { apiVersion: "v1", kind: "ConfigMap", name: "c", namespace, uid: map.metadata.uid },
      firstTimestamp: expect.any(String),
      message: "hello",
      type: "Warning",
      reason: "Checked",
      reportingComponent: "tests",
      reportingInstance: "one",
    },
  ]);
  const { items } = await api(
    "GET",
    `/api/v1/namespaces/default/events?fieldSelector=involvedObject.name=${namespace}`,
  );
  expect(items).toMatchObject([{ type: "Normal" }]);
});

test("the built package has all of Ramda, and loads neither its files nor undici", async () => {
  const program = `const { R } = require("@keelson/compat");
    const session = new (require("node:inspector").Session)(); session.connect();
    const heavy = [];
    session.on("Debugger.scriptParsed", ({ params }) => /node_modules.(ramda|undici)/.test(params.url) && heavy.push(params.url));
    session.post("Debugger.enable");
    const before = heavy.length;
    const names = Object.keys(require("ramda"));
    console.log(before, heavy.length > 0, names.every(name => name in R), R.add(1)(2));`;
  const { stdout } = await promisify(execFile)(process.execPath, ["-e", program], {
    cwd: import.meta.dirname,
    env: {},
  });
  expect(stdout).toBe("0 true true 3\n");
});
