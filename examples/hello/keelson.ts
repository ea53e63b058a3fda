import { Module } from "keelson";
import manifest from "./package.json" with { type: "json" };
import { hello } from "./src/hello.js";

new Module(manifest, [hello]);
