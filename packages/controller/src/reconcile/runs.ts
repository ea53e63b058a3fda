import { kindOf, type Client } from "@keelson/client";
import type { Call } from "@keelson/queue";
import type { Contexts, ReconcileContext } from "../context/contexts.js";
import type { Stored } from "../objects.js";
import type { Written } from "./own-writes.js";

export interface WriteObserver {
  sending(parentUid: string, fieldManager?: string): void;
  wrote(parentUid: string, written: Stored, what: Written): void;
  answered(parentUid: string): void;
}

/** Reports the updates of `parent` that are sent through the client itself, until the result is called. */
export function observeUpdates(client: Client, parent: Stored, observer: WriteObserver): () => void {
  const { uid, name, namespace } = parent.metadata;
  return client.onUpdate(({ kind, at, fieldManager, reply }) => {
    if (at.name !== name || (namespace && at.namespace !== namespace) || kindOf(kind).kind !== parent.kind) return;
    observer.sending(uid, fieldManager);
    void (reply as Promise<Stored>).then(
      written => {
        const same = written?.metadata?.uid === uid && written.apiVersion === parent.apiVersion;
        if (same) observer.wrote(uid, written, "status");
        observer.answered(uid);
      },
      () => observer.answered(uid),
    );
  });
}

/**
 * Calls a handler with its context, which is opened only if the handler uses it. The call lasts until its writes are
 * answered, awaited or not, so that they can neither overlap the object's next call nor fail unnoticed.
 */
export async function runWithContext(
  run: { contexts: Contexts<Stored>; observer: WriteObserver; parent: Stored; call: Pick<Call, "signal"> },
  handler: (context: ReconcileContext<Stored>) => unknown,
): Promise<unknown> {
  const { contexts, observer, parent, call } = run;
  const { uid } = parent.metadata;
  let opened: ReconcileContext<Stored> | undefined;
  let unanswered: Set<Promise<unknown>> | undefined;

  const open = (): ReconcileContext<Stored> =>
    (opened ??= contexts.open({
      parent,
      signal: call.signal,
      onWrite: (written, what) => observer.wrote(uid, written as Stored, what),
    }));
  const write = <R>(send: () => Promise<R>): Promise<R> => {
    observer.sending(uid);
    const reply = new Promise<R>(resolve => resolve(send()));
    const done = (): void => {
      unanswered!.delete(reply);
      observer.answered(uid);
    };
    (unanswered ??= new Set()).add(reply);
    reply.then(done, done);
    return reply;
  };

  try {
    const result = await handler({
      get signal() {
        return call.signal;
      },
      apply: (kind, object) => write(() => open().apply(kind, object)),
      prune: () => write(() => open().prune()),
      status: status => write(() => open().status(status)),
      event: event => open().event(event),
    });
    if (unanswered?.size) await Promise.all(unanswered);
    return result;
  } finally {
    while (unanswered?.size) await Promise.allSettled(unanswered);
  }
}
