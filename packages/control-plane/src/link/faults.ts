export interface LinkRequest {
  method: string;
  /** Without the query. */
  path: string;
  query: URLSearchParams;
  watch: boolean;
  /** Set once the server, or `respondWith`, has answered, even if the reply is then held back or dropped. */
  status?: number;
}

export type Match = (request: LinkRequest) => boolean;

export type Interception =
  { type: "respond"; status: number; headers: Record<string, string>; body: string } | { type: "drop" };

/** The faults in force for requests and replies. */
export class Faults {
  fragmentBytes = Infinity;
  /** Told when delays change, so that what is being held is judged again. */
  readonly waiting = new Set<() => void>();
  #delays: { ms: number; match?: Match }[] = [];
  #interceptions: { interception: Interception; times: number; match?: Match }[] = [];

  delay(ms: number, match?: Match): void {
    this.#delays = [{ ms, match }, ...this.#delays.filter(rule => match && rule.match !== match)];
    this.#wake();
  }

  /** The newest delay that matches counts. */
  delayFor(request: LinkRequest): number {
    return this.#delays.find(({ match }) => !match || match(request))?.ms ?? 0;
  }

  intercept(interception: Interception, times: number, match?: Match): void {
    this.#interceptions.push({ interception, times, match });
  }

  /** The oldest interception that matches counts, and is used once. */
  takeInterception(request: LinkRequest): Interception | undefined {
    const rule = this.#interceptions.find(({ match }) => !match || match(request));
    if (rule && --rule.times === 0) this.#interceptions.splice(this.#interceptions.indexOf(rule), 1);
    return rule?.interception;
  }

  clear(): void {
    this.fragmentBytes = Infinity;
    this.#delays = [];
    this.#interceptions = [];
    this.#wake();
  }

  #wake(): void {
    for (const wake of this.waiting) wake();
  }
}
