// What to do about one finalizer on one object, as pure functions. Routes that share the finalizer go by their position.

export interface Facts {
  terminating: boolean;
  /** The finalizer is on the object. */
  held: boolean;
  /** It is, and is known to be this program's. */
  ours: boolean;
  /** `matches` is undefined if a filter threw. `matched` is about the state before, and `covers` ignores what can change. */
  routes: readonly { matches: boolean | undefined; matched: boolean; covers: boolean }[];
}

/** The clean-ups that routes owe the object. They last until the finalizer has gone, or is wanted again. */
export type Debts = ReadonlyMap<number, { readonly paid: boolean }>;

export interface Decision {
  /** The routes that want the finalizer on the object. */
  wanting: number[];
  /** It has to be added. */
  claim: boolean;
  /** The debts from now on. One that is not among them is void. */
  kept: number[];
  added: number[];
}

export function decide({ terminating, held, ours, routes }: Facts, debts: Debts): Decision {
  const where = (test: (route: Facts["routes"][number]) => unknown): number[] =>
    routes.flatMap((route, at) => (test(route) ? at : []));
  const wanting = where(({ matches }) => matches && !terminating);
  const claim = wanting.length > 0 && !ours;
  if (!held) return { wanting, claim, kept: [], added: [] };

  const kept = [...debts].flatMap(([at, { paid }]) => (wanting.includes(at) || (paid && wanting.length > 0) ? [] : at));
  let owing = where(({ matches, matched }) => (matches === false ? matched : terminating));
  // Which route it matched is unknown, as when it stopped matching while no process ran, so all of them clean up.
  const orphan = ours && kept.length + owing.length === 0 && routes.every(({ matches }) => matches === false);
  if (orphan) owing = where(({ covers }) => covers);
  return { wanting, claim, kept, added: owing.filter(at => !kept.includes(at)) };
}

/** Whether a new process would not find this route's debt: the object has left it, and another still matches. */
export function isHidden({ routes }: Facts, at: number): boolean {
  return routes[at]?.matches === false && routes.some(({ matches }) => matches !== false);
}

/** The finalizer may go once every debt is paid, and no route wants it or may yet owe one. */
export function mayRelease({ terminating, held, routes }: Facts, debts: Debts): boolean {
  if (!held || debts.size === 0 || [...debts.values()].some(({ paid }) => !paid)) return false;
  return routes.every(({ matches }, at) => matches === false || (terminating && debts.has(at)));
}

/**
 * The routes that owe a clean-up to an object that was deleted in this state. The API server looks for finalizers only as a
 * DELETE begins, and so misses one that is added meanwhile.
 */
export function missedByDeletion(last: Facts): number[] {
  return last.held ? decide(last, new Map()).wanting : [];
}
