import { readdirSync, statSync, watch, type FSWatcher } from "node:fs";
import { dirname, join, sep } from "node:path";

const settleMs = 100;

/** Reports edits to a project. It watches folders, since editors save by replacing a file. */
export class Sources {
  readonly #directory: string;
  readonly #onChange: () => void;
  #watchers: FSWatcher[] = [];
  #inputs = new Set<string>();
  #timer: NodeJS.Timeout | undefined;

  constructor(directory: string, onChange: () => void) {
    this.#directory = directory;
    this.#onChange = onChange;
  }

  /** Watches the project's present folders, and those of the bundle's `inputs` that lie outside it. */
  follow(inputs: Iterable<string> = this.#inputs): void {
    this.#inputs = new Set([...inputs].filter(file => !file.includes(`${sep}node_modules${sep}`)));
    const folders = new Set([...foldersIn(this.#directory), ...[...this.#inputs].map(dirname)]);
    const previous = this.#watchers;
    this.#watchers = [...folders]
      .filter(isFolder)
      .map(folder =>
        watch(folder, (_event, name) => this.#changed(join(folder, name ?? ""))).on("error", this.#onChange),
      );
    for (const watcher of previous) watcher.close();
  }

  close(): void {
    clearTimeout(this.#timer);
    for (const watcher of this.#watchers.splice(0)) watcher.close();
  }

  #changed(path: string): void {
    if (!/\.([cm]?[jt]sx?|json)$/.test(path) && !this.#inputs.has(path) && !isFolder(path)) return;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(this.#onChange, settleMs);
  }
}

function isFolder(path: string): boolean {
  return statSync(path, { throwIfNoEntry: false })?.isDirectory() === true;
}

function foldersIn(folder: string): string[] {
  const inner = readdirSync(folder, { withFileTypes: true }).filter(
    entry => entry.isDirectory() && !/^(\..*|node_modules|dist)$/.test(entry.name),
  );
  return [folder, ...inner.flatMap(({ name }) => foldersIn(join(folder, name)))];
}
