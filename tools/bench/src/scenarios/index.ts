import type { Scenario } from "../scenario.js";
import { largeSecrets, manySecrets, pods } from "./cache.js";
import { churn } from "./churn.js";
import { exceptions } from "./exceptions.js";
import { reconcile } from "./reconcile.js";
import { records } from "./records.js";
import { references } from "./references.js";
import { reports } from "./reports.js";
import { bindings, largeReview, reviews } from "./reviews.js";
import { start } from "./start.js";
import { keys, store } from "./store.js";
import { fresh, objects, sync } from "./watch.js";

/** In the order of running. Those that leave the API server holding a lot come late, so that it slows no other. */
export const scenarios: readonly Scenario[] = [
  ...[reviews, reconcile, sync, store, start],
  ...[bindings, exceptions, records, largeReview, fresh, references, keys, objects],
  ...[reports, pods, manySecrets, largeSecrets],
  churn,
];
