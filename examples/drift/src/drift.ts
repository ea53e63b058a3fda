import { a, Capability, K8s, PermanentError } from "keelson";

/** Its value is the number of replicas to keep. */
export const replicasLabel = "drift.keelson.dev/replicas";
/** Opts a Deployment that has the first label in to being disturbed. */
export const disturbLabel = "drift.keelson.dev/disturb";

export const drift = new Capability({ name: "drift", description: "Disturbs replica counts, and restores them" });
const { When, View, OnSchedule } = drift;

const volunteers = View(a.Deployment, { labels: { [replicasLabel]: "", [disturbLabel]: "true" } });

OnSchedule({
  name: "disturb",
  every: 10,
  unit: "seconds",
  run: () => Promise.all(volunteers.list().map(async deployment => scale(deployment, wanted(deployment) + 1))),
});

When(a.Deployment)
  .IsCreatedOrUpdated()
  .WithLabel(replicasLabel)
  .Alias("restore")
  .Watch(async (deployment, _phase, log) => {
    const [from, to] = [deployment.spec?.replicas, wanted(deployment)];
    if (from === to) return;
    await scale(deployment, to);
    log.info({ namespace: deployment.metadata?.namespace, name: deployment.metadata?.name, from, to }, "Restored");
  });

function wanted({ metadata }: a.Deployment): number {
  const value = metadata?.labels?.[replicasLabel] ?? "";
  if (/^\d{1,4}$/.test(value)) return Number(value);
  throw new PermanentError(
    `The label ${replicasLabel} of ${metadata?.namespace}/${metadata?.name} must be from 0 to 9999; received "${value}"`,
  );
}

function scale({ metadata }: a.Deployment, replicas: number): Promise<void> {
  return K8s(a.Deployment, { namespace: metadata?.namespace, name: metadata?.name }).Scale(replicas);
}
