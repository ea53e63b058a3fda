import { judge } from "./checks/index.js";
import { faultSorts, unusedSorts } from "./faults.js";
import { factsOf, type History } from "./history.js";

const shownPerGuarantee = 5;

/** The lines that end a run. `failure` is why it could not be finished, if so. Missing evidence counts as a violation. */
export function report(history: History, seed: number, failure?: string): { lines: string[]; violations: number } {
  const faults = factsOf(history, "fault");
  const sorts = new Set([...faultSorts, ...faults.map(({ sort }) => sort)]);
  const counts = [...sorts].map(sort => [sort, faults.filter(fault => fault.sort === sort).length] as const);
  const lines = [`Faults: ${counts.map(([sort, count]) => `${count} ${sort}`).join(", ")}`];
  const stalls = factsOf(history, "stall").map(({ ms }) => ms / 1000);
  const all = stalls.reduce((sum, seconds) => sum + seconds, 0).toFixed(1);
  const longest = stalls.reduce((most, seconds) => Math.max(most, seconds), 0).toFixed(1);
  lines.push(`Stalls, which deadlines leave out: ${all} s in all processes together, the longest ${longest} s`);
  const outOfPatience = factsOf(history, "outOfPatience").length > 0;
  const [stop] = factsOf(history, "stoppedEarly");
  const findings: string[] = [];
  let violations = 0;
  const accuse = (subject: string, problems: string[]): void => {
    violations += problems.length;
    const shown = problems.slice(0, shownPerGuarantee);
    if (problems.length > shown.length) shown.push(`and ${problems.length - shown.length} more`);
    findings.push(...shown.map(problem => `VIOLATION of ${subject}, seed ${seed}: ${problem}`));
  };

  for (const verdict of judge(history)) {
    const evidence = Object.entries(verdict.evidence).map(([what, count]) => `${count} ${what}`);
    lines.push(`${verdict.number}. ${verdict.guarantee}: ${evidence.join(", ")}`);
    accuse(`guarantee ${verdict.number} (${verdict.guarantee})`, [
      ...verdict.violations,
      ...(outOfPatience ? verdict.pending.map(problem => `in the end, ${problem}`) : []),
      ...(failure || stop ? [] : verdict.lacking.map(what => `nothing was shown, for want of ${what}`)),
    ]);
  }
  const unused = unusedSorts(history).map(sort => `no fault of the sort ${sort} took effect`);
  if (failure) accuse("the campaign", [`it did not finish: ${failure}`]);
  else if (!stop) accuse("the campaign", unused);
  else if (violations === 0) accuse("the campaign", [`it stopped early for what was later cleared: ${stop.cause}`]);
  return { lines: [...lines, ...findings, `faults=${faults.length} violations=${violations}`], violations };
}
