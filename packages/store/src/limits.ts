import type { Change } from "./changes.js";
import { StoreError } from "./errors.js";

/** Sizes are UTF-8 bytes of JSON text, so a quote counts as two and a NUL as six. */
export const limits = Object.freeze({
  keyBytes: 4 * 1024,
  /** An imported value is exempt, and may fill its bucket. */
  valueBytes: 256 * 1024,
  /** In base64 this stays under the 1.5 MiB that etcd takes, past which the server answers a retryable-looking 500. */
  bucketBytes: 1024 * 1024,
  /** Judged by what this replica has seen. */
  storeBytes: 64 * 1024 * 1024,
  /** Per database, of writes that the server has not acknowledged. */
  pendingWrites: 100_000,
  pendingBytes: 128 * 1024 * 1024,
});

export function sizeOf(text: string): number {
  return Buffer.byteLength(JSON.stringify(text)) - 2;
}

/** The size of a key and its value. Throws if either is past its limit. */
export function checkPair(store: string, key: string, value: string | null): number {
  const keyBytes = sizeOf(key);
  const valueBytes = value === null ? 0 : sizeOf(value);
  if (keyBytes > limits.keyBytes) {
    throw new StoreError("TooLarge", store, key, `a key may take ${limits.keyBytes} bytes; received ${keyBytes}`);
  }
  if (valueBytes > limits.valueBytes) {
    throw new StoreError("TooLarge", store, key, `a value may take ${limits.valueBytes} bytes; received ${valueBytes}`);
  }
  return keyBytes + valueBytes;
}

/** The size of what is known of a change when it is made. Throws if that is past a limit. */
export function checkChange(store: string, change: Change): number {
  if (change.type === "clear") return 0;
  // An import can bring a key that is past the limit, and it must be possible to remove it.
  if (change.type === "set" && change.value === null) return sizeOf(change.key);
  return checkPair(store, change.key, change.type === "set" ? change.value : null);
}
