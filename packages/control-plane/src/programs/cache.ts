import { mkdir, rename } from "node:fs/promises";
import { dirname, join } from "node:path";
import { supervise, type Supervisor } from "../supervisor.js";
import { findIn } from "./lookup.js";

/**
 * Makes `entry` a directory with `programs` in its `bin`. `fill` builds it in private, and one rename publishes it, so
 * an entry is whole or absent whatever runs at the same time or is killed. Of two at once, the first to finish stays.
 */
export async function fillCache(
  entry: string,
  programs: readonly string[],
  fill: (draft: string, workspace: Supervisor) => Promise<void>,
): Promise<void> {
  const missingFrom = (directory: string): string[] => programs.filter(name => !findIn([join(directory, "bin")], name));
  await mkdir(dirname(entry), { recursive: true });
  const workspace = await supervise(join(dirname(entry), ".partial-"));
  try {
    const draft = join(workspace.directory, "draft");
    await fill(draft, workspace);
    const missing = missingFrom(draft);
    if (missing.length > 0) throw new Error(`it did not provide ${missing.join(", ")}`);

    for (let attempt = 1; missingFrom(entry).length > 0; attempt++) {
      try {
        await rename(draft, entry);
      } catch (error) {
        if (missingFrom(entry).length === 0) return;
        if (attempt === 3) throw error;
        // In the way is an entry that somebody has deleted from. Another run may be first to move it.
        await rename(entry, join(workspace.directory, `damaged-${attempt}`)).catch(() => {});
      }
    }
  } finally {
    await workspace.stop();
  }
}
