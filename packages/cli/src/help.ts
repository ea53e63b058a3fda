/** For `command.addHelpText("after", …)`. */
export function examples(...lines: string[]): string {
  return `\n${lines.length === 1 ? "Example" : "Examples"}:\n${lines.map(line => `  $ ${line}`).join("\n")}`;
}
