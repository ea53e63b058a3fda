import { UserError } from "./output.js";

/** For a flag or variable whose value becomes part of an object's name. */
export function checkName<T extends string | undefined>(flag: string, value: T): T {
  if (value === undefined || /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/.test(value)) return value;
  throw new UserError(`${flag} must be 1 to 63 lowercase letters, digits or inner hyphens; received "${value}"`);
}
