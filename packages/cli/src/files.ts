import { readFileSync } from "node:fs";
import { messageOf, UserError } from "./output.js";

/** UTF-8, with or without a byte-order mark. Throws on anything else, since a guess could change a value. */
export function decode(bytes: Uint8Array): string {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new UserError("it is not UTF-8 text; save it as UTF-8");
  }
}

export function readJson<T>(file: string): T {
  try {
    return JSON.parse(decode(readFileSync(file))) as T;
  } catch (error) {
    throw new UserError(`Cannot read ${file} as JSON: ${messageOf(error)}`);
  }
}
