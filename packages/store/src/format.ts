// Format 1 of a bucket, which docs/formats.md introduces. All of this is stored in users' clusters, so any change to these
// rules takes a higher format number. Digests are SHA-256 of UTF-8 in lower-case hex, and JSON is `JSON.stringify`'s.
//
// Names and labels
// - The label `keelson.dev/database` is the first 32 digits of the digest of the JSON `[database]`. Readers list and
//   watch by it. `keelson.dev/store` is the same, of `[database, store]`.
// - The name is `<hint>-<store label>-<bucket number>`.
// - The hint is the runs of ASCII letters and digits in `<database>-<store>`, joined by `-`, in lower case, cut to 80
//   characters, less a final `-`. It is `store` if there are none.
// - The bucket number is the first 2 digits of the key's digest. For this alone, a lone surrogate counts as U+FFFD.
// - The annotation `keelson.dev/budget-full-at` tells a process that starts when the database's budget will be whole
//   again, in ISO 8601. The latest counts, as 5 minutes away at most. It may be absent, and a reader may ignore it.
// - Other labels and annotations are preserved.
//
// Fields
// - `format` is 1. `commit` rises by one with each write, from 1.
// - `receipts` has the latest commit of each of the last 32 writers, oldest first. `writer` is random for each opening of
//   a database, and `request` numbers that writer's requests to this bucket.
// - `data` is the base64 of about 1 MiB at most of UTF-8 JSON, in which lone surrogates are escapes:
//     { "store": "Cart", "entries": [["own", "value"], ["imported", "value", 1]],
//       "imports": { "source": { "id": "7c9e…", "createdAt": 1767225600000, "version": 12 }, "removed": ["2c26b46b68ffc68f"] } }
// - `entries` holds each key once, in no particular order, and only keys that belong in this bucket.
//
// Imports. The third element of an entry, and `imports`, appear only in stores that import.
// - The `1` says that the key still follows the source's changes and removals. Any write by a user takes it away.
// - `removed` has the first 16 digits of the digest of each key that users have removed or cleared, which is never
//   imported again. Past 512 it becomes "all", and the bucket then imports no new keys.
// - `source` is the newest state imported into this bucket, and is absent before the first. For a PeprStore it is the
//   `uid`, the creation time in epoch milliseconds, and the `generation`.
// - A state is imported only if its `version` is higher, or if it has another `id` and was created no earlier. So replicas
//   may import at once, lag, or die midway. When the `id` changes, keys that the new source lacks stay, and lose their `1`.
//
// Writing
// 1. Write the whole object, guarded by `uid` and `resourceVersion`, with the next `commit` and your receipt.
// 2. Without an answer, send the same bytes again.
// 3. After a conflict, read the bucket. If it holds your receipt, the write committed. If it holds 32 receipts, all of later
//    commits, and a copy went unanswered, the outcome is unknown. Otherwise compute the changes again, from the new
//    content or, if the bucket was deleted, from nothing.
import { hash } from "node:crypto";
import type { KubernetesObject } from "@keelson/client";
import type { Provenance, Source } from "./imports.js";

export const format = 1;
export const bucketCount = 256;
export const maxReceipts = 32;
const databaseLabel = "keelson.dev/database";
const storeLabel = "keelson.dev/store";
/** Only a hint, which readers that do not know it keep like any other annotation. */
const budgetAnnotation = "keelson.dev/budget-full-at";

/** Proof that a writer's numbered request became this commit of the bucket. */
export interface Receipt {
  writer: string;
  request: number;
  commit: number;
}

/** Never edited once it is encoded or decoded. */
export interface Content {
  store: string;
  commit: number;
  /** Oldest first, one per writer. */
  receipts: readonly Receipt[];
  pairs: ReadonlyMap<string, string>;
  provenance: Provenance | undefined;
  /** The size of `data` before base64. */
  bytes: number;
}

export interface BucketObject extends KubernetesObject {
  format?: unknown;
  commit?: unknown;
  receipts?: unknown;
  data?: unknown;
}

/** A bucket as the server holds it: its content, or why that cannot be read. */
export interface Stored {
  metadata: NonNullable<KubernetesObject["metadata"]>;
  content?: Content;
  problem?: string;
}

function nameDigest(...names: string[]): string {
  return hash("sha256", JSON.stringify(names)).slice(0, 32);
}

export function keyDigest(key: string): string {
  return hash("sha256", key).slice(0, 16);
}

export function bucketIndex(key: string): number {
  return parseInt(hash("sha256", key).slice(0, 2), 16);
}

/** What the names of a store's buckets start with. */
export function namePrefix(database: string, store: string): string {
  const words = `${database}-${store}`.match(/[A-Za-z0-9]+/g) ?? [];
  const hint = words.join("-").toLowerCase().slice(0, 80).replace(/-$/, "");
  return `${hint || "store"}-${nameDigest(database, store)}`;
}

export function bucketName(prefix: string, index: number): string {
  return `${prefix}-${index.toString(16).padStart(2, "0")}`;
}

export function parseName(name: string): { prefix: string; index: number } | undefined {
  if (!/-[0-9a-f]{32}-[0-9a-f]{2}$/.test(name)) return undefined;
  return { prefix: name.slice(0, -3), index: parseInt(name.slice(-2), 16) };
}

export function databaseSelector(database: string): string {
  return `${databaseLabel}=${nameDigest(database)}`;
}

export function storeSelector(database: string, store: string): string {
  return `${databaseSelector(database)},${storeLabel}=${nameDigest(database, store)}`;
}

/** No less than one version takes in etcd: the data in base64, the receipts, and a kilobyte for its metadata and key. */
export function versionBytes({ bytes, receipts }: Content): number {
  return Math.ceil(bytes / 3) * 4 + receipts.length * 72 + 1024;
}

export function budgetFullAt({ annotations }: Stored["metadata"]): number | undefined {
  const time = Date.parse(annotations?.[budgetAnnotation] ?? "");
  return Number.isNaN(time) ? undefined : time;
}

export function withBudgetFullAt(metadata: Stored["metadata"], time: number | undefined): Stored["metadata"] {
  if (time === undefined) return metadata;
  return { ...metadata, annotations: { ...metadata.annotations, [budgetAnnotation]: new Date(time).toISOString() } };
}

/** `metadata` is the stored object's, whose uid and resourceVersion guard the write, or just a name. `data` is part of `body`. */
export function encode(
  database: string,
  metadata: Stored["metadata"],
  content: Omit<Content, "bytes">,
): { body: Buffer; data: Buffer; content: Content } {
  const { store, commit, receipts, pairs, provenance } = content;
  const entries = Array.from(pairs, pair => (provenance?.following.has(pair[0]) ? [...pair, 1] : pair));
  const imports = provenance && {
    source: provenance.source,
    removed: provenance.removed === "all" ? "all" : [...provenance.removed],
  };
  // JSON.stringify escapes lone surrogates, and base64 keeps the server from rewriting or inflating anything.
  const data = Buffer.from(JSON.stringify({ store, entries, imports }));
  const labels = {
    ...metadata.labels,
    [databaseLabel]: nameDigest(database),
    [storeLabel]: nameDigest(database, store),
  };
  const head = JSON.stringify({
    apiVersion: "keelson.dev/v1",
    kind: "StoreBucket",
    // One empty entry turns field tracking off, which the server would otherwise redo on every write.
    metadata: { ...metadata, labels, managedFields: [{}] },
    format,
    commit,
    receipts,
  });
  // As bytes: a large string that outlives one minor collection stays until a major one, and a burst makes hundreds.
  const opening = `${head.slice(0, -1)},"data":"`;
  const base64 = data.toString("base64");
  const dataAt = Buffer.byteLength(opening);
  const body = Buffer.allocUnsafe(dataAt + base64.length + 2);
  body.write(opening);
  body.write('"}', dataAt + body.write(base64, dataAt, "latin1"));
  return { body, data: body.subarray(dataAt, -2), content: { ...content, bytes: data.length } };
}

export function decode(database: string, object: BucketObject): Stored {
  const metadata = object.metadata ?? {};
  if (isCount(object.format) && object.format > format) {
    return { metadata, problem: `it has format ${object.format}, and this version of Keelson knows format ${format}` };
  }
  try {
    return { metadata, content: readContent(database, object) };
  } catch {
    // The cause stays out: a parser's message quotes the data.
    return { metadata, problem: `it is not a valid bucket of format ${format}` };
  }
}

function readContent(database: string, object: BucketObject): Content {
  const { commit, receipts } = object;
  check(object.format === format && isCount(commit) && typeof object.data === "string");
  check(Array.isArray(receipts) && receipts.every(isReceipt));
  const data = Buffer.from(object.data, "base64");
  const text = new TextDecoder("utf-8", { fatal: true }).decode(data);
  const { store, entries, imports } = JSON.parse(text) as Record<string, unknown>;
  const place = parseName(object.metadata?.name ?? "");
  check(typeof store === "string" && place?.prefix === namePrefix(database, store) && Array.isArray(entries));

  const provenance = imports === undefined ? undefined : readProvenance(imports as Record<string, unknown>);
  const pairs = new Map<string, string>();
  for (const entry of entries as unknown[]) {
    check(Array.isArray(entry));
    const [key, value, imported] = entry as unknown[];
    check(typeof key === "string" && typeof value === "string" && bucketIndex(key) === place.index && !pairs.has(key));
    pairs.set(key, value);
    if (entry.length === 2) continue;
    check(entry.length === 3 && imported === 1 && provenance !== undefined);
    provenance.following.add(key);
  }
  return { store, commit, receipts, pairs, provenance, bytes: data.length };
}

function readProvenance({ source, removed }: Record<string, unknown>): Provenance {
  check(source === undefined || isSource(source));
  check(removed === "all" || (Array.isArray(removed) && removed.every(digest => typeof digest === "string")));
  return { source, following: new Set(), removed: removed === "all" ? removed : new Set(removed) };
}

function isSource(value: unknown): value is Source {
  const { id, createdAt, version } = value as Record<string, unknown>;
  return typeof id === "string" && isCount(createdAt) && isCount(version);
}

function isReceipt(value: unknown): value is Receipt {
  const { writer, request, commit } = value as Record<string, unknown>;
  return typeof writer === "string" && isCount(request) && isCount(commit);
}

function isCount(value: unknown): value is number {
  return Number.isSafeInteger(value) && (value as number) >= 0;
}

function check(condition: boolean): asserts condition {
  if (!condition) throw new Error("Malformed bucket");
}
