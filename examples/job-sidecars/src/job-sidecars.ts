import { a, Capability } from "keelson";
import { onlySidecarRemains } from "./decision.js";
import type { Exec } from "./exec.js";

const proxy = { container: "istio-proxy", command: ["pilot-agent", "request", "POST", "quitquitquit"] };
const jobLabel = "batch.kubernetes.io/job-name";

export function jobSidecars(exec: Exec): Capability {
  const capability = new Capability({ name: "job-sidecars", description: "Lets Jobs with a proxy sidecar finish" });
  const { When, Store } = capability;

  When(a.Pod)
    .IsCreatedOrUpdated()
    .WithLabel(jobLabel)
    .Alias("quit-proxy")
    .Reconcile(
      async (pod, _phase, _log, context) => {
        const { uid = "", namespace = "", name = "" } = pod.metadata ?? {};
        if (!onlySidecarRemains(pod, proxy.container) || Store.getItem(uid)) return;

        await exec({ namespace, pod: name, ...proxy }, context.signal);
        await Store.setItemAndWait(uid, `${namespace}/${name}`);
        context.event({ reason: "ProxyToldToQuit", message: `Only ${proxy.container} was still running` });
      },
      { coalesce: true, timeoutMs: 30_000 },
    );

  When(a.Pod)
    .IsDeleted()
    .WithLabel(jobLabel)
    .Alias("forget-pod")
    .Reconcile(pod => Store.removeItemAndWait(pod.metadata?.uid ?? ""), { resume: true });

  return capability;
}
