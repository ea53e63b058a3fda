import { defineKind, RegisterKind, type KubernetesObject } from "keelson";
import { z } from "zod";
import { group } from "../names.js";

/** The module has two releases. The later one adds a field to sites, which no handler reads. */
export const isOlder = process.env.SOAK_OLDER === "true";

const spec = z.object({ text: z.string(), failures: z.int() });

/** Has a child, a status and a finalizer. Its clean-up fails `failures` times in each process. */
export const Site = defineKind({
  group,
  kind: "Site",
  plural: "sites",
  version: "v1",
  spec: isOlder ? spec : spec.extend({ added: z.string().optional() }),
  status: z.object({ text: z.string().optional() }),
});

/** Only ever reviewed. The fields that are not named here must come through untouched. */
export class Ticket {
  declare metadata: NonNullable<KubernetesObject["metadata"]>;
  declare spec: { steps: unknown[]; draft?: unknown; grants?: string };
}

RegisterKind(Ticket, { group, version: "v1", kind: "Ticket", plural: "tickets" });
