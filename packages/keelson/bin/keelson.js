#!/usr/bin/env node
import { main } from "@keelson/cli";

await main(process.argv.slice(2));
