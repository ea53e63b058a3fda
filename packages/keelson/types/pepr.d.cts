// The types that Pepr modules import from within Pepr's own folders.
// eslint-disable-next-line @typescript-eslint/ban-ts-comment -- See index.d.cts.
// @ts-ignore
import type { GenericClass, WatchEvent } from "../dist/index.js";

// eslint-disable-next-line @typescript-eslint/ban-ts-comment -- See index.d.cts.
// @ts-ignore
export type { AdmissionRequest, MutateResponse, ValidateResponse } from "../dist/index.js";

interface Payloads<T> {
  connect: string;
  data: T;
  list: { apiVersion?: string; kind?: string; metadata?: { resourceVersion?: string }; items: T[] };
  reconnect: number;
  reconnect_pending: undefined;
  inc_resync_failure_count: number;
  old_resource_version: string;
  cache_miss: string;
  init_cache_miss: string;
  abort: Error;
  data_error: Error;
  give_up: Error;
  list_error: Error;
  network_error: Error;
  watch_error: Error;
}

/** What a listener of a watch's event receives. It goes by the event's text, so any copy of the enum will do. */
export type WatchEventArgs<Event extends string, T extends GenericClass> = Payloads<InstanceType<T>>[`${Event}` &
  `${WatchEvent}`];
