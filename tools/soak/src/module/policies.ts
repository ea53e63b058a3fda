import { setTimeout as sleep } from "node:timers/promises";
import { a, type Capability } from "keelson";
import type { Recorder } from "../history.js";
import { anchor, ballast, namespaces } from "../names.js";
import { Ticket } from "./kinds.js";
import { addTally } from "./tally.js";

/** The bindings that read the view, edit objects and mishandle Secrets. */
export function addPolicies(capability: Capability, record: Recorder): void {
  const { When, View, Store } = capability;
  const grants = View(a.ConfigMap, { namespace: namespaces.grants });
  addTally(capability, grants, record);
  const names = (): string[] => grants.list().map(({ metadata }) => metadata?.name ?? "");

  const earlyReads = setInterval(() => {
    try {
      record("firstRead", { whole: names().includes(anchor) });
      clearInterval(earlyReads);
    } catch {
      // It has not loaded, and says so.
    }
  }, 20);

  When(Ticket)
    .IsCreated()
    .Mutate(async request => {
      const { spec } = request.Raw;
      request.SetLabel("reviewed", "true");
      spec.steps.splice(1, 0, "inserted");
      delete spec.draft;
      // Under a fault, refusing to answer is within the guarantee.
      spec.grants = await grants.fresh({ timeoutMs: 2000 }).then(
        () => names().sort().join(),
        () => undefined,
      );
    })
    .Validate(request =>
      names().includes(anchor) && Store.getItem(anchor) !== null ? request.Approve() : request.Deny("partial data"),
    );

  for (const [label, mode] of Object.entries({ guarded: "enforce", audited: "audit" } as const)) {
    When(a.ConfigMap)
      .IsCreatedOrUpdated()
      .InNamespace(namespaces.rules)
      .WithLabel(label)
      .Validate(request => request.Deny(label), { mode });
  }

  // It ignores its signal, as a careless handler would.
  When(a.Secret)
    .IsCreated()
    .InNamespace(namespaces.home)
    .WithName(ballast)
    .Validate(request => sleep(2000).then(() => request.Approve()));

  const mishandle = (secret: a.Secret, log: { info(fields: object, message: string): void }): void => {
    const value = secret.data?.password;
    record("bait", { kind: "secret" });
    log.info({ value }, `A handler logs ${value}`);
    if (secret.metadata?.labels?.throws) throw new Error(`A handler throws ${value}`);
  };
  When(a.Secret)
    .IsCreatedOrUpdated()
    .InNamespace(namespaces.secrets)
    .Mutate(({ Raw }) => {
      Raw.data!.copy = Raw.data!.password!;
    })
    .Validate((request, log) => {
      if (request.Request.dryRun) mishandle(request.Raw, log);
      return request.Approve();
    })
    .Watch((secret, _phase, log) => mishandle(secret, log));
}
