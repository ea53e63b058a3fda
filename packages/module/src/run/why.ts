import type { IncomingHttpHeaders } from "node:http";
import { ApiError } from "@keelson/client";
import type { Pending, Whereabouts } from "@keelson/controller";
import { ticketNameOf } from "../config/names.js";
import type { DeclaredKind } from "../declare/binding.js";
import { isNamespace } from "../plan/built-in.js";
import type { Definition } from "../plan/definition.js";
import { isAdmission, type Entry } from "../plan/entries.js";
import { whatLacks, whyNot, whyNotNamespace } from "../plan/matcher.js";
import { exemptNamespaces } from "../plan/zones.js";
import type { Surroundings } from "./data.js";
import type { History, Place, ReviewRecord, RunRecord } from "./history.js";
import type { Loop } from "./loops.js";
import type { Recorder } from "./recorder.js";
import { digestOf, questionHeader, Tickets } from "./tickets.js";
import type { Worker } from "./worker.js";

export interface Question extends Place {
  /** Random, so that nobody can guess the question from its digest. */
  nonce: string;
  /** Absent if there is no such object, or the asker may not read it. */
  uid?: string;
  /** What the filters go by. Absent likewise, and if it is too large. */
  metadata?: {
    labels?: Record<string, string>;
    /** Each value is replaced by its digest. */
    annotations?: Record<string, string>;
    deletionTimestamp?: string;
  };
}

export interface Answer {
  /** Undefined in the admission role. */
  leading: boolean | undefined;
  /** Only with `sharding`. */
  whereabouts?: Whereabouts;
  /** What keeps the replica from being ready. */
  waitingFor: string[];
  /** Those that are about the object's kind, and that this role runs. */
  bindings: AnsweredBinding[];
  /** Those that the other role runs, for when no replica of it answers. */
  otherBindings?: AnsweredBinding[];
  /** The reconcilers that an object of this kind can wake. */
  relations?: { binding: string; kind: string; through: "Owns" | "References" | "Watches" }[];
  pending: Pending[];
  loops: Loop[];
  runs: RunRecord[];
  reviews: ReviewRecord[];
}

export interface AnsweredBinding extends Pick<Entry, "action" | "event"> {
  binding: string;
  subResource?: string;
  finalizer?: string;
  /** Which updates it runs for, if not for all. */
  when?: string;
  /** Why its filters skip the object as it is now. */
  skipped?: string;
}

interface Sources extends Pick<Surroundings, "client" | "namespace" | "log"> {
  definition: Definition;
  history: History;
  recorder: Recorder | undefined;
  worker: Worker | undefined;
  admits: boolean;
  waitingFor(): string[];
}

type Page = (headers: IncomingHttpHeaders) => Promise<{ status: number; body: string; type?: string }>;

/** Serves `/why`. Nothing of a question is parsed until its ticket has been seen. */
export function whyPage(sources: Sources): Page {
  const { client, namespace, definition, log } = sources;
  const name = ticketNameOf(definition.names.module);
  const tickets = new Tickets(client, { name, namespace });
  const refusal = { status: 403, body: "This question has no ticket. Ask with keelson why" };
  return async ({ [questionHeader]: text }) => {
    if (typeof text !== "string") return refusal;
    try {
      if (!(await tickets.admit(text))) return refusal;
    } catch (err) {
      log.debug({ err }, "Could not read the ticket of a question");
      const advice = err instanceof ApiError && err.status === 403 ? ". Its Role needs get on that" : "";
      return { status: 503, body: `The module cannot read its ticket, the ConfigMap ${name}${advice}` };
    }
    const question = parse(text);
    if (!question) return { status: 400, body: "The question must be JSON in base64url, with a kind and a name" };
    return { status: 200, body: JSON.stringify(answer(question, sources)), type: "application/json" };
  };
}

function parse(text: string): Question | undefined {
  try {
    const question = JSON.parse(Buffer.from(text, "base64url").toString()) as Question;
    const { group, kind, plural, name } = question;
    return [group, kind, plural, name].every(each => typeof each === "string") ? question : undefined;
  } catch {
    return undefined;
  }
}

function answer(question: Question, sources: Sources): Answer {
  const { definition, namespace, history, recorder, worker, admits, waitingFor } = sources;
  recorder?.flush();
  const isAsked = ({ kind }: DeclaredKind): boolean =>
    (kind.group ?? "") === question.group && kind.kind === question.kind;
  const entries = definition.entries.filter(isAsked);
  const runsHere = (entry: Entry): boolean => (isAdmission(entry) ? admits : worker !== undefined);
  const home = (isNamespace(question) ? question.name : question.namespace) ?? "";
  const isExempt = exemptNamespaces(definition, { namespace }).includes(home);
  const answered = (entry: Entry): AnsweredBinding => {
    const { name: binding, action, event, finalizer, filters } = entry;
    const skipped =
      (question.metadata && whySkipped(entry, question)) ??
      (isExempt && isAdmission(entry) ? `namespace "${home}" is exempt` : undefined);
    return { binding, action, event, subResource: filters.subResource, finalizer, when: whenOf(entry), skipped };
  };
  return {
    leading: worker?.leading,
    whereabouts: worker?.sharding?.find(question),
    waitingFor: waitingFor(),
    bindings: entries.filter(runsHere).map(answered),
    otherBindings: entries.filter(entry => !runsHere(entry)).map(answered),
    relations: definition.entries.flatMap(entry => {
      if (entry.action !== "reconcile") return [];
      const declared = { Owns: entry.owns, References: entry.references ?? [], Watches: entry.watches };
      return (["Owns", "References", "Watches"] as const)
        .filter(through => declared[through].some(isAsked))
        .map(through => ({ binding: entry.name, kind: entry.kind.kind, through }));
    }),
    pending: worker?.controller.pending(question) ?? [],
    loops: worker?.loops.about(question.uid ?? "") ?? [],
    ...history.about(question),
  };
}

function whenOf(entry: Entry): string | undefined {
  const when = entry.action === "reconcile" ? entry.options.when : undefined;
  return when && (typeof when === "function" ? "its own when accepts" : `change its ${when}`);
}

function whySkipped(entry: Entry, { name, namespace = "", metadata }: Question): string | undefined {
  const { labels, annotations: digests = {}, deletionTimestamp } = metadata!;
  const annotations = Object.fromEntries(
    Object.entries(entry.filters.annotations)
      .filter(([key]) => Object.hasOwn(digests, key))
      .map(([key, wanted]) => [key, digests[key] === digestOf(wanted) ? wanted : ""]),
  );
  const terminating = deletionTimestamp ? new Date(deletionTimestamp) : undefined;
  const reason =
    whyNot(entry, { name, namespace, labels, annotations, deletionTimestamp: terminating }) ??
    whatLacks("label", entry.filters.oldOrNewLabels ?? {}, labels);
  if (reason !== undefined || !entry.namespaceView) return reason;
  try {
    return whyNotNamespace(entry, isNamespace(entry.kind) ? "" : namespace);
  } catch {
    return "the labels of namespaces have not loaded";
  }
}
