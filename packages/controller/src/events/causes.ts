import { copy, withWriteScope } from "@keelson/client";
import { changedFields, type ChangedFields, type EntryChange, type OwnWrite, type Phase } from "@keelson/watch";
import type { Stored } from "../objects.js";

/** One reason for a run. It holds names and paths, and never a value. */
export interface Cause {
  /**
   * `object`, `child`, `reference` or `watched`: that has changed. `start`: the object was found when work began.
   * `installation`: an optional kind has come or gone.
   */
  readonly type: "start" | "object" | "child" | "reference" | "watched" | "requeue" | "retry" | "installation";
  /** These three name a child, a reference or a watched object. */
  readonly kind?: string;
  readonly namespace?: string;
  readonly name?: string;
  readonly phase?: Phase;
  /** For an update, JSON Pointers to the first 20 fields that changed. */
  readonly paths?: readonly string[];
  /** The field manager that changed them, where the server's records tell. */
  readonly manager?: string;
  /** The change is a write of an earlier run for the same object, by any route of this process. */
  readonly own?: true;
  /** The paths that this program had set, and that another writer has now changed. */
  readonly taken?: readonly string[];
}

/** A cause whose change has not been looked into, since that takes parsing both of its states. */
export type Wake = Cause & { readonly change?: EntryChange<Stored> };

export const wakes = {
  start: Object.freeze({ type: "start" }),
  requeue: Object.freeze({ type: "requeue" }),
  retry: Object.freeze({ type: "retry" }),
  installation: Object.freeze({ type: "installation" }),
} as const;

/** One list for all, since a first sync holds a task for every object and route. */
export const atStart: readonly Cause[] = Object.freeze([wakes.start]);

export function wakeOf(change: EntryChange<Stored>): Wake {
  return change.initial ? wakes.start : { type: "object", change };
}

/** The object that a run is for, and whose writes count as this program's. */
export interface Subject {
  uid: string;
  fieldManager: string;
}

const mostCauses = 10;

/** Keeps the first nine and the last. Only the last holds on to states, and a burst is parsed nine times at most. */
export function withWake(earlier: readonly Wake[], wake: Wake, subject: Subject): readonly Wake[] {
  if (earlier.length === 0) return wake === wakes.start ? atStart : [wake];
  if (earlier.includes(wake)) return earlier;
  return [...earlier.slice(0, mostCauses - 1).map(each => causeOf(each, subject, true)), wake];
}

/** The write of a run for this object that made the change, or may turn out to have. */
export function ownWrite({ change }: Wake, uid: string): OwnWrite | undefined {
  return change?.writes?.find(write => write.author.subject === uid && (!write.result || write.matches(change)));
}

export function causeOf(wake: Wake, { uid, fieldManager }: Subject, withPaths: boolean): Cause {
  const { type, kind, change } = wake;
  if (!change) return wake;
  const { type: phase, object, previous } = change;
  const { namespace, name } = object.metadata;
  const cause: Cause = type === "object" ? { type, phase } : { type, kind, namespace, name, phase };
  if (!withPaths) return cause;
  const fields =
    phase === "MODIFIED" && previous?.detail === object.detail ? fieldsOf(change, fieldManager) : undefined;
  const write = ownWrite(wake, uid);
  // A write that changes nothing is answered with the version of whoever wrote last.
  if (!write || (fields?.manager ?? write.fieldManager) !== write.fieldManager) return Object.assign(cause, fields);
  delete fields?.taken;
  return Object.assign(cause, fields, { own: true } as const);
}

const compared = new WeakMap<EntryChange, { fieldManager: string; fields: ChangedFields }>();

/** One change can wake every parent, so its two states are parsed once for all of them. Each gets lists of its own. */
function fieldsOf(change: EntryChange<Stored>, fieldManager: string): ChangedFields {
  let known = compared.get(change);
  if (known?.fieldManager !== fieldManager) {
    const { previous, object } = change;
    // Outside the run's scope, or a Secret would count as one that the run has read.
    const fields = withWriteScope(undefined, () => changedFields(previous!.copy(), object.copy(), fieldManager));
    compared.set(change, (known = { fieldManager, fields }));
  }
  return copy(known.fields);
}
