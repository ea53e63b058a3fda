const words = new Map<string, unknown>([
  ...["", "~", "null", "Null", "NULL"].map(word => [word, null] as const),
  ..."y Y yes Yes YES on On ON true True TRUE".split(" ").map(word => [word, true] as const),
  ..."n N no No NO off Off OFF false False FALSE".split(" ").map(word => [word, false] as const),
]);

/**
 * What an unquoted scalar means to kubectl, which reads YAML 1.1 with Go's number syntax: `yes` is true and `0644` is
 * octal, while dates and `12:30` stay text. Infinity and NaN are returned, though JSON cannot carry them.
 */
export function scalarValue(text: string): unknown {
  if (words.has(text)) return words.get(text);
  if (/^[-+]?\.(inf|Inf|INF)$|^\.(nan|NaN|NAN)$/.test(text)) return NaN;
  if (!/^([-+\d]|\.\d)/.test(text)) return text;

  const bare = text.replaceAll("_", "");
  const [, sign, integer] = /^([-+]?)(0x[\da-f]+|0o?[0-7]+|0b[01]+)$/i.exec(bare) ?? [];
  if (integer) {
    const magnitude = Number(integer.replace(/^0(?=\d)/, "0o"));
    if (magnitude < 2 ** 64) return sign === "-" ? 0 - magnitude : magnitude;
  }
  const isDecimal = /^[-+]?(\.\d+|\d+(\.\d*)?)(e[-+]?\d+)?$/i.test(bare);
  // A number too large for Go, such as the commit 1e9999, stays text.
  return isDecimal && Number.isFinite(Number(bare)) ? Number(bare) : text;
}
