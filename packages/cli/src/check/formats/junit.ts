import xmlbuilder from "xmlbuilder";
import { oneLine, plain } from "../../output.js";
import type { Fault } from "../inputs.js";
import type { GroupedResult } from "../report.js";
import { remarksOn, subjectOf, type Remark } from "./remarks.js";
import { placeOf } from "./text.js";

interface Case {
  suite: string;
  name: string;
  file?: string;
  line?: number;
  /** Absent for one that passed. */
  ending?: { element: "failure" | "error" | "skipped"; message: string };
  lines: string[];
}

/**
 * A test case for each object, in a suite for each group, file or namespace. One that a rule denies is a failure, even if
 * another could not judge it. JUnit has no official schema: the tests use one of Jenkins' that allows `file` and `line` on
 * a test case, which not every variant does.
 */
export function junitOf(
  results: readonly GroupedResult[],
  faults: readonly Fault[],
  { failsOnWarning }: { failsOnWarning: boolean },
): string {
  const cases = [...results.map(result => caseOf(result, failsOnWarning)), ...faults.map(caseOfFault)];
  const suites = new Map<string, Case[]>(cases.map(({ suite }) => [suite, []]));
  for (const each of cases) suites.get(each.suite)?.push(each);

  const root = xmlbuilder.create("testsuites", { encoding: "UTF-8" }, {}, { invalidCharReplacement: "\uFFFD" });
  root.att({ name: "keelson", ...countsOf(cases) });
  for (const [suite, members] of suites) {
    const parent = root.ele("testsuite", { name: suite, ...countsOf(members), skipped: ended(members, "skipped") });
    for (const { name, file, line, ending, lines } of members) {
      const element = parent.ele("testcase", { name: oneLine(name), classname: suite, file, line });
      const text = plain(lines.map(each => placeOf({ file, line }) + each).join("\n"));
      if (ending) element.ele(ending.element, { message: oneLine(ending.message) }).txt(text);
      else if (text) element.ele("system-out").txt(text);
    }
  }
  return root.end({ pretty: true });
}

function caseOf(result: GroupedResult, failsOnWarning: boolean): Case {
  const { group, file, line, namespace, verdict } = result;
  const remarks = remarksOn(result);
  const textOf = ({ rule, message }: Remark): string => (rule === undefined ? message : `[${rule}] ${message}`);
  const endingFor = (element: "failure" | "error", ...levels: Remark["level"][]): Case["ending"] => {
    const reasons = remarks.filter(({ level }) => levels.includes(level));
    return reasons.length > 0 ? { element, message: reasons.map(textOf).join("; ") } : undefined;
  };
  return {
    ...{ file, line, name: subjectOf(result) },
    suite: (group ?? file ?? namespace) || "(none)",
    ending:
      verdict === "exempt"
        ? { element: "skipped", message: "its namespace is exempt" }
        : verdict === "unjudged"
          ? endingFor("error", "unjudged")
          : endingFor("failure", "denied", failsOnWarning ? "warned" : "denied"),
    lines: remarks.map(remark => `${remark.level} ${textOf(remark)}`),
  };
}

function caseOfFault({ file, line, message }: Fault): Case {
  const name = file === undefined ? message : `reading ${[file, line].filter(Boolean).join(":")}`;
  return { suite: file ?? "(none)", name, file, line, ending: { element: "error", message }, lines: [message] };
}

function countsOf(cases: readonly Case[]): object {
  return { tests: cases.length, failures: ended(cases, "failure"), errors: ended(cases, "error") };
}

function ended(cases: readonly Case[], element: string): number {
  return cases.filter(({ ending }) => ending?.element === element).length;
}
