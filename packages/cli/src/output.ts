import { createInterface } from "node:readline/promises";
import { stripVTControlCharacters, styleText } from "node:util";

/** A mistake that the user can mend. It is reported as its message alone: one line that ends with the fix. */
export class UserError extends Error {
  override readonly name = "UserError";
  readonly exitCode: number;

  constructor(message: string, exitCode = 1) {
    super(message);
    this.exitCode = exitCode;
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Text from a file, a module or a cluster, without what could drive the terminal. Newlines and tabs stay. */
export function plain(text: string): string {
  return stripVTControlCharacters(text).replace(/(?![\n\t])[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, "");
}

export function oneLine(text: string): string {
  return plain(text)
    .split(/[\n\t]/)
    .map(part => part.trim())
    .filter(Boolean)
    .join(" ");
}

/** Coloured only for a terminal or under `FORCE_COLOR`, and never under `NO_COLOR`. */
export function paint(
  style: Parameters<typeof styleText>[0],
  text: string,
  stream: NodeJS.WriteStream = process.stdout,
): string {
  const { NO_COLOR, FORCE_COLOR, TERM } = process.env;
  const wanted = FORCE_COLOR ? FORCE_COLOR !== "0" : stream.isTTY && TERM !== "dumb";
  return wanted && !NO_COLOR ? styleText(style, text, { validateStream: false }) : text;
}

/** A command's result, on standard output. The caller passes others' text through `plain`. */
export function print(text = ""): void {
  process.stdout.write(`${text}\n`);
}

/** JSON escapes only the first 32 controls, and a terminal obeys others too. */
export function toJson(value: unknown, indent?: number): string {
  return JSON.stringify(value, null, indent).replace(
    /[\u007f-\u009f\u202a-\u202e\u2066-\u2069]/g,
    character => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

export function printJson(value: unknown): void {
  print(toJson(value, 2));
}

/** Prints aligned columns. Each cell is made one plain line. */
export function table(header: readonly string[], rows: readonly (readonly string[])[]): void {
  const lines = [header, ...rows].map(row => row.map(oneLine));
  const widths = header.map((_, column) => lines.reduce((most, row) => Math.max(most, row[column]?.length ?? 0), 0));
  for (const [index, row] of lines.entries()) {
    const line = row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join("  ");
    print(index === 0 ? paint("bold", line.trimEnd()) : line.trimEnd());
  }
}

/** Says what is being done, on standard error, so that standard output holds only results. */
export function progress(message: string): void {
  process.stderr.write(`${paint("dim", plain(message), process.stderr)}\n`);
}

export function warn(message: string): void {
  process.stderr.write(`${paint("yellow", "warning:", process.stderr)} ${oneLine(message)}\n`);
}

export function reportError(error: unknown): void {
  process.stderr.write(`${paint("red", "error:", process.stderr)} ${oneLine(messageOf(error))}\n`);
}

export function count(number: number, noun: string): string {
  return `${number} ${noun}${number === 1 ? "" : "s"}`;
}

/** The user's answer, or undefined when there is no terminal to ask at. */
export async function ask(question: string): Promise<string | undefined> {
  if (!process.stdin.isTTY) return undefined;
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  try {
    return await new Promise<string>((resolve, reject) => {
      const cancel = (): void => reject(new UserError("Cancelled", 130));
      terminal.once("SIGINT", cancel).once("close", cancel);
      terminal.question(`${plain(question)} `).then(answer => resolve(answer.trim()), cancel);
    });
  } finally {
    terminal.close();
  }
}

/** Returns when the user agrees or has passed `--yes`. Otherwise, and when there is no terminal, it throws. */
export async function confirm(question: string, { yes }: { yes?: boolean } = {}): Promise<void> {
  if (yes) return;
  const answer = await ask(`${question} [y/N]`);
  if (answer === undefined) throw new UserError(`${question} There is no terminal to ask at; pass --yes to agree`);
  if (!/^y(es)?$/i.test(answer)) throw new UserError("Cancelled");
}
