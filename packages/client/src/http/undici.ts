// undici's index also loads fetch, WebSocket, caches, mocks and Node's own copy of undici, which triples its cost, and
// it sets the process's global dispatcher.
import type * as undici from "undici";
// @ts-expect-error Only the index has types.
import apiRequest from "undici/lib/api/api-request.js";
// @ts-expect-error Only the index has types.
import client from "undici/lib/dispatcher/client.js";
// @ts-expect-error Only the index has types.
import proxyAgent from "undici/lib/dispatcher/proxy-agent.js";

export class Client extends (client as typeof undici.Client) {
  override request = apiRequest;
}

export class ProxyAgent extends (proxyAgent as typeof undici.ProxyAgent) {
  override request = apiRequest;
}
