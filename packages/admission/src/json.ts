export type JsonObject = Record<string, unknown>;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** True for Dates, Buffers and whatever else chooses its own JSON form. */
export function hasJsonForm(value: object): boolean {
  return typeof (value as { toJSON?: unknown }).toJSON === "function";
}

/** A deep copy. Bytes, and values with a JSON form of their own, are shared. */
export function copy<T>(value: T): T {
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map(copy) as T;
  if (hasJsonForm(value) || ArrayBuffer.isView(value)) return value;
  const result = {};
  for (const key in value) {
    const child = value[key];
    if (Object.prototype.hasOwnProperty.call(value, key))
      put(result, key, typeof child === "object" ? copy(child) : child);
  }
  return result as T;
}

/** Reads a key without falling through to the prototype. */
export function own(object: object, key: string): unknown {
  return Object.hasOwn(object, key) ? (object as JsonObject)[key] : undefined;
}

/** Sets a key, treating "__proto__" like any other. */
export function put(object: object, key: string, value: unknown): void {
  if (key !== "__proto__") (object as JsonObject)[key] = value;
  else Object.defineProperty(object, key, { value, enumerable: true, writable: true, configurable: true });
}

/** A deep merge in which arrays are replaced. The result shares nothing with `overlay`, which is often a constant. */
export function merge(base: unknown, overlay: unknown): unknown {
  if (!isObject(base) || !isObject(overlay) || hasJsonForm(base) || hasJsonForm(overlay)) return copy(overlay);
  const result = { ...base };
  for (const key of Object.keys(overlay)) put(result, key, merge(own(base, key), overlay[key]));
  return result;
}
