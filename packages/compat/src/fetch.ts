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

/** Never rejects: with no reply, `ok` is false and `status` 400. It goes through undici's global dispatcher. */
export async function fetch<T>(url: URL | RequestInfo, init?: RequestInit): Promise<FetchResponse<T>> {
  const undici = await import("undici");
  let response: Response | undefined;
  try {
    response = await undici.fetch(url, init);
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
      headers: (response?.headers ?? new undici.Headers()) as Headers,
      e,
    };
  }
}
