import { hash } from "node:crypto";

/** A stream of choices that depends only on its seed and name, so that no stream's pace affects another's draws. */
export class Random {
  #draws = 0;

  constructor(
    private readonly seed: number,
    private readonly name: string,
  ) {}

  /** A whole number, with both ends included. */
  between(least: number, most: number): number {
    const digest = hash("sha256", `${this.seed}/${this.name}/${this.#draws++}`, "buffer");
    return least + (digest.readUInt32BE() % (most - least + 1));
  }

  oneIn(n: number): boolean {
    return this.between(1, n) === 1;
  }

  pick<T>(items: readonly T[]): T {
    return items[this.between(0, items.length - 1)]!;
  }

  shuffled<T>(items: readonly T[]): T[] {
    const rest = [...items];
    return items.flatMap(() => rest.splice(this.between(0, rest.length - 1), 1));
  }
}
