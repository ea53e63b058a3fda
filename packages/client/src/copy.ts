/**
 * A deep copy of JSON data. A key named `__proto__` stays an ordinary key. A Date, Map, Buffer or the like is shared,
 * since copying its properties would lose it.
 */
export function copy<T>(json: T): T {
  if (typeof json !== "object" || json === null) return json;
  if (Array.isArray(json)) return json.map(copy) as T;
  if (Symbol.toStringTag in json || json instanceof Date) return json;
  // Spreading defines own properties, so the assignment below never reaches the prototype's `__proto__` setter.
  const result = { ...json } as Record<string, unknown>;
  for (const key in result) {
    const value = result[key];
    if (typeof value === "object" && value !== null) result[key] = copy(value);
  }
  return result as T;
}

/**
 * An argument as it is now, for whoever reads it later, when a loop may have edited it for its next call. Plain objects,
 * arrays and Buffers are copied, `depth` levels down. An instance is shared, since a copy would lose its getters and methods.
 */
export function asGiven<T>(given: T, depth = 1): T {
  if (depth < 1 || typeof given !== "object" || given === null) return given;
  if (Array.isArray(given)) return given.map(item => asGiven(item, depth - 1)) as T;
  if (given instanceof Buffer) return Buffer.from(given) as T;
  if (Object.getPrototypeOf(given) !== Object.prototype) return given;
  const result = { ...given };
  if (depth > 1) for (const key in result) result[key] = asGiven(result[key], depth - 1);
  return result;
}
