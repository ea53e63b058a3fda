import { createRequire } from "node:module";
import { plainError } from "@keelson/client";
import { readVariable } from "@keelson/compat";
import { pino, type DestinationStream, type Logger } from "pino";
import { logLevels } from "./config/config.js";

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
  // As in pino, a test that has replaced `process.stdout.write` gets the lines.
  return pino(options, Object.hasOwn(process.stdout, "write") ? process.stdout : standardOutput());
}

/**
 * pino's own stream writes 16 KiB in a round of the event loop, which is less than a busy webhook logs, so the rest would
 * pile up in memory. It also copies all the text that waits whenever a line is added, which it does not do with bytes.
 */
function standardOutput(): DestinationStream & Pick<ReturnType<typeof pino.destination>, "flush" | "flushSync"> {
  const stream = pino.destination({ dest: 1, sync: false, contentMode: "buffer", maxWrite: 4 * 2 ** 20 });
  return {
    write: line => stream.write(Buffer.from(line) as never),
    flush: done => stream.flush(done),
    flushSync: () => stream.flushSync(),
  };
}

/** Loaded only when asked for, and in this thread, so that lines keep their order and survive an exit. */
function prettyStream(): DestinationStream {
  const pretty = createRequire(import.meta.url)("pino-pretty") as (options: object) => DestinationStream;
  return pretty({ sync: true });
}

/** The process's pino logger: JSON lines on standard output, at `LOG_LEVEL` or else info. It works before any module exists. */
export const Log: Logger = createLog(process.env);
