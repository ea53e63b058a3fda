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
