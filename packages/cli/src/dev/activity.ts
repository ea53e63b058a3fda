import type { AdmissionResponse } from "@keelson/admission";
import type { RunRecord } from "@keelson/module";
import { oneLine, paint, plain, print } from "../output.js";
import { placeOf, runDetails, runOutcome, runSummary } from "../runs.js";

export interface LogLine {
  level?: number;
  msg?: string;
  err?: { message?: string; stack?: string };
  [field: string]: unknown;
}

type Review = Record<"phase" | "operation" | "kind" | "name", string> & {
  namespace?: string;
  res: AdmissionResponse;
  warnings?: string[];
};

const levels: Record<number, [string, Parameters<typeof paint>[0]]> = {
  10: ["trace", "dim"],
  20: ["debug", "dim"],
  30: ["info", "blue"],
  40: ["warn", "yellow"],
  50: ["error", "red"],
  60: ["fatal", "red"],
};

/** The process's own lifecycle, which `dev` reports in its own words. */
const lifecycle = ["Starting", "Listening", "Leading", "Stopping"];

export function parseLine(text: string): LogLine | undefined {
  try {
    return text.startsWith('{"level":') ? (JSON.parse(text) as LogLine) : undefined;
  } catch {
    return undefined;
  }
}

export function showLog(line: LogLine): void {
  if (line.msg === "Check response") return showReview(line as Review);
  // Records come by a channel of their own, whatever the level.
  if (lifecycle.includes(line.msg ?? "") || (line.msg === "Run" && line.causes)) return;
  const { level = 30, msg = "", err, ...rest } = line;
  const fields = Object.entries(rest).filter(([name]) => !["time", "pid", "hostname"].includes(name));
  const [word, colour] = levels[level] ?? ["log", "dim"];
  const details = fields.map(([name, value]) => `${name}=${JSON.stringify(value)}`).join(" ");
  show(word, colour, `${msg}${err?.message ? `: ${err.message}` : ""}`, details);
  // The first frame that is not a library's is where to look.
  const frame = err?.stack?.split("\n").find(each => /^\s+at .*:\d+/.test(each) && !/node_modules|node:/.test(each));
  if (frame) print(paint("dim", plain(frame)));
}

export function showRun(record: RunRecord): void {
  const { action, phase, outcome } = record;
  show(
    action,
    outcome === "succeeded" ? "green" : "red",
    `${phase} ${placeOf(record)} ${runOutcome(record)}`,
    runSummary(record),
  );
  for (const line of runDetails(record)) print(line);
}

function showReview({ phase, operation, kind, namespace = "", name, res, warnings = res.warnings }: Review): void {
  const steps = JSON.parse(res.patch ? Buffer.from(res.patch, "base64").toString() : "[]") as Record<string, unknown>[];
  const verdict = !res.allowed ? `denied: ${res.status?.message ?? ""}` : steps.length > 0 ? "mutated" : "allowed";
  const colour = !res.allowed ? "red" : steps.length > 0 ? "cyan" : "green";
  show(phase, colour, `${operation} ${kind} ${namespace ? namespace + name : name.slice(1)} ${verdict}`);
  for (const { op, path, value } of steps) print(`    ${oneLine([op, path, JSON.stringify(value)].join(" "))}`);
  for (const warning of warnings ?? []) print(`    ${paint("yellow", "warning:")} ${oneLine(warning)}`);
}

function show(word: string, colour: Parameters<typeof paint>[0], text: string, details = ""): void {
  const time = paint("dim", new Date().toTimeString().slice(0, 8));
  print(`${time} ${paint(colour, word.padEnd(9))} ${oneLine(text)}${details && `  ${paint("dim", oneLine(details))}`}`);
}
