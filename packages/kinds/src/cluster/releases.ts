import { hash } from "node:crypto";
import type { Crd } from "../crd.js";

/** On a live CRD: the releases that have declared it, oldest first, each as `<name>@<version>#<digest>`. */
export const releasesAnnotation = "keelson.dev/releases";

const remembered = 50;

/** The program that declares a CRD. */
export interface Release {
  name: string;
  version: string;
}

function idOf(crd: Crd, release: Release | undefined): string {
  const digest = hash("sha256", JSON.stringify(crd.spec)).slice(0, 12);
  return `${release?.name ?? ""}@${release?.version ?? ""}#${digest}`.replace(/\s/g, "_");
}

function historyOf(live: Crd | undefined): string[] {
  return live?.metadata?.annotations?.[releasesAnnotation]?.split(" ") ?? [];
}

/** The release that has declared the CRD after this one, or that has a higher version. Undefined if there is none. */
export function laterRelease(crd: Crd, live: Crd | undefined, release: Release | undefined): string | undefined {
  const [id, history] = [idOf(crd, release), historyOf(live)];
  const numbers = (of: string): string => /@v?(\d+\.\d+\.\d+)/.exec(of)?.[1] ?? "";
  const isHigher = (other: string): boolean =>
    other.startsWith(`${release?.name}@`) && numbers(other).localeCompare(numbers(id), "en", { numeric: true }) > 0;
  if (history.at(-1) === id) return undefined;
  return history.includes(id) ? history.at(-1) : history.findLast(isHigher);
}

/** Whether that program has declared the CRD, and no other, which might still need it. */
export function wasDeclaredBy(live: Crd, { name }: Release): boolean {
  const history = historyOf(live);
  return history.length > 0 && history.every(id => id.startsWith(`${name}@`));
}

/** The annotation that makes this release the latest, after those of `live`. */
export function asLatest(crd: Crd, live: Crd | undefined, release: Release | undefined): Record<string, string> {
  const id = idOf(crd, release);
  return { [releasesAnnotation]: [...historyOf(live).filter(other => other !== id), id].slice(-remembered).join(" ") };
}
