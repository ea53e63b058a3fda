import type { Answer, AnsweredBinding, ReviewRecord, RunRecord } from "@keelson/module";
import { oneLine, paint } from "../output.js";
import { placeOf, runDetails, runOutcome, runSummary } from "../runs.js";
import type { Replica } from "./ask.js";

/** What `why --json` prints. */
export interface Findings {
  group: string;
  kind: string;
  namespace?: string;
  name: string;
  state: "present" | "terminating" | "absent" | "unknown";
  finalizers: string[];
  /** The object's last Event about a failed run. */
  failure?: { at: number; reason: string; message: string };
  modules: { name: string; namespace: string; replicas: Replica[] }[];
}

type Answered = Answer & { pod: string };

/** Of runs, and of reviews. `--json` has all that the replicas keep. */
const shown = 10;
const states = {
  present: "exists",
  terminating: "is terminating",
  absent: "does not exist, so filters are not checked",
  unknown: "could not be read",
};

export function explain(findings: Findings, now: number): string[] {
  const { state, finalizers, failure } = findings;
  const modules = findings.modules.map(({ replicas, ...module }) => {
    const answers = replicas.flatMap(each => ("answer" in each ? { pod: each.pod, ...each.answer } : []));
    return { ...module, answers, isWhole: answers.length === replicas.length };
  });
  const holders = finalizers.map(finalizer => {
    const held = modules.flatMap(({ name, answers }) => holding(finalizer, name, answers, state === "terminating"));
    return `${finalizer}: ${held.join("; ") || "no module that answered has a binding for it"}`;
  });
  return [
    paint("bold", oneLine(`${placeOf(findings)} ${states[state]}`)),
    ...section("Finalizers", holders.map(oneLine)),
    ...section(
      "Last failure",
      failure ? [oneLine(`${ago(failure.at, now)}  ${failure.reason}: ${failure.message}`)] : [],
    ),
    ...modules.flatMap(({ name, namespace, answers, isWhole }) => {
      const heading = paint("bold", oneLine(`${name} in ${namespace}`));
      const lines = answers.length > 0 ? aboutModule(answers, isWhole, now) : [];
      const silent = isWhole ? `has no binding on ${oneLine(findings.kind)}` : "did not answer in full";
      return ["", ...(lines.length > 0 ? [heading, ...lines] : [`${heading} ${silent}`])];
    }),
  ];
}

function isRule({ action }: AnsweredBinding): boolean {
  return action === "mutate" || action === "validate";
}

/** A role speaks for itself if it can, since the other may be of another release, and only admission knows all that is exempt. */
function bindingsOf(answers: Answered[]): AnsweredBinding[] {
  const own = answers.flatMap(({ bindings }) => bindings);
  const others = answers.flatMap(({ otherBindings = [] }) => otherBindings);
  return [...own, ...others.filter(other => !own.some(each => isRule(each) === isRule(other)))];
}

function aboutModule(answers: Answered[], isWhole: boolean, now: number): string[] {
  const bindings = bindingsOf(answers);
  const runs = latest(answers, answer => answer.runs).flatMap(({ pod, record }) => {
    const { at, action, phase } = record;
    const what = `${ago(at, now)}  ${action} ${phase} ${runOutcome(record)} (${runSummary(record)}) on ${pod}`;
    return [oneLine(what), ...runDetails(record)];
  });
  const reviews = latest(answers, answer => answer.reviews).flatMap(each => reviewLines(each.record, each.pod, now));
  const relations = answers
    .flatMap(answer => answer.relations ?? [])
    .map(({ binding, through, kind }) => oneLine(`${binding}, through ${through}: ask about the ${kind} for its runs`));
  if (bindings.length + relations.length + runs.length + reviews.length === 0) return [];
  const hasRuns = bindings.some(({ action }) => action === "watch" || action === "reconcile");
  const hasReviews = bindings.some(isRule);
  const isUnreviewed =
    hasReviews && !answers.some(answer => answer.leading === undefined || answer.bindings.some(isRule));
  const absence = isUnreviewed ? [`No admission replica ${isWhole ? "is running" : "answered"}`] : [];
  const none = (is: boolean): string[] => (is ? ["None that a running replica remembers"] : []);
  return [
    ...section("Now", [...absence, ...presentOf(answers, hasRuns, isWhole)].map(oneLine)),
    ...section("Bindings", [...new Set(bindings.map(bindingLine))]),
    ...section("Can wake", [...new Set(relations)]),
    ...section("Runs", runs.length > 0 ? runs : none(hasRuns)),
    ...section("Reviews", reviews.length > 0 ? reviews : none(hasReviews)),
  ];
}

function presentOf(answers: Answered[], hasRuns: boolean, isWhole: boolean): string[] {
  const unready = answers.flatMap(({ pod, waitingFor }) => waitingFor.map(what => `${pod} waits for ${what}`));
  if (!hasRuns) return unready;
  const work = answers.flatMap(({ pod, pending }) => {
    const lines = pending.map(({ name, action, state }) => `${name}: ${action} is ${state} on ${pod}`);
    const counts = new Map<string, number>();
    for (const line of lines) counts.set(line, (counts.get(line) ?? 0) + 1);
    return [...counts].map(([line, times]) => (times > 1 ? `${line}, ${times} times` : line));
  });
  return [
    ...holderOf(answers, work.length === 0, isWhole),
    ...work,
    ...answers.flatMap(({ loops }) => loops.map(({ message }) => message)),
    ...unready,
  ];
}

/** Which replica has the object. While sharding is turned on or off, some replicas have shards and others none. */
function holderOf(answers: Answered[], isIdle: boolean, isWhole: boolean): string[] {
  const sharded = answers.flatMap(({ pod, whereabouts }) => (whereabouts?.holder ? { pod, ...whereabouts } : []));
  const working = sharded.find(({ stage }) => stage === "working" || stage === "leaving");
  const [{ shard, holder, next } = {}] = working ? [working] : sharded;
  if (holder) {
    const held = `Shard ${shard} is held by ${working?.pod ?? holder}${next ? `, and is moving to ${next}` : ""}`;
    if (!working) return [`${held}, but no replica that answered is at work on it`];
    return isIdle ? [held, `Nothing is running or waiting on ${working.pod}`] : [held];
  }
  const leader = answers.find(({ leading }) => leading);
  if (!leader) return [isWhole ? "No replica leads, so nothing runs" : "No replica that answered leads"];
  return isIdle ? [`Nothing is running or waiting on ${leader.pod}, which leads`] : [];
}

/** What each of a module's bindings does about a finalizer. A capability's bindings share one. */
function holding(finalizer: string, module: string, answers: Answered[], terminating: boolean): string[] {
  const bindings = bindingsOf(answers).filter(each => each.finalizer === finalizer);
  const matching = new Set(bindings.filter(({ skipped }) => skipped === undefined).map(({ binding }) => binding));

  const doingOf = (binding: string): string | undefined => {
    const isCleanUp = (name: string, action: string): boolean => name === binding && action === "finalize";
    const pending = answers.flatMap(each => each.pending).find(({ name, action }) => isCleanUp(name, action));
    if (pending) return `is ${pending.state}`;
    const last = latest(answers, ({ runs }) => runs.filter(run => isCleanUp(run.binding, run.action))).at(-1)?.record;
    if (matching.has(binding)) return terminating ? endOf(last) : "cleans up once the object is deleted";
    // One that skips the object owes a clean-up only if it once matched, or if none matches.
    return last || matching.size === 0 ? endOf(last) : undefined;
  };
  return [...new Set(bindings.map(({ binding }) => binding))].flatMap(binding => {
    const doing = doingOf(binding);
    return doing ? `${binding} of ${module} ${doing}` : [];
  });
}

function endOf(last: RunRecord | undefined): string {
  if (!last) return "has no clean-up on record";
  if (last.keptFinalizer) return "returned false, and runs again when the object changes";
  return last.outcome === "succeeded" ? "has cleaned up" : `ended its last clean-up as ${runOutcome(last)}`;
}

function bindingLine({ binding, action, event, subResource, when, skipped }: AnsweredBinding): string {
  const events = event === "CREATEORUPDATE" ? "CREATE or UPDATE" : event;
  const only = when ? `, but only updates that ${when}` : "";
  const what = `${binding} (${action} on ${events}${subResource ? ` of ${subResource}` : ""}${only})`;
  return oneLine(skipped === undefined ? what : `${what} skips it: ${skipped}`);
}

function reviewLines(record: ReviewRecord, pod: string, now: number): string[] {
  const { at, phase, operation, subResource, dryRun, user, allowed, uid, bindings } = record;
  const request = [operation, subResource && `of ${subResource}`, dryRun && "(dry run)", user && `by ${user}`];
  const verdict = `${allowed ? "allowed" : "denied"} (${uid}) on ${pod}`;
  return [
    oneLine(`${ago(at, now)}  ${phase} ${request.filter(Boolean).join(" ")} ${verdict}`),
    ...bindings.map(
      ({ binding, outcome, reason }) => `    ${oneLine(`${binding} ${outcome}${reason ? `: ${reason}` : ""}`)}`,
    ),
  ];
}

function latest<T extends { at: number }>(
  answers: Answered[],
  of: (answer: Answer) => T[],
): { pod: string; record: T }[] {
  const all = answers.flatMap(answer => of(answer).map(record => ({ pod: answer.pod, record })));
  return all.sort((one, other) => one.record.at - other.record.at).slice(-shown);
}

function section(title: string, lines: string[]): string[] {
  return lines.length > 0 ? [`  ${title}`, ...lines.map(line => `    ${line}`)] : [];
}

function ago(at: number, now: number): string {
  const seconds = Math.max(0, Math.round((now - at) / 1000));
  if (seconds < 120) return `${seconds} s ago`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min ago` : `${Math.round(seconds / 3600)} h ago`;
}
