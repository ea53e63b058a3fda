// The module under test. It uses only what users have, apart from listening for who has the work.
import { writeSync } from "node:fs";
import { Capability, Module } from "keelson";
import { recorder } from "../history.js";
import { factsFd, leaderShard, moduleId } from "../names.js";
import { recordStalls } from "../stalls.js";
import { isOlder, Site } from "./kinds.js";
import { addOperator } from "./operator.js";
import { addPolicies } from "./policies.js";
import { keepWriting } from "./writer.js";

const self = process.env.SOAK_PROCESS ?? "";
// Synchronous, so that a killed process has reported all that it did.
const record = recorder(self, fact => writeSync(factsFd, `${JSON.stringify(fact)}\n`));
recordStalls(record);
// The campaign holds the other end, so this process goes with it, however that ends.
process.stdin.on("end", () => process.exit(1)).resume();

const capability = new Capability({ name: moduleId, crds: [Site] });
addOperator(capability, record);
addPolicies(capability, record);
keepWriting(capability.Store, self, record);

const sharding = process.env.SOAK_SHARDING === "true";
const version = isOlder ? "1.0.0" : "1.1.0";
const module = new Module({ version, keelson: { uuid: moduleId, onError: "reject", sharding } }, [capability]);
record("described", { description: module.describe() });
const { runtime } = module;
runtime?.worker?.election
  ?.prependListener("leading", ({ continued }) => record("leading", { continued }))
  .on("paused", () => record("paused", {}));
runtime?.worker?.sharding
  ?.prependListener("leading", () => record("leading", { continued: false, shards: [leaderShard] }))
  .on("shards", ({ change, shards }) => {
    if (change === "taken" || change === "continued") record("leading", { continued: change === "continued", shards });
    else record("paused", { shards, gave: change === "given" });
  });
