import type { WatchPool } from "@keelson/watch";
import type { Declared } from "../declared.js";
import type { Sharers } from "./group.js";

/** Groups the routes by kind and finalizer, and declares each group's feed. */
export function declareSharers(all: readonly Declared[], pool: WatchPool): Sharers[] {
  const groups = new Map<string, Declared[]>();
  for (const declared of all) {
    if (!declared.route.finalizer) continue;
    const key = `${declared.groupKind}/${declared.route.finalizer.name}`;
    groups.set(key, [...(groups.get(key) ?? []), declared]);
  }
  return [...groups.values()].map(routes => {
    const scopes = routes.map(({ route }) => route.scope ?? {});
    const everywhere = scopes.some(scope => !scope.namespaces?.length);
    const namespaces = everywhere ? undefined : [...new Set(scopes.flatMap(scope => scope.namespaces!))];
    const name = scopes.every(scope => scope.name === scopes[0]!.name) ? scopes[0]!.name : undefined;
    return { routes, feed: pool.feed(routes[0]!.route.kind, { namespaces, name }) };
  });
}
