import type { RequestInfo, RequestInit, Response } from "undici";

export interface FetchResponse<T> {
  /** Parsed when the reply is `application/json`, otherwise its text. */
  data: T;
  ok: boolean;
  status: number;
  statusText: string;
  headers: Headers;
  /** What went wrong, when no reply came or its JSON was broken. */
  e?: unknown;
}

/** A copy, since the caller may edit its own for the next call while undici loads. */
function copyOf(init: RequestInit | undefined): RequestInit {
  const copy: Record<string, unknown> = {};
  // Inherited fields too: a `Request` can serve as the options.
  for (const key in init) copy[key] = init[key as keyof RequestInit];
  const { headers, body } = init ?? {};
  if (headers) copy.headers = Symbol.iterator in headers ? Array.from(headers, pair => [...pair]) : { ...headers };
  if (body instanceof URLSearchParams) copy.body = new URLSearchParams(body);
  if (body instanceof Uint8Array) copy.body = new Uint8Array(body);
  return copy;
}

/** Never rejects: with no reply, `ok` is false and `status` 400. It goes through undici's global dispatcher. */
export async function fetch<T>(url: URL | RequestInfo, init?: RequestInit): Promise<FetchResponse<T>> {
  const loading = import("undici");
  let response: Response | undefined;
  try {
    const given = [url instanceof URL ? url.href : url, copyOf(init)] as const;
    response = await (await loading).fetch(...given);
    const { ok, status, statusText, headers } = response;
    const text = await response.text();
    // A 204, or a reply to HEAD, may name a type and have no body.
    const json = text !== "" && headers.get("content-type")?.toLowerCase().includes("application/json");
    return { data: (json ? JSON.parse(text) : text) as T, ok, status, statusText, headers: headers as Headers };
  } catch (e) {
    return {
      data: undefined as T,
      ok: false,
      status: response?.status ?? 400,
      statusText: response?.statusText ?? (e instanceof Error ? e.message : "Unknown error"),
      headers: (response?.headers ?? new (await loading).Headers()) as Headers,
      e,
    };
  }
}
