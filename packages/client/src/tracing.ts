import type { ContextManager, Span, TextMapGetter, TextMapPropagator, TracerProvider } from "@opentelemetry/api";
import { attempt } from "./thrown.js";

/**
 * Where every 1.x copy of `@opentelemetry/api` keeps what an SDK has registered. Reading it here, and importing only
 * types, costs a process without an SDK nothing. It also works with the SDK's own copy of any version, whereas a copy of
 * ours that was newer than that one would silently record nothing.
 */
const registry: unique symbol = Symbol.for("opentelemetry.js.api.1");
const host = globalThis as {
  [registry]?: { trace?: TracerProvider; context?: ContextManager; propagation?: TextMapPropagator };
};

/** The values of the API's `SpanKind` and `SpanStatusCode`. */
const spanKinds = { root: 0, server: 1, client: 2 };
const errorStatus = 2;

type Attributes = Record<string, string | number | boolean | undefined>;
type Headers = Readonly<Record<string, string | string[] | undefined>>;

export interface SpanOptions {
  /** `root` begins a trace, `server` continues the one in `headers`, and `client` the active one. */
  kind: keyof typeof spanKinds;
  headers?: Headers;
  attributes?: Attributes;
}

export interface OpenSpan {
  set(attributes: Attributes): void;
  /** Marks it as failed, with a word for the sort of failure. */
  fail(type: string): void;
}

const noSpan: OpenSpan = { set() {}, fail() {} };
const getter: TextMapGetter<Headers> = { keys: Object.keys, get: (headers, name) => headers[name] };

/** Whether an OpenTelemetry SDK has registered itself. */
export function isTracing(): boolean {
  return host[registry]?.trace !== undefined;
}

/**
 * Calls `work` in an active span, which ends when it returns or its promise settles. Of an error only the class is
 * recorded, since a message may quote an object. Without an SDK, it only calls `work`.
 */
export function inSpan<T>(name: string, { kind, headers, attributes }: SpanOptions, work: (span: OpenSpan) => T): T {
  const { trace, context, propagation } = host[registry] ?? {};
  if (!trace) return work(noSpan);
  const tracer = trace.getTracer("keelson");
  const options = { kind: spanKinds[kind], root: kind === "root", attributes };
  const run = (span: Span): T => within(span, work);
  const parent = headers && context && propagation?.extract(context.active(), headers, getter);
  return parent ? tracer.startActiveSpan(name, options, parent, run) : tracer.startActiveSpan(name, options, run);
}

/** The headers that carry the active trace to another service. */
export function traceHeaders(): Record<string, string> {
  const { context, propagation } = host[registry] ?? {};
  const headers: Record<string, string> = {};
  if (context) propagation?.inject(context.active(), headers, { set: (_, name, value) => (headers[name] = value) });
  return headers;
}

function within<T>(span: Span, work: (span: OpenSpan) => T): T {
  const fail = (type: string): void => void span.setAttribute("error.type", type).setStatus({ code: errorStatus });
  const failed = (thrown: unknown): never => {
    fail(classOf(thrown));
    span.end();
    throw thrown;
  };
  const ended = <R>(result: R): R => (span.end(), result);
  try {
    const result = work({ set: attributes => void span.setAttributes(attributes), fail });
    const isPending = typeof (result as Partial<PromiseLike<unknown>> | undefined)?.then === "function";
    return isPending ? (Promise.resolve(result).then(ended, failed) as T) : ended(result);
  } catch (thrown) {
    return failed(thrown);
  }
}

/** Even asking can throw, as for a revoked proxy. */
function classOf(thrown: unknown): string {
  return attempt(() => (thrown instanceof Error ? thrown.constructor.name : undefined)) ?? typeof thrown;
}
