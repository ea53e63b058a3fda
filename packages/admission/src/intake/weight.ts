/** The connection, the request and the promises of any review. */
const fixedBytes = 32 * 1024;
/** As it arrived, as text, and as parsed strings. */
const perByte = 3;
/** For each object, array and further member: once as parsed, and once in the handlers' copy. */
const perMark = 64;

const [quote, backslash, comma, brace, bracket] = Buffer.from('"\\,{[');

/**
 * About how much memory a review holds while it runs. Its size alone does not tell: a list of empty objects takes over
 * ten times as much as a string of that length.
 */
export function weightOf(json: Buffer): number {
  let marks = 0;
  for (let at = 0; at < json.length; at++) {
    const byte = json[at];
    if (byte === comma || byte === brace || byte === bracket) marks++;
    else if (byte === quote) at = endOfString(json, at);
  }
  return fixedBytes + json.length * perByte + marks * perMark;
}

/** The weight of a review of this size that is all structure. */
export function worstWeightOf(size: number): number {
  return fixedBytes + size * (perByte + perMark);
}

function endOfString(json: Buffer, start: number): number {
  let at = start + 1;
  while (at < json.length && json[at] !== quote) at += json[at] === backslash ? 2 : 1;
  return at;
}
