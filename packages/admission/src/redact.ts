import { isObject } from "./json.js";
import { isSecret } from "./secrets.js";
import type { AdmissionRequest, KubernetesObject } from "./types.js";

export const mask = "[redacted]";

/** Parsers quote about ten characters of their input, so a run this long from any value is masked too. */
const runLength = 8;
const lastApplied = "kubectl.kubernetes.io/last-applied-configuration";

/** The handlers' copies of each Secret under review, which may hold values that the request does not. */
const drafts = new WeakMap<AdmissionRequest, { Raw: unknown }[]>();

export function trackDraft(request: AdmissionRequest, draft: { Raw: unknown }): void {
  drafts.set(request, [...(drafts.get(request) ?? []), draft]);
}

/**
 * For a request about a Secret, a function that masks its values in a text; otherwise undefined.
 * It covers the old and new object, kubectl's last-applied annotation, and what handlers have put in `Raw` so far:
 * plain, in base64 or JSON-escaped, whole or any eight characters in a row. It cannot know other encodings.
 */
export function redactor(request: AdmissionRequest): ((text: string) => string) | undefined {
  if (!isSecret(request)) return undefined;
  return text => {
    const secrets = [request.object, request.oldObject, ...(drafts.get(request) ?? []).map(draft => draft.Raw)];
    const values = new Set(secrets.flatMap(secret => [...valuesOf(secret), ...lastAppliedValues(secret)]));
    return hide(text, new Set([...values].flatMap(spellings)));
  };
}

function valuesOf(secret: unknown): string[] {
  if (!isObject(secret)) return [];
  const texts = (map: unknown): string[] =>
    Object.values(isObject(map) ? map : {})
      .filter(value => value != null)
      .map(value => (value instanceof Uint8Array ? Buffer.from(value).toString("base64") : String(value)));
  const data = texts(secret.data);
  const decoded = data.map(value => Buffer.from(value, "base64"));
  return [
    ...texts(secret.stringData),
    ...data,
    ...decoded.flatMap(bytes => [bytes.toString(), bytes.toString("latin1"), bytes.toString("base64")]),
  ];
}

function lastAppliedValues(secret: unknown): string[] {
  const annotation = (secret as KubernetesObject | null | undefined)?.metadata?.annotations?.[lastApplied];
  if (typeof annotation !== "string") return [];
  try {
    return valuesOf(JSON.parse(annotation));
  } catch {
    return [annotation];
  }
}

function spellings(value: string): string[] {
  const escape = (text: string): string => JSON.stringify(text).slice(1, -1);
  const escaped = escape(value);
  const asGoWrites = escaped.replace(/[<>&]/g, character => `\\u00${character.charCodeAt(0).toString(16)}`);
  const base64 = Buffer.from(value).toString("base64");
  return [value, value.trim(), base64, escaped, asGoWrites, escape(escaped), escape(asGoWrites)];
}

function hide(text: string, values: Set<string>): string {
  const hidden = new Uint8Array(text.length);
  const runs = new Map<string, boolean>();
  for (let at = 0; at + runLength <= text.length; at++) runs.set(text.slice(at, at + runLength), false);
  const firstCharacters = new Set(text.split(""));

  for (const value of values) {
    if (value === "") continue;
    if (value.length < runLength) {
      for (let at = text.indexOf(value); at >= 0; at = text.indexOf(value, at + 1))
        hidden.fill(1, at, at + value.length);
    }
    for (let at = 0; at + runLength <= value.length; at++) {
      if (!firstCharacters.has(value.charAt(at))) continue;
      const run = value.slice(at, at + runLength);
      if (runs.has(run)) runs.set(run, true);
    }
  }

  let result = "";
  for (let at = 0; at < text.length; at++) {
    if (runs.get(text.slice(at, at + runLength))) hidden.fill(1, at, at + runLength);
    if (!hidden[at]) result += text.charAt(at);
    else if (!hidden[at - 1]) result += mask;
  }
  return result;
}
