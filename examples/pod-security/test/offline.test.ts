import { offline } from "keelson/testing";
import { expect, test } from "vitest";
import manifest from "../package.json" with { type: "json" };
import { podSecurity } from "../src/pod-security.js";
import { exemption, pod } from "./support.js";

const capabilities = [podSecurity({ level: "baseline", defaults: true, trustedNamespace: "trusted" })];
const hostPid = (name: string) => pod({ name, namespace: "shop" }, { hostPID: true });

test.each([
  ["agent", "agent", true],
  ["agent", "agent-1", false],
  ["agent", "my-agent", false],
  ["*", "anything", true],
  ["agent-*", "agent-1", true],
  ["agent-*", "my-agent-1", false],
  ["*-agent", "log-agent-1", false],
  ["a*b*c", "a-b-b-c", true],
  ["a*b*c", "a-c", false],
  ["ab*ba", "aba", false],
  ["a.b", "a-b", false],
])("the pattern %s, for the name %s: %s", async (pattern, name, allowed) => {
  const objects = [exemption("e", ["host-namespaces"], { namespace: "shop", name: pattern }, { namespace: "trusted" })];
  expect(await offline({ manifest, capabilities, objects }).admit(hostPid(name))).toMatchObject({ allowed });
});

test("a policy's name sets its mode in package.json", async () => {
  const keelson = { ...manifest.keelson, validationModes: { "host-namespaces": "warn" } };
  const { allowed, warnings } = await offline({ manifest: { keelson }, capabilities }).admit(hostPid("agent"));
  expect([allowed, warnings]).toEqual([true, [expect.stringContaining("the pod sets hostPID")]]);
});
