import { redactor, type AdmissionRequest } from "@keelson/admission";
import { readable, type KubernetesObject } from "@keelson/client";
import { PermanentError } from "@keelson/controller";
import type { Logger } from "pino";
import type { DeclaredKind } from "../declare/binding.js";
import { serializeError } from "../log.js";
import type { Entry } from "../plan/entries.js";
import { lazyChildren } from "./lazy-child.js";

export type Redact = (text: string) => string;

/** Gives the way to make each call's `handlerLog` for this binding. */
export function bindingLogs(
  log: Logger,
  { alias = "no alias provided" }: Entry,
): (about: object, redact: Redact | undefined) => Logger {
  const own = log.child({ alias });
  const plain = lazyChildren(own);
  return (about, redact) => (redact ? handlerLog(own, about, redact) : plain(about));
}

/** One call's own logger. With `redact`, what the handler logs through it is masked. */
export function handlerLog(log: Logger, about: object, redact: Redact | undefined): Logger {
  if (!redact) return log.child(about);
  return log.child(about, {
    serializers: { msg: (message: unknown) => redact(String(message)), err: (masked: unknown) => masked },
    formatters: { log: fields => maskFields(fields, redact) },
  });
}

/** For a watched Secret, what masks its values. Undefined for any other kind. */
export function objectRedactor({ kind }: DeclaredKind, object: KubernetesObject): Redact | undefined {
  return kind.kind === "Secret" ? redactor({ kind, object } as AdmissionRequest) : undefined;
}

/** Masks values of Secrets, given in base64. */
export function maskValues(text: string, values: readonly string[]): string {
  const request = { kind: { kind: "Secret" }, object: { data: { ...values } } };
  return redactor(request as unknown as AdmissionRequest)!(text);
}

/** Masks an error in place if it can, so that it keeps its class. An HTTP status stays too. Whether the work is retried never changes. */
export function maskError(given: unknown, redact: Redact): unknown {
  const thrown = readable(given);
  if (!(thrown instanceof Error)) return new Error(redact(String(thrown)));
  const { message, stack, status } = serializeError(thrown);
  const masked = {
    message: { value: redact(message) },
    stack: { value: redact(stack) },
    ...(typeof status === "number" && { status: { value: status, enumerable: true, configurable: true } }),
  };
  try {
    for (const key of [...Object.keys(thrown), "cause", "errors"]) {
      if (key !== "name") delete thrown[key as keyof Error];
    }
    return Object.defineProperties(thrown, masked);
  } catch {
    return Object.defineProperties(thrown instanceof PermanentError ? new PermanentError() : new Error(), masked);
  }
}

/** A synchronous callback on objects of a kind, whose errors never carry a Secret's values. */
export function maskingThrows<Rest extends unknown[], Result>(
  declared: DeclaredKind,
  callback: (object: KubernetesObject, ...rest: Rest) => Result,
): typeof callback {
  return (object, ...rest) => {
    try {
      return callback(object, ...rest);
    } catch (thrown) {
      const redact = objectRedactor(declared, object);
      throw redact ? maskError(thrown, redact) : thrown;
    }
  };
}

function maskFields(fields: object, redact: Redact): object {
  function mask(this: Record<string, unknown>, key: string, value: unknown): unknown {
    // JSON would spell out each byte as a number, which nothing recognises.
    if (this[key] instanceof Uint8Array) return "[redacted]";
    if (value instanceof Error) return { ...serializeError(value) };
    // A value that has been parsed, such as a PIN, is written with the same digits.
    if (typeof value === "number" && redact(String(value)) === "[redacted]") return "[redacted]";
    return typeof value === "string" ? redact(value) : value;
  }
  try {
    return JSON.parse(JSON.stringify(fields, mask)) as object;
  } catch {
    return { fields: "[redacted: not JSON]" };
  }
}
