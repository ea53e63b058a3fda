import { Module } from "keelson";
import manifest from "./package.json" with { type: "json" };
import { podSecurity } from "./src/pod-security.js";

new Module(manifest, [podSecurity({ level: "restricted", defaults: true, trustedNamespace: "policy-exemptions" })]);
