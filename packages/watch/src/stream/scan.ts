// Finds objects in the server's JSON without parsing them. The cache keeps those bytes, which take a fraction of the
// parsed object's memory, and no list ever has to fit in one string.

const quote = 0x22;
const backslash = 0x5c;
const colon = 0x3a;
const comma = 0x2c;
const openObject = 0x7b;
const closeObject = 0x7d;
const openArray = 0x5b;
const closeArray = 0x5d;

/** The value of one of an object's own members, sharing the memory of `json`. */
export function member(json: Buffer, name: string): Buffer | undefined {
  const start = startOfMember(json, name, 0);
  const end = start < 0 ? -1 : endOfValue(json, start);
  return end < 0 ? undefined : json.subarray(start, end);
}

/** Where the value of an own member begins, for the object at `from`. It is -1 without such a member. */
export function startOfMember(json: Buffer, name: string, from: number): number {
  let depth = 0;
  let lastString = 0;
  for (let at = from; at < json.length; at++) {
    const byte = json[at];
    if (byte === quote) at = endOfString(json, (lastString = at + 1));
    else if (byte === openObject || byte === openArray) depth++;
    else if (byte === closeObject || byte === closeArray) {
      if (--depth <= 0) break;
    } else if (byte === comma && depth === 0) break;
    else if (byte === colon && depth === 1 && json[lastString + name.length] === quote) {
      if (json.toString("latin1", lastString, lastString + name.length) === name) return at + 1;
    }
  }
  return -1;
}

/** The comma or bracket after a member's value, or -1. `from` is `depth` levels inside that value, and in no string. */
export function endOfValue(json: Buffer, from: number, depth = 0): number {
  for (let at = from; at < json.length; at++) {
    const byte = json[at];
    if (byte === quote) at = endOfString(json, at + 1);
    else if (byte === openObject || byte === openArray) depth++;
    else if (byte === closeObject || byte === closeArray ? depth-- === 0 : byte === comma && depth === 0) return at;
  }
  return -1;
}

/** Takes a list in pieces, and passes on each item as it is completed. `rest()` is the list with no items. */
export class ListSplitter {
  readonly #rest: Buffer[] = [];
  readonly #item: Buffer[] = [];
  #depth = 0;
  #inItems = false;
  /** Where the next piece takes up a string that this one left open, or -1. */
  #inStringAt = -1;

  constructor(private readonly onItem: (json: Buffer) => void) {}

  write(piece: Buffer): void {
    let from = 0;
    for (let at = this.#nextBracket(piece, 0); at >= 0; at = this.#nextBracket(piece, at + 1)) {
      const byte = piece[at];
      if (byte === openArray && this.#depth === 2) {
        this.#rest.push(Buffer.from(piece.subarray(from, at + 1)));
        this.#inItems = true;
      } else if (!this.#inItems) continue;
      else if (byte === openObject || byte === openArray) from = at;
      else if (this.#depth === 2) this.onItem(joined(this.#item, piece.subarray(from, at + 1)));
      else [this.#inItems, from] = [false, at];
    }
    if (!this.#inItems) this.#rest.push(piece.subarray(from));
    else if (this.#depth > 2) this.#item.push(piece.subarray(from));
  }

  rest(): string {
    return Buffer.concat(this.#rest).toString();
  }

  /** Skips to the next bracket that is not inside an item, and gives -1 at the piece's end. */
  #nextBracket(piece: Buffer, from: number): number {
    let depth = this.#depth;
    let at = this.#inStringAt < 0 ? from : endOfString(piece, this.#inStringAt) + 1;
    for (; at < piece.length; at++) {
      const byte = piece[at];
      if (byte === quote) at = endOfString(piece, at + 1);
      else if (byte === openObject || byte === openArray) {
        if (++depth <= 3) break;
      } else if ((byte === closeObject || byte === closeArray) && --depth <= 2) break;
    }
    this.#depth = depth;
    this.#inStringAt = Math.max(at - piece.length, 0) - 1;
    return at < piece.length ? at : -1;
  }
}

/** The index of the closing quote. Without one it is the length, or one more if the last byte begins an escape. */
function endOfString(json: Buffer, from: number): number {
  const { length } = json;
  for (let at = from; ;) {
    for (const stop = Math.min(at + 64, length); at < stop; at++) {
      const byte = json[at];
      if (byte === quote) return at;
      if (byte === backslash) at++;
    }
    if (at >= length) return at;
    // A long string, such as a Secret's value, is searched natively, up to the backslashes before its next quote.
    const [here, found] = [at, json.indexOf(quote, at)];
    for (at = found < 0 ? length : found; at > here && json[at - 1] === backslash;) at--;
  }
}

/** Takes a watch in pieces, and passes on each line as it is completed. */
export function splitLines(onLine: (line: Buffer) => void): (piece: Buffer) => void {
  const line: Buffer[] = [];
  return piece => {
    let from = 0;
    for (let end = piece.indexOf(10); end >= 0; end = piece.indexOf(10, (from = end + 1))) {
      onLine(joined(line, piece.subarray(from, end)));
    }
    if (from < piece.length) line.push(piece.subarray(from));
  };
}

/** Empties `earlier`. */
function joined(earlier: Buffer[], last: Buffer): Buffer {
  return earlier.length === 0 ? last : Buffer.concat([...earlier.splice(0), last]);
}
