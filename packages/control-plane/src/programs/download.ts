import type { Lookup } from "./lookup.js";

const silenceMs = 60_000;
const barWidth = 30;

/** Yields a URL's body, following redirects. Gives up after a minute of silence, however long the whole takes. */
export async function* download(
  url: string,
  { signal, progress }: Partial<Pick<Lookup, "signal" | "progress">>,
): AsyncGenerator<Uint8Array> {
  const request = new AbortController();
  const timer = setTimeout(() => request.abort(new Error(`silent for ${silenceMs / 1000} s`)), silenceMs);
  const bar = progress && progressBar(progress);
  try {
    const response = await fetch(url, { signal: AbortSignal.any([request.signal, signal ?? request.signal]) });
    if (!response.ok || !response.body) throw new Error(`status ${response.status}`);
    const total = Number(response.headers.get("content-length"));
    let received = 0;
    for await (const chunk of response.body) {
      timer.refresh();
      received += chunk.length;
      bar?.show(received, total);
      yield chunk;
    }
  } catch (error) {
    const { message, cause } = error as Error;
    throw new Error(`could not fetch ${url}: ${(cause as Error | undefined)?.message || message}`, { cause: error });
  } finally {
    clearTimeout(timer);
    request.abort();
    bar?.end();
  }
}

/** Redraws one line on a terminal; anywhere else, prints a line for each tenth (each 10 MB, if the size is unknown). */
function progressBar(output: Lookup["progress"]): { show(received: number, total: number): void; end(): void } {
  let shown: number | undefined;
  return {
    show(received, total) {
      const megabytes = `${(received / 1e6).toFixed(1)} MB`;
      const percent = Math.min(100, Math.floor((100 * received) / total));
      const step = Math.floor((total ? percent : received / 1e6) / (output.isTTY ? 1 : 10));
      if (step === shown) return;
      shown = step;
      const bar = "#".repeat(Math.floor((percent * barWidth) / 100)).padEnd(barWidth, "-");
      const line = total ? `[${bar}] ${percent}% ${megabytes}` : megabytes;
      output.write(output.isTTY ? `\r${line}` : `${line}\n`);
    },
    end() {
      if (output.isTTY && shown !== undefined) output.write("\n");
    },
  };
}
