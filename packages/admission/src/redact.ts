import { isUtf8 } from "node:buffer";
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
 * A very short value masks innocent text too.
 */
export function redactor(request: AdmissionRequest): ((text: string) => string) | undefined {
  if (!isSecret(request)) return undefined;
  return text => {
    const stored = [request.object, request.oldObject];
    const edited = (drafts.get(request) ?? []).map(draft => draft.Raw);
    const values = new Set([
      ...stored.flatMap(storedValues),
      ...edited.flatMap(secret => [...texts(secret, "data"), ...texts(secret, "stringData")]),
      ...stored.flatMap(lastAppliedValues),
    ]);
    return hide(text, new Set([...values].flatMap(spellings)));
  };
}

function texts(secret: unknown, field: "data" | "stringData"): string[] {
  const values = isObject(secret) && isObject(secret[field]) ? Object.values(secret[field]) : [];
  return values.flatMap(value => {
    if (value instanceof Uint8Array) return readings(Buffer.from(value));
    return value == null ? [] : [String(value)];
  });
}

/** Binary data read as text is mostly noise, and costly to spell out, so only its start is looked for in that form. */
function readings(bytes: Buffer): string[] {
  const asText = isUtf8(bytes) ? bytes : bytes.subarray(0, 4096);
  return [asText.toString(), bytes.toString("base64")];
}

function storedValues(secret: unknown): string[] {
  const data = texts(secret, "data").flatMap(value => [value, ...readings(Buffer.from(value, "base64"))]);
  return [...data, ...texts(secret, "stringData")];
}

function lastAppliedValues(secret: unknown): string[] {
  const annotation = (secret as KubernetesObject | null | undefined)?.metadata?.annotations?.[lastApplied];
  if (typeof annotation !== "string") return [];
  try {
    return storedValues(JSON.parse(annotation));
  } catch {
    return [annotation];
  }
}

/** What is compared. Each round of quoting multiplies backslashes, and warnings turn control characters into spaces. */
function bare(text: string): string {
  return text.replaceAll("\\", "").replace(/\p{Cc}/gu, " ");
}

function spellings(value: string): string[] {
  const escaped = JSON.stringify(value).slice(1, -1);
  const asGoWrites = escaped.replace(/[<>&]/g, character => `u00${character.charCodeAt(0).toString(16)}`);
  const base64 = Buffer.from(value).toString("base64");
  return [...new Set([value, value.trim(), base64, escaped, asGoWrites])].map(bare);
}

function hide(text: string, values: Set<string>): string {
  const hidden = matches(bare(text), values);
  let result = "";
  let at = 0;
  for (const character of text.split("")) {
    if (!hidden[at]) result += character;
    else if (character !== "\\" && !hidden[at - 1]) result += mask;
    if (character !== "\\") at++;
  }
  return result;
}

/** A digest of the last eight characters: each step shifts the oldest one further out of the 16 bits. */
function roll(digest: number, text: string, at: number): number {
  return ((digest << 2) ^ text.charCodeAt(at)) & 0xffff;
}

/** Marks the characters of `text` that belong to a value, in time proportional to the sizes of both. */
function matches(text: string, values: Set<string>): Uint8Array {
  const marks = new Uint8Array(text.length);
  const runEndingAt = (source: string, at: number): string => source.slice(at + 1 - runLength, at + 1);
  const digests = new Uint8Array(0x10000);
  const runs = new Map<string, boolean>();
  for (let at = 0, digest = 0; at < text.length; at++) {
    digest = roll(digest, text, at);
    if (at < runLength - 1) continue;
    digests[digest] = 1;
    runs.set(runEndingAt(text, at), false);
  }

  for (const value of values) {
    if (value !== "" && value.length < runLength) {
      for (let at = text.indexOf(value); at >= 0; at = text.indexOf(value, at + 1))
        marks.fill(1, at, at + value.length);
    }
    for (let at = 0, digest = 0; at < value.length; at++) {
      digest = roll(digest, value, at);
      if (at < runLength - 1 || !digests[digest]) continue;
      const run = runEndingAt(value, at);
      if (runs.has(run)) runs.set(run, true);
    }
  }
  for (let at = runLength - 1; at < text.length; at++) {
    if (runs.get(runEndingAt(text, at))) marks.fill(1, at + 1 - runLength, at + 1);
  }
  return marks;
}
