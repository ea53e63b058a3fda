// JSON that keeps integers beyond 2^53, although programs get plain numbers. Each such integer that is read is given a
// nearby double of its own. That double stands for the integer wherever it is copied, and is spelt out again on writing.

/** Past this many, the integer that was read longest ago is forgotten. */
const capacity = 65_536;
/** Magnitudes, both ways. The first is in the order of last reading. */
const standIns = new Map<string, number>();
const integers = new Map<number, string>();

// From 22 digits on, both Go and JavaScript write an exponent: such a number is a float to the API server too.
const longInteger = /^\d{16,21}$/;
/** Written out, since V8 then skips ahead, and searches about eight times as fast as with a count. */
const sixteenDigits = new RegExp("\\d".repeat(16));

export function parseJson<T = unknown>(text: string): T {
  return JSON.parse(replaceLarge(text, digits => String(standInFor(digits)))) as T;
}

export function stringifyJson(value: unknown): string {
  const text = JSON.stringify(value);
  return integers.size === 0 ? text : replaceLarge(text, digits => integers.get(Number(digits)) ?? digits);
}

function standInFor(digits: string): number {
  let standIn = standIns.get(digits);
  if (standIn === undefined) {
    standIn = Number(digits);
    // A first step down keeps it in order with a larger integer that has its place.
    if (digits < (meaningOf(standIn) ?? digits)) standIn *= 1 - Number.EPSILON;
    // Steps that widen at random find room soon, even among thousands of consecutive integers.
    for (let reach = 1; (meaningOf(standIn) ?? digits) !== digits; reach *= 2) {
      standIn *= 1 + Number.EPSILON * (1 + Math.floor(Math.random() * reach));
    }
    integers.set(standIn, digits);
  }
  standIns.delete(digits);
  standIns.set(digits, standIn);
  if (standIns.size > capacity) {
    const [oldest, double] = standIns.entries().next().value!;
    standIns.delete(oldest);
    integers.delete(double);
  }
  return standIn;
}

/**
 * The integer that a double stands for, or undefined if it is free. What a program may well write stands for itself:
 * a round number such as 1e18, and a power of two. But 2^63 is no int64, and is left for the largest.
 */
function meaningOf(double: number): string | undefined {
  if (Number(double.toPrecision(15)) === double) return String(double);
  if (double < 2 ** 63 && 2 ** Math.round(Math.log2(double)) === double) return String(BigInt(double));
  return integers.get(double);
}

/** Replaces the digits of each unsafe integer outside the strings of a JSON text. */
function replaceLarge(json: string, replace: (digits: string) => string): string {
  if (!sixteenDigits.test(json)) return json;
  let inString = false;
  return json.replace(/\\.|"|\d[\d.eE+-]*/g, token => {
    if (token === '"') inString = !inString;
    return inString || !longInteger.test(token) || Number.isSafeInteger(Number(token)) ? token : replace(token);
  });
}
