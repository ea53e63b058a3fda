// undici's index also loads fetch, WebSocket, caches, mocks and Node's own copy of undici, which triples its cost, and
// it sets the process's global dispatcher.
import type * as undici from "undici";
// @ts-expect-error Only the index has types.
import api from "undici/lib/api/index.js";
// @ts-expect-error Only the index has types.
import client from "undici/lib/dispatcher/client.js";
// @ts-expect-error Only the index has types.
import dispatcher from "undici/lib/dispatcher/dispatcher.js";
// @ts-expect-error Only the index has types.
import proxyAgent from "undici/lib/dispatcher/proxy-agent.js";

// As the index does. It gives `request`, and the `connect` with which a proxy agent opens its tunnel.
Object.assign(dispatcher.prototype, api);

export const Client: typeof undici.Client = client;
export const ProxyAgent: typeof undici.ProxyAgent = proxyAgent;
