import { createRequire } from "node:module";
import { plainError } from "@keelson/client";
import { readVariable } from "@keelson/compat";
import { pino, type DestinationStream, type Logger } from "pino";
import { logLevels } from "./config/config.js";
import { Output } from "./output.js";

/** pino's own serializer writes to the error, and follows its fields, so it throws for a frozen or a circular one. */
export function serializeError(thrown: unknown): ReturnType<typeof pino.stdSerializers.err> {
  try {
    return pino.stdSerializers.err(thrown as Error);
  } catch {
    return pino.stdSerializers.err(plainError(thrown));
  }
}

function createLog(env: NodeJS.ProcessEnv): Logger {
  const read = (name: string): string | undefined => readVariable(env, name)?.value.toLowerCase();
  const options = {
    level: logLevels.find(level => level === read("LOG_LEVEL")) ?? "info",
    serializers: { err: serializeError },
    timestamp: read("PINO_TIME_STAMP") === "iso" ? pino.stdTimeFunctions.isoTime : pino.stdTimeFunctions.epochTime,
  };
  if (read("PEPR_PRETTY_LOGS") === "true") return pino(options, prettyStream());
  // As in pino, a test that has replaced `process.stdout.write` gets the lines. Reading `process.stdout` also makes
  // a pipe non-blocking.
  if (Object.hasOwn(process.stdout, "write")) return pino(options, process.stdout);
  return pino(options, new Output(lines => Log.error({ lines }, "Dropped log lines, since their reader had stalled")));
}

/** Loaded only when asked for, and in this thread, so that lines keep their order and survive an exit. */
function prettyStream(): DestinationStream {
  const pretty = createRequire(import.meta.url)("pino-pretty") as (options: object) => DestinationStream;
  return pretty({ destination: pino.destination({ sync: true }) });
}

/** The process's pino logger: JSON lines on standard output, at `LOG_LEVEL` or else info. It works before any module exists. */
export const Log: Logger = createLog(process.env);
