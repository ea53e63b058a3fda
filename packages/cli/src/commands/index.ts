import type { Command } from "commander";
import * as audit from "./audit.js";
import * as build from "./build.js";
import * as check from "./check.js";
import * as crd from "./crd.js";
import * as deploy from "./deploy.js";
import * as describe from "./describe.js";
import * as dev from "./dev.js";
import * as format from "./format.js";
import * as init from "./init.js";
import * as kfc from "./kfc.js";
import * as monitor from "./monitor.js";
import * as store from "./store.js";
import * as undeploy from "./undeploy.js";
import * as update from "./update.js";
import * as uuid from "./uuid.js";
import * as why from "./why.js";

/** In the order of `--help`. Each registers its flags, and loads its code only when it runs. */
export const commands: readonly { register(program: Command): void }[] = [
  init,
  dev,
  check,
  audit,
  build,
  describe,
  deploy,
  undeploy,
  monitor,
  why,
  uuid,
  store,
  crd,
  kfc,
  format,
  update,
];
