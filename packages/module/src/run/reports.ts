import { isDeepStrictEqual } from "node:util";
import type { Admission, AdmissionRequest, HandlerReport } from "@keelson/admission";
import { a, withWriteScope, type KubernetesObject, type Resource } from "@keelson/client";
import {
  exceptionKind,
  makerKinds,
  Reporter,
  type FindOwner,
  type Finding,
  type PolicyException,
} from "@keelson/policy";
import type { Metadata, PooledFeed, WatchPool } from "@keelson/watch";
import type { Logger } from "pino";
import { isNamespace } from "../plan/built-in.js";
import type { Definition } from "../plan/definition.js";
import { declaredBy } from "../plan/description.js";
import { whyNot } from "../plan/matcher.js";
import { isReported, reportsOf } from "../plan/reports.js";
import { exemptNamespaces } from "../plan/zones.js";
import { admissionOf } from "./admission.js";
import type { Surroundings } from "./data.js";
import { maskValues } from "./handler-log.js";

/** So that no rule can make a report too large to store. */
const longestMessage = 1000;

/** For a block that asks for reports. It declares its feeds, so the pool must not have started. */
export function reporterOf(definition: Definition, pool: WatchPool, surroundings: Surroundings): Reporter {
  const { config, names, entries, only } = definition;
  const { client, log, namespace } = surroundings;
  const declared = declaredBy(definition);
  const { reported, places } = reportsOf(declared)!;
  const exempt = exemptNamespaces(declared, { namespace });
  const confined = (namespaces: readonly string[]): readonly string[] =>
    namespaces.length > 0 ? namespaces : (only ?? []);

  const findOwner: FindOwner = (kind, at, options) => reporter.cached(kind, at) ?? client.find(kind, at, options);
  const reporter: Reporter = new Reporter({
    ...{ client, pool, logger: log, name: names.module, installsCrds: config.crds !== "external" },
    places: { ...places, namespaces: confined(places.namespaces) },
    judge: judgeOf(definition, log, findOwner),
    reported: reported.map(({ kind, namespaces }) => {
      const rules = entries
        .filter(isReported)
        .filter(rule => rule.kind.group === kind.group && rule.kind.kind === kind.kind);
      const wants = (metadata: Metadata): boolean => {
        const home = isNamespace(kind) ? metadata.name : metadata.namespace;
        // The garbage collector may delete a terminating object's report, and must not be fought.
        if (metadata.deletionTimestamp || (home && (exempt.includes(home) || only?.includes(home) === false)))
          return false;
        return rules.some(rule => whyNot(rule, metadata) === undefined);
      };
      return { kind, namespaces: confined(namespaces), wants };
    }),
  });
  followCauses(definition, pool, reporter);
  for (const { kind, namespaces } of config.exceptions ? reported : []) {
    if (!makerKinds.some(maker => maker.group === kind.group && maker.kind === kind.kind)) continue;
    followOwners(
      pool.feed(kind, { namespaces: confined(namespaces) }, { metadataOnly: true, optional: true }),
      reporter,
    );
  }
  return reporter;
}

/** Has the objects judged again whose verdict a namespace's labels or an exception may have changed. */
function followCauses({ config, entries, rollout }: Definition, pool: WatchPool, reporter: Reporter): void {
  if (rollout?.namespaces || entries.some(entry => isReported(entry) && entry.namespaceView)) {
    pool.feed(a.Namespace, {}, { metadataOnly: true }).follow(({ object: { metadata }, previous, initial }) => {
      if (initial || isDeepStrictEqual(metadata.labels, previous?.metadata.labels)) return;
      reporter.judgeAgain(undefined, metadata.name);
    });
  }
  if (!config.exceptions) return;
  const home = { namespaces: [config.exceptions.namespace] };
  const exceptions = pool.feed<PolicyException>(exceptionKind, home, { emptyWhileAbsent: true });
  exceptions.followInstallation(() => reporter.judgeAgain());
  // Its status is written when it expires, so that too arrives here.
  exceptions.subscribe(({ object, previous }) => {
    for (const { spec } of previous ? [object, previous] : [object]) {
      const namespaces = spec.match.namespaces ?? ["*"];
      const isAnywhere = namespaces.some(pattern => pattern.includes("*"));
      for (const namespace of isAnywhere ? [undefined] : namespaces) {
        reporter.judgeAgain(
          ({ findings }) => findings.some(({ rule, outcome }) => outcome !== "allowed" && spec.rules.includes(rule)),
          namespace,
        );
      }
    }
  });
}

/**
 * A workload's labels and template bring what it has made under an exception, or out of one, and those objects do not
 * change. They may also have been judged before the workload's own event came.
 */
function followOwners(workloads: PooledFeed<unknown>, reporter: Reporter): void {
  workloads.follow(({ object: { metadata }, previous, initial }) => {
    const basisOf = (of?: Metadata): unknown => of && [of.labels, of.generation];
    if (initial || isDeepStrictEqual(basisOf(metadata), basisOf(previous?.metadata))) return;
    reporter.judgeAgain(
      ({ scope, findings }) =>
        makerKinds.some(({ makes }) => makes === scope.kind) && findings.some(({ outcome }) => outcome !== "allowed"),
      metadata.namespace,
    );
  });
}

/** Validates an object as it is, as the dry run of its creation. No hook runs, and no metric of admission counts it. */
function judgeOf(
  definition: Definition,
  moduleLog: Logger,
  findOwner: FindOwner,
): (object: KubernetesObject, resource: Resource) => Promise<Finding[]> {
  const entries = definition.entries.filter(isReported);
  // Most findings are these, so all objects share them.
  const passes = new Map<string, Finding>(
    entries.map(({ name: rule, capability: policy, kind }) => [
      `${kind.kind} ${rule}`,
      { policy, rule, outcome: "allowed" },
    ]),
  );
  // A line for each object and rule would drown the log.
  const level = ["info", "warn"].includes(moduleLog.level) ? "error" : moduleLog.level;
  const log = moduleLog.child({ reports: true }, { level });

  // An `Admission` does not say which review a handler's report is of, so each serves one at a time.
  type Judge = { admission: Admission; heard: HandlerReport[] };
  const idle: Judge[] = [];
  const newJudge = (): Judge => {
    const heard: HandlerReport[] = [];
    const options = { log, stored: true, findOwner, onHandled: (report: HandlerReport) => void heard.push(report) };
    return { heard, admission: admissionOf({ ...definition, entries, hooks: {} }, options) };
  };

  return async (object, resource) => {
    const judge = idle.pop() ?? newJudge();
    // A rule about anything may read a Secret.
    const secrets: string[] = [];
    const onSecret = ({ data = {} }: { data?: Record<string, string> }): void =>
      void secrets.push(...Object.values(data));
    await withWriteScope({ dryRun: true, onSecret }, () => judge.admission.validate(creationOf(object, resource)));
    const heard = judge.heard.splice(0);
    idle.push(judge);
    const safe = (text: string): string =>
      // Through bytes, which mends a pair that was cut, and lets go of the longer text.
      Buffer.from((secrets.length > 0 ? maskValues(text, secrets) : text).slice(0, longestMessage)).toString();
    return heard.map(({ name, outcome, message, exception }) => {
      const pass = passes.get(`${resource.kind} ${name}`)!;
      return outcome === "allowed" ? pass : { ...pass, outcome, message: message && safe(message), exception };
    });
  };
}

function creationOf(object: KubernetesObject, { group, version, kind: name, plural }: Resource): AdmissionRequest {
  const { uid = "", name: objectName = "", namespace } = object.metadata ?? {};
  const [kind, resource] = [
    { group, version, kind: name },
    { group, version, resource: plural },
  ];
  return {
    ...{ uid, kind, resource, requestKind: kind, requestResource: resource, operation: "CREATE", dryRun: true },
    ...{ name: objectName, namespace: isNamespace(kind) ? objectName : namespace, object },
    userInfo: { username: "keelson", groups: ["system:authenticated"] },
    // As the server sends it, though Pepr's types do not admit it.
    oldObject: null as unknown as undefined,
  };
}
