import type { Scenario } from "../scenario.js";
import { largeSecrets, manySecrets, pods } from "./cache.js";
import { churn } from "./churn.js";
import { exceptions } from "./exceptions.js";
import { floor } from "./floor.js";
import { podCache, publisher } from "./go.js";
import { latency } from "./latency.js";
import { reconcile } from "./reconcile.js";
import { records } from "./records.js";
import { references } from "./references.js";
import { reports } from "./reports.js";
import { bindings, largeReview, reviews } from "./reviews.js";
import { shards } from "./shards.js";
import { start } from "./start.js";
import { keys, store } from "./store.js";
import { fresh, objects, sync } from "./watch.js";

/** In the order of running. Those that leave the API server holding a lot come late, so that it slows no other. */
export const scenarios: readonly Scenario[] = [
  ...[reviews, reconcile, sync, store, start, publisher, podCache],
  ...[floor, bindings, exceptions, records, latency, largeReview, fresh, references, keys, objects, shards],
  ...[reports, pods, manySecrets, largeSecrets],
  churn,
];
