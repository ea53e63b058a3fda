import { parseArgs } from "node:util";

export const usage = "Usage: npm run soak -- [--minutes N] [--seed S] [--sharding off|on|mixed]";
/** The history is kept in memory, and checked whole. */
const mostMinutes = 120;

/** With "mixed", each new process tosses a coin. */
export type Sharding = "off" | "on" | "mixed";

/** Throws an error that names a bad argument. */
export function readOptions(args: string[]): { minutes: number; seed: number; sharding: Sharding } {
  const options = {
    minutes: { type: "string", default: "1" },
    seed: { type: "string", default: "1" },
    sharding: { type: "string", default: "off" },
  } as const;
  const { minutes, seed, sharding } = parseArgs({ args, options }).values;
  if (!(Number(minutes) > 0 && Number(minutes) <= mostMinutes)) {
    throw new RangeError(`--minutes must be above 0 and at most ${mostMinutes}; received ${JSON.stringify(minutes)}`);
  }
  if (!/^\d{1,15}$/.test(seed)) {
    throw new RangeError(`--seed must be a whole number of up to 15 digits; received ${JSON.stringify(seed)}`);
  }
  if (sharding !== "off" && sharding !== "on" && sharding !== "mixed") {
    throw new RangeError(`--sharding must be off, on or mixed; received ${JSON.stringify(sharding)}`);
  }
  return { minutes: Number(minutes), seed: Number(seed), sharding };
}
