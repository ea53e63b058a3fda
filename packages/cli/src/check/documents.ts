import { randomUUID } from "node:crypto";
import { FAILSAFE_SCHEMA, loadAll, Type, YAMLException, type EventType, type State } from "js-yaml";
import { scalarValue } from "./scalars.js";

/** A fault in a file, at a line counted from 1. */
export class InputError extends Error {
  readonly line: number | undefined;

  constructor(message: string, line?: number) {
    super(message);
    this.line = line;
  }
}

export interface Documents {
  /** JSON data, without the empty documents. */
  values: unknown[];
  /** Where a mapping's first key stands. */
  lineOf(value: unknown): number | undefined;
}

/** Aliases can make a few lines stand for gigabytes. No API server accepts an object of this size. */
const mostAliasedBytes = 4_000_000;
/** What each value counts for, beside its text. Written out, it takes at least one character. */
const bytesPerValue = 4;
const mostLevels = 100;
/** Random, so that no text in a file can pass for what is marked with it. */
const mark = randomUUID();
const mergeKey = `${mark}merge:`;
const keyNumber = new RegExp(`^${mark}\\d+:`);

export function isMapping(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Reads YAML documents, or a stream of JSON ones, as kubectl does. */
export function readDocuments(source: string): Documents {
  const text = source
    // Files that were joined with `cat` have a byte-order mark each.
    .replace(/^\uFEFF/gm, "")
    .replace(/\r\n?/g, "\n");
  const lines = new WeakMap<object, number>();
  const lineOf = (value: unknown): number | undefined => (isMapping(value) ? lines.get(value) : undefined);
  const raw = parse(text.trimStart().startsWith("{") ? text.replace(/\}\s*\n(?=\{)/g, "$&--- ") : text, lines);

  const expand = (value: unknown, line: number | undefined, level: number): unknown => {
    if (level > mostLevels) throw new InputError(`its aliases nest over ${mostLevels} levels deep; flatten it`, line);
    if (Number.isNaN(value)) throw new InputError("JSON has no .inf or .nan; quote it to mean the text", line);
    if (typeof value === "string") return value.startsWith(mergeKey) ? "<<" : value.replace(keyNumber, "");
    if (typeof value !== "object" || value === null) return value;
    const at = lineOf(value) ?? line;
    const copy = Array.isArray(value)
      ? value.map(item => expand(item, at, level + 1))
      : Object.fromEntries(pairsOf(value, at, level + 1));
    if (at !== undefined) lines.set(copy, at);
    return copy;
  };
  // For kubectl a merge overrides the keys before it, and of several mappings the first wins.
  const pairsOf = (mapping: object, line: number | undefined, level: number): [string, unknown][] =>
    Object.entries(mapping).flatMap(([key, item]): [string, unknown][] => {
      const value = expand(item, line, level);
      if (!key.startsWith(mergeKey)) return [[key.replace(keyNumber, ""), value]];
      const merged = [value].flat().reverse();
      if (!merged.every(isMapping)) throw new InputError("<< must be given a mapping, or a list of them", line);
      return merged.flatMap(Object.entries);
    });
  return { values: raw.filter(value => value != null).map(value => expand(value, undefined, 0)), lineOf };
}

function parse(text: string, lines: WeakMap<object, number>): unknown[] {
  // For each node that is being read, the line on which the first node within it ended.
  const open: (number | undefined)[] = [];
  const meter = aliasMeter(text.length * bytesPerValue + mostAliasedBytes);
  const numberKey = text.includes("<<") ? keyNumberer() : undefined;
  try {
    return loadAll(text, null, {
      schema: kubectlSchema(),
      // As for kubectl, a repeated key overrides.
      json: true,
      listener(event, state) {
        const { result, line } = state;
        meter(event, state);
        if (event === "open") return void open.push(undefined);
        numberKey?.(state);
        const first = open.pop() ?? line + 1;
        if (isMapping(result) && !lines.has(result)) lines.set(result, first);
        if (open.length > 0) open[open.length - 1] ??= first;
      },
    });
  } catch (error) {
    if (!(error instanceof YAMLException)) throw error;
    // The message would quote the file, which may hold a Secret.
    const message = `it is not valid YAML or JSON: ${error.reason}${pastingHint(text)}`;
    throw new InputError(message, error.mark && error.mark.line + 1);
  }
}

/**
 * A merge goes by the order of keys, which an object does not keep: it puts those like `8080` first, and leaves a
 * repeated one in its first place. So each key that has just been read gets a number in front.
 */
function keyNumberer(): (state: State) => void {
  const colon = /[ \t]*:/y;
  let keys = 0;
  return state => {
    colon.lastIndex = state.position;
    if (typeof state.result === "object" || !colon.test(state.input)) return;
    const key = String(state.result);
    if (!key.startsWith(mark)) state.result = `${mark}${keys++}:${key}`;
  };
}

/**
 * Counts the bytes that the nodes read so far would have if written out, and throws beyond `limit`. It must count while
 * the parser reads, which itself writes out a list that stands as a key.
 */
function aliasMeter(limit: number): (event: EventType, state: State) => void {
  const sizes = new WeakMap<object, number>();
  const starts: number[] = [];
  let total = 0;
  return (event, { kind, result, line }) => {
    if (event === "open") return void starts.push(total);
    const start = starts.pop() ?? 0;
    const hasChildren = total > start;
    if (typeof result !== "object" || result === null) {
      if (!hasChildren) total += bytesPerValue + (typeof result === "string" ? result.length : 0);
    } else if (!sizes.has(result)) {
      // Only an alias has no kind.
      if (!kind) throw new InputError("an anchor holds an alias of itself; remove it", line + 1);
      sizes.set(result, (total += bytesPerValue) - start);
    } else if (!hasChildren) {
      total += sizes.get(result) ?? 0;
    }
    if (total > limit) throw new InputError("its aliases expand to over 4 MB; use fewer, or split the file", line + 1);
  };
}

/** The parser stumbles some lines after these, and its reason does not name them. */
function pastingHint(text: string): string {
  const suspects = [
    [/^```/m, "is a Markdown fence; remove it"],
    [/^ *\/\//m, "is a // comment, which neither has; remove it"],
    [/^ *(-|[\w"./-]+:)?\u00a0/m, "has a no-break space; type a plain one"],
  ] as const;
  for (const [pattern, advice] of suspects) {
    const at = text.search(pattern);
    if (at >= 0) return `. Line ${text.slice(0, at).split("\n").length} ${advice}`;
  }
  return "";
}

function kubectlSchema(): typeof FAILSAFE_SCHEMA {
  let merges = 0;
  const scalar = (tag: string, construct: (text: string) => unknown): Type =>
    new Type(tag, { kind: "scalar", construct: (text: string | null) => construct(text ?? "") });
  const standard = "tag:yaml.org,2002:";
  return FAILSAFE_SCHEMA.extend({
    implicit: [scalar("!plain", text => (text === "<<" ? `${mergeKey}${merges++}` : scalarValue(text)))],
    explicit: [
      ...["null", "bool", "int", "float"].map(name => scalar(standard + name, scalarValue)),
      scalar(`${standard}binary`, text => Buffer.from(text, "base64").toString()),
      // Any other tag is ignored.
      ...(["scalar", "sequence", "mapping"] as const).map(kind => new Type("", { kind, multi: true })),
    ],
  });
}
