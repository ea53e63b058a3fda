import { expect, test } from "vitest";
import { onlySidecarRemains } from "../src/decision.js";

const rule = operator => ({
  restartPolicy: "Never",
  restartPolicyRules: [{ action: "Restart", exitCodes: { operator, values: [42] } }],
});

// Offline, because Kubernetes 1.34 accepts these fields only behind the feature gate ContainerRestartRules.
test.for([
  ["Never", { restartPolicy: "OnFailure" }, 1, false],
  ["OnFailure", { restartPolicy: "Never" }, 1, true],
  ["Never", rule("In"), 42, false],
  ["Never", rule("In"), 1, true],
  ["Never", rule("NotIn"), 42, true],
  ["Never", rule("NotIn"), 1, false],
])(
  "under %s, a container with %j that exited with %i has ended for good: %s",
  ([restartPolicy, own, exitCode, ended]) => {
    const spec = { restartPolicy, containers: [{ name: "work", ...own }, { name: "proxy" }] };
    const containerStatuses = [
      { name: "work", state: { terminated: { exitCode } } },
      { name: "proxy", state: { running: {} } },
    ];
    expect(onlySidecarRemains({ spec, status: { containerStatuses } }, "proxy")).toBe(ended);
  },
);
