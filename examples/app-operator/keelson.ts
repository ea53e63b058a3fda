import { Module } from "keelson";
import manifest from "./package.json" with { type: "json" };
import { packages } from "./src/packages.js";

new Module(manifest, [packages]);
