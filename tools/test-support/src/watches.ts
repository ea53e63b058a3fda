import type { Client, StreamRequest } from "@keelson/client";
import type { Watcher } from "@keelson/watch";

type Query = NonNullable<StreamRequest["query"]>;

/** Changes what the client's watchers ask of the server. */
export function editQueries(client: Client, edit: (query: Query) => Query): void {
  const connect = client.connection.bind(client);
  client.connection = () => {
    const connection = connect();
    return {
      close: () => connection.close(),
      stream: request => connection.stream({ ...request, query: edit(request.query ?? {}) }),
    };
  };
}

/**
 * Stops the server from ending the client's watches. It would do so in real time, which to a watcher on a manual clock
 * is at once: a failure, followed by a pause that never ends.
 */
export function holdWatchesOpen(client: Client): void {
  editQueries(client, query => ({ ...query, timeoutSeconds: undefined }));
}

/** Replaces a watch by a list, as after a 410, and waits for that. */
export function relist(watcher: Watcher<unknown>): Promise<unknown> {
  return new Promise(listed => (watcher.events.once("listed", listed), watcher.relist()));
}
