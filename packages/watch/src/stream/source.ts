import { resourcePath, type Client, type Clock, type KindRef, type Resource } from "@keelson/client";
import { Channel, renewSeconds, type ReadOptions, type Request } from "./channel.js";
import { hedge, patienceMs } from "./hedge.js";
import { itemOf, parse, StreamError, type Item } from "./item.js";
import { ListSplitter, member, splitLines } from "./scan.js";
import type { Phase } from "../types.js";

const pageSize = 500;

export interface Selection {
  kind: KindRef<unknown>;
  namespace?: string;
  labelSelector?: string;
  fieldSelector?: string;
  metadataOnly?: boolean;
}

interface Status {
  code?: number;
  message?: string;
}

interface Page {
  metadata?: { resourceVersion?: string; continue?: string };
  items?: [] | null;
}

type Call = Pick<ReadOptions, "signal" | "onSlow">;

/** The HTTP status that the server gave, in a response or inside a stream. */
export function statusOf(error: unknown): number | undefined {
  const { status, answered } = error as { status?: number; answered?: boolean };
  return answered === false ? undefined : status;
}

/** The requests that list and watch one selection of objects, one at a time. Each is a single attempt. */
export class Source {
  readonly #client: Client;
  readonly #clock: Clock;
  readonly #selection: Selection;
  readonly #channel: Channel;

  constructor(client: Client, clock: Clock, selection: Selection) {
    this.#client = client;
    this.#clock = clock;
    this.#selection = selection;
    this.#channel = new Channel(client, clock);
  }

  resolve(call: Call): Promise<Resource> {
    return hedge(
      spare => {
        // A spare gets a pool of its own, because all of the shared pool's connections may be dead.
        const client = spare ? this.#client.fork() : this.#client;
        const abort = new AbortController();
        const result = client.resolve(this.#selection.kind, {
          signal: abort.signal,
          retry: false,
          timeoutMs: patienceMs,
        });
        if (spare) result.finally(() => client.close()).catch(() => undefined);
        return { result, cancel: () => abort.abort() };
      },
      { ...call, client: this.#client, clock: this.#clock },
    );
  }

  /** Reads one consistent snapshot, holding an object at a time, and gives its version. `onMore` hears that between pages. */
  async list(
    resource: Resource,
    call: Call,
    onItem: (item: Item) => void,
    onMore?: (version: string) => void,
  ): Promise<string> {
    let next: string | undefined;
    for (;;) {
      const request = this.#request(resource, "List", { limit: `${pageSize}`, continue: next });
      const page = await this.#page(request, call, json => onItem(itemOf(json)));
      next = page.metadata?.continue;
      const version = page.metadata?.resourceVersion ?? "";
      if (!next) return version;
      onMore?.(version);
    }
  }

  /** The server's latest version, as cheaply as it can be had. */
  async latestVersion(resource: Resource, call: Call): Promise<string | undefined> {
    // A label selector could make the server scan every object. The field selector stays: a Role may depend on it.
    const request = this.#request(resource, "List", { limit: "1", labelSelector: undefined }, true);
    return (await this.#page(request, call, () => {})).metadata?.resourceVersion;
  }

  /** Passes on the events after a version, until the server ends the watch. */
  async watch(
    resource: Resource,
    resourceVersion: string,
    options: Omit<ReadOptions, "onData">,
    onEvent: (type: Phase | "BOOKMARK", item: Item) => void,
  ): Promise<void> {
    const query = { watch: "true", resourceVersion, allowWatchBookmarks: "true", timeoutSeconds: `${renewSeconds}` };
    const onData = splitLines(line => {
      options.signal.throwIfAborted();
      const [type, object] = [member(line, "type"), member(line, "object")];
      if (!type || !object) {
        if (line.toString().trim() === "") return;
        throw new StreamError("The watch sent a line that is not an event");
      }
      const event = parse<Phase | "BOOKMARK" | "ERROR">(type.toString());
      if (event !== "ERROR") return onEvent(event, itemOf(object));
      const { code, message } = parse<Status>(object.toString());
      throw new StreamError(`The API server ended the watch with ${code}: ${message}`, code);
    });
    let accepted = false;
    const onOpen = (): void => {
      accepted = true;
      options.onOpen?.();
    };
    try {
      await this.#channel.read(this.#request(resource, "", query), { ...options, onOpen, onData });
    } catch (error) {
      // What ended this connection has usually ended the idle ones, on which handlers would wait out their deadlines.
      if (accepted && !options.signal.aborted && !(error instanceof StreamError)) this.#client.reconnect();
      throw error;
    }
  }

  path(resource: Resource): string {
    return resourcePath(resource, { namespace: (resource.namespaced && this.#selection.namespace) || undefined });
  }

  /** The same objects as metadata only, over a connection of its own. */
  forMetadata(narrowed?: Partial<Selection>): Source {
    return new Source(this.#client, this.#clock, { ...this.#selection, ...narrowed, metadataOnly: true });
  }

  close(): Promise<void> {
    return this.#channel.close();
  }

  async #page(request: Request, call: Call, onItem: (json: Buffer) => void): Promise<Page> {
    const list = new ListSplitter(onItem);
    await this.#channel.read(request, { ...call, onData: piece => list.write(piece) });
    const page = parse<Page>(list.rest());
    // Taking any other JSON for an empty list would report every object as deleted.
    if (page.items === undefined) throw new StreamError(`The answer to GET ${request.path} is not a list`);
    return page;
  }

  #request(
    resource: Resource,
    shape: "List" | "",
    query: Request["query"],
    metadataOnly = this.#selection.metadataOnly,
  ): Request {
    const { labelSelector, fieldSelector } = this.#selection;
    const partial = metadataOnly ? `application/json;as=PartialObjectMetadata${shape};g=meta.k8s.io;v=v1,` : "";
    return {
      path: this.path(resource),
      query: { labelSelector, fieldSelector, ...query },
      headers: { accept: `${partial}application/json` },
    };
  }
}
