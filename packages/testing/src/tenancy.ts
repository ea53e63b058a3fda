import type { Capability } from "@keelson/module";
import { attachMemory, type Store } from "@keelson/store";

const tenants = new WeakMap<Capability, Tenancy>();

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
  }

  /** Takes the capability back from another offline module, with the store as this one left it. */
  resume(): void {
    if ((tenants.get(this.capability) ?? this) !== this) this.#moveIn();
  }

  #moveIn(): void {
    const { capability } = this;
    const last = tenants.get(capability);
    if (last) last.#pairs = pairsOf(capability.Store);
    tenants.set(capability, this);
    this.attachViews();
    attachMemory(capability.Store, this.#pairs);
    attachMemory(capability.ScheduleStore);
  }
}

/** A running module needs its capabilities all the time, so no earlier offline module takes them back. */
export function endTenancies(capabilities: readonly Capability[]): void {
  for (const capability of capabilities) tenants.delete(capability);
}

function pairsOf(store: Store): Record<string, string> {
  return Object.fromEntries(store.keys().map(key => [key, store.getItem(key)!]));
}
