import type { Ruling } from "../history.js";
import { send } from "../http.js";
import { namespaces } from "../names.js";
import type { Rig } from "../rig.js";

/** Sends, together and as dry runs, a ConfigMap that a rule denies and three that each differ from it in one way. */
export async function tryRules({ cluster, record }: Rig): Promise<void> {
  const create = async (namespace: string, label: string): Promise<Ruling> => {
    const path = `/api/v1/namespaces/${namespace}/configmaps?dryRun=All`;
    const { status, text } = await send(cluster.access, "POST", path, {
      metadata: { name: "trial", labels: { [label]: "true" } },
    });
    if (status === 201) return "admitted";
    if (text.includes("denied the request")) return "denied";
    return text.includes("failed calling webhook") ? "unanswered" : "unknown";
  };
  const [guarded, unlabelled, elsewhere, audited] = await Promise.all([
    create(namespaces.rules, "guarded"),
    create(namespaces.rules, "other"),
    create(namespaces.secrets, "guarded"),
    create(namespaces.rules, "audited"),
  ]);
  record("ruled", { guarded, bystanders: { unlabelled, elsewhere, audited } });
}
