// What the campaign and its module agree on.

export const moduleId = "soak";
export const apiPath = "soak";
export const group = "soak.keelson.dev";
export const namespaces = {
  home: "home",
  notes: "notes",
  sites: "sites",
  grants: "grants",
  secrets: "secrets",
  rules: "rules",
};

/** A grant and a store key that exist before any replica starts. Data without them is partial. */
export const anchor = "anchor";

/** A grant that the campaign keeps changing, and never deletes. */
export const notice = "notice";

/** Stands for the work that runs once, among the shards. */
export const leaderShard = -1;

/** The Secret whose review is slow. */
export const ballast = "ballast";

/** Part of every Secret value and store value. */
export const canary = "Zq7-canary-Xv9-confidential";

/** The descriptor on which a replica writes its facts, one JSON line each. */
export const factsFd = 3;

/** What a store value holds: how many writes of each process it reflects. */
export function encodeCounts(counts: Record<string, number>): string {
  return JSON.stringify({ canary, counts });
}

export function decodeCounts(value: string | null | undefined): Record<string, number> {
  return value ? (JSON.parse(value) as { counts: Record<string, number> }).counts : {};
}
