import { keyOf, type Metadata } from "../objects.js";
import { endOfValue, startOfMember } from "./scan.js";

/** One object as the server sent it. `json` shares memory with its neighbours, so copy it to keep it. */
export interface Item {
  /** Without `managedFields`, which can be half of an object. */
  metadata: Metadata;
  json: Buffer;
  /** Where they are in `json`. */
  managedFields?: Buffer;
}

/** An ERROR event inside an accepted watch, or a response that makes no sense. */
export class StreamError extends Error {
  override readonly name = "StreamError";
  readonly status: number | undefined;

  constructor(message: string, status?: number) {
    super(message);
    this.status = status;
  }
}

export function itemOf(json: Buffer): Item {
  const item = scan(json);
  // Kinds that are not stored, such as the metrics API's, have no uids. Only the cache's own metadata gets this one.
  if (item.metadata.name) item.metadata.uid ||= keyOf(item.metadata);
  return item;
}

function scan(json: Buffer): Item {
  const start = startOfMember(json, "metadata", 0);
  const cutFrom = start < 0 ? -1 : startOfMember(json, "managedFields", start);
  const cutTo = cutFrom < 0 ? -1 : endOfValue(json, cutFrom);
  // Going on from the cut passes over the managed fields only once.
  const end = start < 0 ? -1 : cutTo < 0 ? endOfValue(json, start) : endOfValue(json, cutTo, 1);
  if (end < 0) throw new StreamError("The API server sent an object without metadata");
  if (cutTo < 0) return { metadata: parse(json.toString("utf8", start, end)), json };
  const metadata = parse<Metadata>(`${json.toString("utf8", start, cutFrom)}0${json.toString("utf8", cutTo, end)}`);
  metadata.managedFields = undefined;
  return { metadata, json, managedFields: json.subarray(cutFrom, cutTo) };
}

export function parse<T>(text: string): T {
  try {
    return (JSON.parse(text) ?? {}) as T;
  } catch {
    // The parser's own message quotes the text, which may be part of a Secret.
    throw new StreamError(`The API server's answer is not JSON (${text.length} characters)`);
  }
}
