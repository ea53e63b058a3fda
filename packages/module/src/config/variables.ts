import { readVariable } from "@keelson/compat";
import { oneOf } from "./refuse.js";

/** Reads and checks one variable by its Pepr name, or by its own if it has only a `KEELSON_` one. */
export function variable<T>(
  env: NodeJS.ProcessEnv,
  name: string,
  read: (key: string, value: string) => T,
): T | undefined {
  const found = name.startsWith("KEELSON_") ? { name, value: env[name] } : readVariable(env, name);
  return found?.value ? read(found.name, found.value) : undefined;
}

export function trueOrFalse(key: string, value: string): boolean {
  return oneOf(key, value, ["true", "false"]) === "true";
}

export function commaList(value: string): string[] {
  return value
    .split(",")
    .map(item => item.trim())
    .filter(item => item !== "");
}
