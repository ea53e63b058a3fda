const MASK = "[redacted]";

/** Structure that the server prints back when it cannot decode a write: the whole object, stored fields included. */
const ECHOED_OBJECT = /(Invalid value: )"(?:\{|map\[)(?:[^"\\]|\\.)*"/g;
/** The ways in which validation and server-side apply quote one value. */
const ECHOED_VALUES = [
  /((?:Invalid|Unsupported|Duplicate) value: )(?:"(?:[^"\\]|\\.)*"|(?:\{|\[|map\[).*[}\]]|[^\s:]+)/g,
  /(, got )&?(?:value\.|\{|\[|map\[).*/g,
  /(cannot unmarshal number )\S+(?= into)/g,
];

/** Fields that say which object this is, or what a patch does, and are not its content. */
const PUBLIC_FIELDS = new Set(["apiVersion", "kind", "metadata", "type", "op", "path", "from"]);

function leaves(json: unknown): string[] {
  if (typeof json === "object" && json !== null) return Object.values(json).flatMap(leaves);
  return json == null || json === "" ? [] : [String(json)];
}

function contentOf(body: string): string[] {
  try {
    return [JSON.parse(body) as object]
      .flat()
      .flatMap(part =>
        Object.entries(part).flatMap(([field, value]) => (PUBLIC_FIELDS.has(field) ? [] : leaves(value))),
      );
  } catch {
    return [body];
  }
}

function spellings(value: string): string[] {
  const decoded = Buffer.from(value, "base64");
  const plain = decoded.toString("base64") === value ? [value, decoded.toString()] : [value];
  return [...plain, ...plain.map(text => JSON.stringify(text).slice(1, -1)), Buffer.from(value).toString("base64")];
}

function mask(text: string, value: string): string {
  if (value.length >= 6) return text.replaceAll(value, MASK);
  // A short value is masked only where it stands alone; inside words it would shred the message.
  return text.replace(new RegExp(`(?<!\\w)${value.replace(/\W/g, "\\$&")}(?!\\w)`, "g"), MASK);
}

/**
 * Cleans the server's words about a request: of echoed objects always, and of every value if it is sensitive. A value
 * is masked where validation quotes it, and wherever it appears as sent, plain or in base64.
 */
export function redactor(body: string | undefined, sensitive: boolean): (text: string) => string {
  const patterns = sensitive ? [ECHOED_OBJECT, ...ECHOED_VALUES] : [ECHOED_OBJECT];
  const values = sensitive && body ? contentOf(body).flatMap(spellings) : [];
  values.sort((a, b) => b.length - a.length);
  return text => {
    const cleaned = patterns.reduce((result, pattern) => result.replace(pattern, `$1${MASK}`), text);
    return values.filter(value => cleaned.includes(value)).reduce(mask, cleaned);
  };
}
