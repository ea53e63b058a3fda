import { inspect } from "node:util";

/** A module that cannot start as it is written or configured. The message names the key, the value and what is allowed. */
export class ConfigurationError extends Error {
  override readonly name = "ConfigurationError";
}

export function refuse(key: string, allowed: string, value: unknown): never {
  const received = typeof value === "string" ? JSON.stringify(value) : inspect(value, { depth: 1, breakLength: 1e3 });
  throw new ConfigurationError(`${key} must be ${allowed}; received ${received}`);
}

export function oneOf<const T extends string>(key: string, value: unknown, allowed: readonly T[]): T {
  const choices = allowed.map(choice => `"${choice}"`).join(", ");
  return allowed.find(choice => choice === value) ?? refuse(key, `one of ${choices}`, value);
}

export function text(key: string, value: unknown): string {
  return typeof value === "string" ? value : refuse(key, "a string", value);
}

export function nonEmptyText(key: string, value: unknown): string {
  return typeof value === "string" && value !== "" ? value : refuse(key, "a non-empty string", value);
}

export function flag(key: string, value: unknown): boolean {
  return typeof value === "boolean" ? value : refuse(key, "true or false", value);
}

/** Digits in a string count as their number, because variables are strings and Pepr's scaffolds quote some numbers. */
export function wholeNumber(key: string, value: unknown, least: number, most: number): number {
  const number = typeof value === "string" && /^\d+$/.test(value) ? Number(value) : value;
  return typeof number === "number" && Number.isInteger(number) && number >= least && number <= most
    ? number
    : refuse(key, `a whole number from ${least} to ${most}`, value);
}

export function dnsLabel(key: string, value: unknown, longest = 63): string {
  return typeof value === "string" && value.length <= longest && /^[a-z0-9]([-a-z0-9]*[a-z0-9])?$/.test(value)
    ? value
    : refuse(key, `1 to ${longest} lowercase letters, digits or inner hyphens`, value);
}

export function callback<T>(key: string, value: T): T {
  return typeof value === "function" ? value : refuse(key, "a function", value);
}

/** An absent section reads as an empty one. */
export function section(key: string, value: unknown): Record<string, unknown> {
  if (value == null) return {};
  return typeof value === "object" && !Array.isArray(value)
    ? (value as Record<string, unknown>)
    : refuse(key, "an object", value);
}

/** An absent list reads as an empty one. */
export function listOf<T>(key: string, value: unknown, read: (key: string, item: unknown) => T): T[] {
  if (value == null) return [];
  if (!Array.isArray(value)) refuse(key, "a list", value);
  return value.map((item: unknown, index) => read(`${key}[${index}]`, item));
}

export function mapOf<T>(key: string, value: unknown, read: (key: string, item: unknown) => T): Record<string, T> {
  const entries = Object.entries(section(key, value));
  return Object.fromEntries(entries.map(([name, item]) => [name, read(`${key}.${name}`, item)]));
}

/** For options of Keelson's own, where a misspelt key would silently drop a promise such as `resume`. */
export function knownKeys(key: string, value: unknown, allowed: readonly string[]): Record<string, unknown> {
  const options = section(key, value);
  for (const name of Object.keys(options)) oneOf(`Each key of ${key}`, name, allowed);
  return options;
}
