import type { Capability } from "@keelson/module";
import { attachMemory, type Store } from "@keelson/store";

const tenants = new WeakMap<Capability, Tenancy>();
/** Those whose store has been written to since the last call. */
const prepared = new WeakSet<Capability>();

/** A capability has one store and one set of views, so the offline modules that share it take turns. */
export class Tenancy {
  #pairs: Record<string, string> | undefined;

  constructor(
    private readonly capability: Capability,
    pairs: Record<string, string> | undefined,
    private readonly attachViews: () => void,
  ) {
    this.#pairs = pairs;
    this.#moveIn();
    this.#attachStores();
  }

  /**
   * Takes the capability back from another offline module, with the store as this one left it. But a store that the test
   * has written to since the last call stays as it is, since that prepared it for this call.
   */
  resume(): void {
    if ((tenants.get(this.capability) ?? this) === this) return;
    this.#moveIn();
    if (!prepared.has(this.capability)) this.#attachStores();
  }

  /** For the end of a call, whose writes were the module's own. */
  rest(): void {
    prepared.delete(this.capability);
  }

  #moveIn(): void {
    const { capability } = this;
    const last = tenants.get(capability);
    if (last) last.#pairs = pairsOf(capability.Store);
    tenants.set(capability, this);
    this.attachViews();
  }

  #attachStores(): void {
    const { capability } = this;
    attachMemory(capability.Store, this.#pairs, { onWrite: () => prepared.add(capability) });
    attachMemory(capability.ScheduleStore);
    this.rest();
  }
}

/** Makes one call of an offline module. */
export async function inTurn<T>(tenancies: readonly Tenancy[], call: () => Promise<T>): Promise<T> {
  for (const tenancy of tenancies) tenancy.resume();
  try {
    return await call();
  } finally {
    for (const tenancy of tenancies) tenancy.rest();
  }
}

/** A running module needs its capabilities all the time, so no earlier offline module takes them back. */
export function endTenancies(capabilities: readonly Capability[]): void {
  for (const capability of capabilities) tenants.delete(capability);
}

function pairsOf(store: Store): Record<string, string> {
  return Object.fromEntries(store.keys().map(key => [key, store.getItem(key)!]));
}
