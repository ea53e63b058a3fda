// prom-client's index also loads its process metrics, OpenTelemetry, clustering and push client: most of its cost.
import type * as library from "prom-client";
// @ts-expect-error Only the index has types.
import counter from "prom-client/lib/counter.js";
// @ts-expect-error Only the index has types.
import gauge from "prom-client/lib/gauge.js";
// @ts-expect-error Only the index has types.
import registry from "prom-client/lib/registry.js";
// @ts-expect-error Only the index has types.
import summary from "prom-client/lib/summary.js";

export type Counter = library.Counter;
export type Gauge = library.Gauge;
export type Registry = library.Registry;
export type Summary = library.Summary;

export const Counter: typeof library.Counter = counter;
export const Gauge: typeof library.Gauge = gauge;
export const Registry: typeof library.Registry = registry;
export const Summary: typeof library.Summary = summary;
