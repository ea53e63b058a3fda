import { resolve } from "node:path";
import { parseArgs } from "node:util";
import type { Scenario } from "./scenario.js";
import { scenarios } from "./scenarios/index.js";

export interface Options {
  selected: Scenario[];
  rounds: number | undefined;
  minutes: number;
  profiles: string | undefined;
  write: boolean;
  help: boolean;
}

const names = scenarios.map(({ name }) => name);

export const usage = `Usage: npm run bench -- [options]

  --only NAME     Run only this, and any other --only. Default: all but churn.
                  ${names.join(", ")}
  --rounds N      Measurements of each side. Default: 5 beside Pepr, and otherwise 2
  --minutes N     The length of churn. Default: 10
  --profile DIR   Save a CPU profile of each Keelson process, which slows it
  --write         Record the results in docs/performance.md, its chart and README.md`;

function wholeNumber(flag: string, text: string): number {
  if (/^[1-9]\d*$/.test(text)) return Number(text);
  throw new RangeError(`--${flag} must be a whole number of at least 1; received ${JSON.stringify(text)}`);
}

export function readOptions(args: string[]): Options {
  const { values } = parseArgs({
    args,
    options: {
      only: { type: "string", multiple: true },
      rounds: { type: "string" },
      minutes: { type: "string", default: "10" },
      profile: { type: "string" },
      write: { type: "boolean", default: false },
      help: { type: "boolean", default: false },
    },
  });
  const { only, profile, write, help } = values;
  const unknown = only?.find(name => !names.includes(name));
  if (unknown !== undefined)
    throw new RangeError(`--only must be one of ${names.join(", ")}; received ${JSON.stringify(unknown)}`);
  if (write && profile) throw new RangeError("--write cannot record a run that --profile has slowed");
  return {
    selected: scenarios.filter(({ name, kind }) => only?.includes(name) ?? kind !== "endurance"),
    rounds: values.rounds === undefined ? undefined : wholeNumber("rounds", values.rounds),
    minutes: wholeNumber("minutes", values.minutes),
    profiles: profile && resolve(profile),
    ...{ write, help },
  };
}
