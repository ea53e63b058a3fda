interface WithData {
  data?: Record<string, string>;
}

/** Matches text that is all printable ASCII or whitespace. */
export const isAscii = /^[\s -~]*$/;

export function base64Encode(text: string): string {
  return Buffer.from(text).toString("base64");
}

export function base64Decode(base64: string): string {
  return Buffer.from(base64, "base64").toString();
}

/** Decodes in place the values of `data` that are ASCII text, and returns the keys of the others. */
export function convertFromBase64Map(object: WithData): string[] {
  const data = (object.data ??= {});
  const skipped: string[] = [];
  for (const [key, value] of Object.entries(data)) {
    const text = base64Decode(value ?? "");
    if (isAscii.test(text)) data[key] = text;
    else skipped.push(key);
  }
  return skipped;
}

/** Encodes in place the values of `data`, but for the keys in `skip`. */
export function convertToBase64Map(object: WithData, skip: string[]): void {
  const data = (object.data ??= {});
  for (const [key, value] of Object.entries(data)) {
    if (!skip.includes(key)) data[key] = base64Encode(value);
  }
}
