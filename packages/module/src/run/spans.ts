import type { ServedReview } from "@keelson/admission";
import { inSpan, isTracing, type KubernetesObject } from "@keelson/client";
import type { Entry } from "../plan/entries.js";

// Spans say which object, and never what it holds. So they carry no message of a denial or an error either.

/** A review or a conversion, as part of the API server's trace. The span includes the review's waiting. */
export function tracedReview(review: ServedReview, serve: () => Promise<number | undefined>): unknown {
  if (!isTracing()) return serve();
  return inSpan(review.route, { kind: "server", headers: review.headers }, async span => {
    const status = await serve();
    const { request, allowed } = review;
    span.set({
      "http.response.status_code": status,
      "keelson.review.uid": request?.uid,
      "keelson.review.operation": request?.operation,
      "keelson.review.allowed": allowed,
      ...(request && identityOf(request.kind.kind, request)),
    });
    if (status !== 200) span.fail(String(status ?? "dropped"));
  });
}

/**
 * Each run begins a trace: it may have many causes, and whatever happens to be active when it starts is none of them.
 * The span ends when the handler returns, and has failed if that threw, so a timeout that the handler ignores shows
 * only in the run's record. Watches are not spans.
 */
export function tracedRun<T>(action: string, entry: Entry, object: KubernetesObject, run: () => T): T {
  if (!isTracing()) return run();
  const attributes = { "keelson.binding": entry.name, ...identityOf(entry.kind.kind, object.metadata ?? {}) };
  return inSpan(`${action} ${entry.name}`, { kind: "root", attributes }, run);
}

export function tracedSchedule<T>(name: string, run: () => T): T {
  return inSpan(`schedule ${name}`, { kind: "root" }, run);
}

function identityOf(kind: string, { namespace, name }: { namespace?: string; name?: string }): Identity {
  return { "keelson.object.kind": kind, "k8s.namespace.name": namespace, "keelson.object.name": name };
}

type Identity = Record<string, string | undefined>;
