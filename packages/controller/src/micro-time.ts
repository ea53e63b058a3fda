/** Leases and Events need six fractional digits. */
export function microTime(epochMs: number, microseconds = 0): string {
  return new Date(epochMs).toISOString().replace("Z", `${String(microseconds).padStart(3, "0")}Z`);
}
