import { parseArgs } from "node:util";

export const usage =
  "Usage: npm run soak -- [--minutes N] [--seed S] [--sharding off|on|mixed] [--two-servers] [--restores N]";
/** The history is kept in memory, and checked whole. */
const mostMinutes = 120;

/** With "mixed", each new process tosses a coin. */
export type Sharding = "off" | "on" | "mixed";

export interface Options {
  minutes: number;
  seed: number;
  sharding: Sharding;
  /** The replicas' connections go in turn to two API servers, of which one sometimes lags. */
  twoServers: boolean;
  /** How many snapshots are taken among the faults, and restored after them. */
  restores: number;
}

/** Throws an error that names a bad argument. */
export function readOptions(args: string[]): Options {
  const options = {
    minutes: { type: "string", default: "1" },
    seed: { type: "string", default: "1" },
    sharding: { type: "string", default: "off" },
    "two-servers": { type: "boolean", default: false },
    restores: { type: "string", default: "0" },
  } as const;
  const { minutes, seed, sharding, restores, "two-servers": twoServers } = parseArgs({ args, options }).values;
  if (!(Number(minutes) > 0 && Number(minutes) <= mostMinutes)) {
    throw new RangeError(`--minutes must be above 0 and at most ${mostMinutes}; received ${JSON.stringify(minutes)}`);
  }
  if (!/^\d{1,15}$/.test(seed)) {
    throw new RangeError(`--seed must be a whole number of up to 15 digits; received ${JSON.stringify(seed)}`);
  }
  if (sharding !== "off" && sharding !== "on" && sharding !== "mixed") {
    throw new RangeError(`--sharding must be off, on or mixed; received ${JSON.stringify(sharding)}`);
  }
  if (!/^\d$/.test(restores))
    throw new RangeError(`--restores must be from 0 to 9; received ${JSON.stringify(restores)}`);
  return { minutes: Number(minutes), seed: Number(seed), sharding, twoServers, restores: Number(restores) };
}
