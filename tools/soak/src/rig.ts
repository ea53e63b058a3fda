import type { ControlPlane, ExtraApiServer } from "@keelson/control-plane";
import type { Cluster } from "./cluster.js";
import type { Fact, Recorder } from "./history.js";
import type { LeakScanner } from "./leaks.js";
import type { Sharding } from "./options.js";
import type { Service } from "./service.js";

/** What the parts of one run share. */
export interface Rig {
  seed: number;
  sharding: Sharding;
  plane: ControlPlane;
  second: ExtraApiServer | undefined;
  cluster: Cluster;
  /** Stands between the API server and the admission replicas. */
  webhooks: Service;
  tlsFiles: { cert: string; key: string };
  history: Fact[];
  record: Recorder;
  leaks: LeakScanner;
  log(line: string): void;
  /** Aborts when the run ends, for whatever reason. */
  signal: AbortSignal;
}
