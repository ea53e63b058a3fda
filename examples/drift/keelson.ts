import { Module } from "keelson";
import manifest from "./package.json" with { type: "json" };
import { drift } from "./src/drift.js";

new Module(manifest, [drift]);
