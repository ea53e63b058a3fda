/** One state of data that lives elsewhere. */
export interface Source {
  /** Changes when the data is deleted and made anew. Keys of an earlier source are kept, and become the store's own. */
  id: string;
  /** Epoch milliseconds. Orders sources with different ids. */
  createdAt: number;
  /** A whole number that rises with each change. Orders the states of one source. */
  version: number;
}

export interface Snapshot {
  source: Source;
  pairs: ReadonlyMap<string, string>;
}

/** What a bucket remembers so that an import never undoes a user's write, nor a newer import. */
export interface Provenance {
  /** The newest state imported into this bucket. */
  source: Source | undefined;
  /** Keys that still follow the source. Every other key that is present belongs to the store's users. */
  following: Set<string>;
  /** Digests of the keys that users removed. "all" once there were too many: imports then add no key. */
  removed: Set<string> | "all";
}

/** Per bucket, so that removing ever new keys cannot fill it. */
export const maxRemoved = 512;

export function supersedes(source: Source, imported: Source | undefined): boolean {
  if (!imported) return true;
  return source.id === imported.id ? source.version > imported.version : source.createdAt >= imported.createdAt;
}
