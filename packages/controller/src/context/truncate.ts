const encoder = new TextEncoder();

/** At most `bytes` of UTF-8, cut between characters. A text that was cut ends in an ellipsis. */
export function truncate(text: string, bytes: number): string {
  if (Buffer.byteLength(text) <= bytes) return text;
  const { read } = encoder.encodeInto(text, new Uint8Array(bytes - Buffer.byteLength("…")));
  return `${text.slice(0, read)}…`;
}
