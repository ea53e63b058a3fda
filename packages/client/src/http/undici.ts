// undici's index also loads fetch, WebSocket, caches, mocks and Node's own copy of undici, which triples its cost, and
// it sets the process's global dispatcher.
import type * as undici from "undici";
// @ts-expect-error Only the index has types.
import connect from "undici/lib/api/api-connect.js";
// @ts-expect-error Only the index has types.
import request from "undici/lib/api/api-request.js";
// @ts-expect-error Only the index has types.
import client from "undici/lib/dispatcher/client.js";
// @ts-expect-error Only the index has types.
import dispatcher from "undici/lib/dispatcher/dispatcher.js";
// @ts-expect-error Only the index has types.
import proxyAgent from "undici/lib/dispatcher/proxy-agent.js";

// As the index does, with the two methods that are used: a proxy agent opens its tunnel with `connect`.
Object.assign(dispatcher.prototype, { request, connect });

export const Client: typeof undici.Client = client;
export const ProxyAgent: typeof undici.ProxyAgent = proxyAgent;
