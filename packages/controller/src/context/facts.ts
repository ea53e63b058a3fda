import { keyOf } from "@keelson/watch";
import { atStart, causeOf, type Cause, type Subject, type Wake } from "../events/causes.js";

/** What a run did. Objects are given as `Kind namespace/name`. A list ends with "…" after 20 entries. */
export interface Deeds {
  /** Children, through the context. */
  applied?: string[];
  unchanged?: string[];
  pruned?: string[];
  /** The paths that `context.status` changed. */
  status?: string[];
  /** Objects that it wrote or deleted by other means, such as `K8s()`. */
  wrote?: string[];
  requeueAfterMs?: number;
  /** A clean-up returned `false`. */
  keptFinalizer?: true;
}

type List = "applied" | "unchanged" | "pruned" | "status" | "wrote";

const mostDeeds = 20;

/** Why one run took place, and what it did. */
export class Facts {
  did: Deeds | undefined = undefined;
  #causes: readonly Cause[] | undefined;

  constructor(
    readonly wakes: readonly Wake[],
    private readonly subject: Subject,
    readonly attempt = 1,
  ) {}

  /** Frozen, because the handler, the record and a retry share the list. */
  causes(withPaths = true): readonly Cause[] {
    if (this.wakes === atStart) return atStart;
    const causes = this.#causes ?? Object.freeze(this.wakes.map(wake => causeOf(wake, this.subject, withPaths)));
    if (withPaths) this.#causes = causes;
    return causes;
  }

  note(list: List, what: string): void {
    const entries = ((this.did ??= {})[list] ??= []);
    if (entries.length <= mostDeeds && !entries.includes(what)) entries.push(entries.length < mostDeeds ? what : "…");
  }

  noteObject(list: List, kind: string | undefined, at: { name?: string; namespace?: string } = {}): void {
    this.note(list, `${kind} ${keyOf({ name: at.name ?? "*", namespace: at.namespace })}`);
  }

  returned(result: unknown, finalizing: boolean): void {
    const afterMs = (result as { requeueAfterMs?: unknown } | undefined)?.requeueAfterMs;
    if (finalizing && result === false) (this.did ??= {}).keptFinalizer = true;
    else if (!finalizing && typeof afterMs === "number") (this.did ??= {}).requeueAfterMs = afterMs;
  }
}
