import { Module } from "keelson";
import manifest from "./package.json" with { type: "json" };
import { exec } from "./src/exec.js";
import { jobSidecars } from "./src/job-sidecars.js";

new Module(manifest, [jobSidecars(exec)]);
