import { readFile } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { attachMemory, Store } from "@keelson/store";
import { isMapping } from "../check/documents.js";
import { decode } from "../files.js";
import { messageOf, UserError } from "../output.js";

/** By store name, keys and values. */
export type Exported = Record<string, Record<string, string>>;

/** Reads what `store export` wrote, from a file or `-`. It throws unless a store would take every pair. */
export async function readExport(file: string): Promise<Exported> {
  try {
    const data = parse(decode(file === "-" ? await buffer(process.stdin) : await readFile(file)));
    if (!isMapping(data) || !Object.values(data).every(isMapping)) {
      throw new UserError('it must look like { "capability": { "key": "value" } }');
    }
    for (const [name, pairs] of Object.entries(data as Exported)) {
      const trial = new Store(name);
      attachMemory(trial);
      for (const [key, value] of Object.entries(pairs)) await trial.setItemAndWait(key, value);
    }
    return data as Exported;
  } catch (error) {
    throw new UserError(`Cannot read ${file === "-" ? "standard input" : file}: ${messageOf(error)}`);
  }
}

function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    // The parser's message quotes the text, which holds stored values.
    const position = /at position (\d+)/.exec(messageOf(error))?.[1];
    const where = position ? ` at line ${text.slice(0, Number(position)).split("\n").length}` : "";
    throw new UserError(`it is not valid JSON${where}; give what keelson store export wrote`);
  }
}
