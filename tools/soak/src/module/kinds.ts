import { RegisterKind, type KubernetesObject } from "keelson";
import { group } from "../names.js";

/** Has a child, a status and a finalizer. Its clean-up fails `failures` times in each process. */
export class Site {
  declare metadata: NonNullable<KubernetesObject["metadata"]>;
  declare spec: { text: string; failures: number };
  declare status?: { text?: string };
}

/** Only ever reviewed. The fields that are not named here must come through untouched. */
export class Ticket {
  declare metadata: NonNullable<KubernetesObject["metadata"]>;
  declare spec: { steps: unknown[]; draft?: unknown; grants?: string };
}

RegisterKind(Site, { group, version: "v1", kind: "Site", plural: "sites" });
RegisterKind(Ticket, { group, version: "v1", kind: "Ticket", plural: "tickets" });
