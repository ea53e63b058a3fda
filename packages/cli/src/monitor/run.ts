import type { RunRecord } from "@keelson/module";
import { oneLine, toJson } from "../output.js";
import { placeOf, runDetails, runOutcome, runSummary } from "../runs.js";

/** Reads a run's debug line, and gives what to print. Undefined for any other line, since modules log what they like. */
export function runIn(text: string, pod: string, json: boolean | undefined): string | undefined {
  if (!text.includes('"msg":"Run"')) return undefined;
  try {
    const line = JSON.parse(text) as RunRecord & { msg?: string };
    if (line.msg !== "Run") return undefined;
    const mark = `${line.outcome === "succeeded" ? "🔁" : "💥"}  ${oneLine(line.action.toUpperCase())}`;
    const subject = `${line.phase} ${placeOf(line)} ${runOutcome(line)} (${runSummary(line)})`;
    const words = [`${mark}  ${oneLine(subject)}`, ...runDetails(line)].join("\n");
    const logs = { level: undefined, time: undefined, pid: undefined, hostname: undefined, msg: undefined };
    return json ? toJson({ pod, ...line, ...logs }) : words;
  } catch {
    return undefined;
  }
}
