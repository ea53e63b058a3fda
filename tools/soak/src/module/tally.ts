import { a, K8s, type Capability, type View } from "keelson";
import type { Recorder } from "../history.js";
import { anchor, namespaces, notice } from "../names.js";

/** Rewrites one object over and over, without coalescing, and says which versions it wrote and was shown. */
export function addTally({ When }: Capability, grants: View<a.ConfigMap>, record: Recorder): void {
  const namespace = namespaces.grants;
  const versionOf = (object: a.ConfigMap | undefined): number => Number(object?.metadata?.resourceVersion ?? 0);

  When(a.ConfigMap)
    .IsCreated()
    .InNamespace(namespace)
    .WithName(anchor)
    .Watches(
      a.ConfigMap,
      grant => {
        if (grant.metadata!.name === notice)
          record("woken", { version: versionOf(grant), viewed: versionOf(grants.get(notice)) });
        return undefined;
      },
      { namespace },
    )
    .Reconcile(async tally => {
      record("shown", { version: versionOf(tally), viewed: versionOf(grants.get(anchor)) });
      const data = { count: String(Number(tally.data?.count ?? 0) + 1) };
      const written = await K8s(a.ConfigMap).Apply({ metadata: { name: anchor, namespace }, data }, { force: true });
      record("wrote", { version: versionOf(written) });
      return { requeueAfterMs: 300 };
    });
}
