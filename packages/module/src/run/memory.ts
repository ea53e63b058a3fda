import { totalmem } from "node:os";
// Only V8 knows the limit of its heap. This sets no flag.
import { getHeapStatistics } from "node:v8";
import type { Watcher } from "@keelson/watch";
import type { Logger } from "pino";

/** Either limit ends the process. Caches count against both: their bytes lie outside the heap, and their keys in it. */
export interface MemoryUse {
  of: "heap" | "container";
  usedBytes: number;
  limitBytes: number;
}

const MiB = 1024 * 1024;
const warnFrom = 0.8;
/** Use swings with each garbage collection, which must not repeat the warning. */
const quietMs = 600_000;

const remedies = {
  heap: "raise the memory limit; past 4Gi, or if it is set already, raise --max-old-space-size in NODE_OPTIONS too",
  container: "raise the memory limit",
};

export function memoryUse(): MemoryUse[] {
  const { used_heap_size: usedBytes, heap_size_limit: wholeHeap } = getHeapStatistics();
  const limitBytes = containerLimit();
  return [
    { of: "heap", usedBytes, limitBytes: Math.min(wholeHeap, givenHeapLimit) },
    ...(limitBytes ? [{ of: "container", usedBytes: process.memoryUsage.rss(), limitBytes } as const] : []),
  ];
}

/** Warns, naming the largest caches, when memory nears a limit. Returns the way to stop. */
export function watchMemory(log: Logger, watchers: () => readonly Watcher<unknown>[]): () => void {
  const [heap, container] = memoryUse();
  // Node gives the heap half of the container, but never under 256 MiB, and a running process cannot change that.
  if (container && heap!.limitBytes > container.limitBytes) {
    const fix = `set NODE_OPTIONS=--max-old-space-size=${Math.floor(container.limitBytes / 2 / MiB)}`;
    log.warn({ heapLimitBytes: heap!.limitBytes }, `The heap may grow past the container's memory limit; ${fix}`);
  }

  const warnedAt = { heap: -Infinity, container: -Infinity };
  const look = (): void => {
    for (const use of memoryUse()) {
      const { of, usedBytes, limitBytes } = use;
      if (usedBytes < warnFrom * limitBytes || performance.now() - warnedAt[of] < quietMs) continue;
      warnedAt[of] = performance.now();
      const caches = watchers()
        .map(({ name, held }) => ({ watch: name, objects: held }))
        .sort((a, b) => b.objects - a.objects)
        .slice(0, 5);
      const share = `${Math.round(usedBytes / MiB)} of the ${of}'s ${Math.round(limitBytes / MiB)} MiB`;
      log.warn({ ...use, caches }, `Memory is running out: ${share} are in use. Cache less, or ${remedies[of]}`);
    }
  };
  // A first list can fill the memory within seconds.
  const timer = setInterval(look, 500).unref();
  return () => clearInterval(timer);
}

let container: { bytes: number | undefined; readAt: number } | undefined;

/** Reading it takes several files. It changes only when a pod is resized. */
function containerLimit(): number | undefined {
  if (!container || performance.now() - container.readAt > 30_000) {
    const bytes = process.constrainedMemory();
    // "No limit" reads as 0 or as a huge number.
    container = { bytes: bytes > 0 && bytes < totalmem() ? bytes : undefined, readAt: performance.now() };
  }
  return container.bytes;
}

/** V8's own figure includes the young generation, which lasting objects cannot use, and which this flag leaves large. */
const givenHeapLimit = ((): number => {
  const flags = [process.env.NODE_OPTIONS, ...process.execArgv].join(" ");
  return Number([...flags.matchAll(/--max[-_]old[-_]space[-_]size=(\d+)/g)].at(-1)?.[1]) * MiB || Infinity;
})();
