import type { Client } from "@keelson/client";

/**
 * Stops the server from ending the client's watches, after the first `timed` ones. It would do so in real time, which to
 * a watcher on a manual clock is at once: a failure, followed by a pause that never ends.
 */
export function holdWatchesOpen(client: Client, { timed = 0 }: { timed?: number } = {}): Client {
  const connect = client.connection.bind(client);
  client.connection = () => {
    const connection = connect();
    return {
      close: () => connection.close(),
      stream(request) {
        if (!request.query?.watch || timed-- > 0) return connection.stream(request);
        return connection.stream({ ...request, query: { ...request.query, timeoutSeconds: undefined } });
      },
    };
  };
  return client;
}
