import { isObject, own, type JsonObject } from "./json.js";
import type { AdmissionRequest } from "./types.js";

const plainText = /^[\s\x20-\x7e]*$/;

export function isSecret({ kind }: AdmissionRequest): boolean {
  return kind.kind === "Secret" && !kind.group;
}

function dataOf(secret: unknown): JsonObject {
  return isObject(secret) && isObject(secret.data) ? secret.data : {};
}

function mapValues(data: JsonObject, change: (value: unknown, key: string) => unknown): JsonObject {
  return Object.fromEntries(Object.entries(data).map(([key, value]) => [key, change(value, key)]));
}

/** The text that handlers see for a stored value, or undefined when it stays in base64. */
function textOf(encoded: unknown): string | undefined {
  if (typeof encoded !== "string") return undefined;
  const text = Buffer.from(encoded, "base64").toString();
  return plainText.test(text) ? text : undefined;
}

/** Gives a Secret's copy a `data` map in which printable ASCII is plain text. */
export function decodeSecret(secret: object): void {
  (secret as JsonObject).data = mapValues(dataOf(secret), value => textOf(value) ?? value);
}

/** The edited Secret with `data` in base64 again. A value that no handler changed keeps its original spelling. */
export function encodeSecret(edited: JsonObject, original: JsonObject): JsonObject {
  if (!isObject(edited.data)) return edited;
  const before = dataOf(original);
  const data = mapValues(edited.data, (value, key) => encodeValue(value, own(before, key)));
  const stillAbsent = original.data == null && Object.values(data).every(value => value === undefined);
  return { ...edited, data: stillAbsent ? original.data : data };
}

function encodeValue(value: unknown, original: unknown): unknown {
  const shown = textOf(original);
  if (value === (shown ?? original)) return original;
  if (value == null) return undefined;
  if (value instanceof Uint8Array) return Buffer.from(value).toString("base64");
  if (typeof value === "object") throw new TypeError("a Secret's value must be a string or a Buffer, not an object");
  const text = String(value);
  // A key that the handler saw in base64 takes base64, as in Pepr. Anything else there can only be meant as text.
  const sawBase64 = typeof original === "string" && shown === undefined;
  if (sawBase64 && Buffer.from(text, "base64").toString("base64") === text) return text;
  return Buffer.from(text).toString("base64");
}
