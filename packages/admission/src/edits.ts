import { isObject, put, type JsonObject } from "./json.js";
import { diff } from "./patch.js";

/**
 * Tells which of a review's mutations changed the object. It remembers what each of its arrays and objects held, and
 * compares by identity, which costs a fraction of a patch.
 */
export class Edits {
  readonly #ignored: readonly (string | undefined)[];
  readonly #root: { draft: object };
  /**
   * One part after another: a container, where the next part begins, and then the items, or the keys and values in turn.
   * One list for all leaves no garbage for each. In a part that has been replaced, the second number is negative.
   */
  readonly #held: unknown[] = [];
  /** What `made` last found touched: where each container's part began before, and where it does now. */
  #replaced: [number, number][] = [];

  /** `ignored` names the annotations that are not the handlers' doing. */
  constructor(draft: object, ignored: readonly (string | undefined)[]) {
    this.#ignored = ignored;
    this.#root = { draft };
    this.#follow(this.#root);
  }

  /** Whether the draft has changed since it was last given. */
  made(draft: object): boolean {
    this.#root.draft = draft;
    this.#replaced = [];
    const held = this.#held;
    let changed = false;
    try {
      for (let part = 0, known = held.length; part < known; part = this.#end(part)) {
        const [container, end] = [held[part] as object, held[part + 1] as number];
        if (end < 0 || isUntouched(container, held, part + 2, end)) continue;
        const now = this.#record(container);
        this.#replaced.push([part, now]);
        held[part + 1] = -end;
        const [before, after] = [this.#content(part), this.#content(now)];
        changed ||= diff(this.#rebuilt(container, before, after), this.#rebuilt(container, after, before)).length > 0;
        for (let at = 0; at < after.length; at++) if (after[at] !== before[at]) this.#follow(after[at]);
      }
    } catch {
      // A cycle, which the patch reports if it is still there at the end.
      return true;
    }
    return changed;
  }

  /** Takes back, in place, what `made` last found. Gives the draft that was given before. */
  undo(): object {
    const held = this.#held;
    for (const [part, now] of this.#replaced.splice(0)) {
      const container = held[part] as JsonObject;
      const content = this.#content(part);
      [held[part + 1], held[now + 1]] = [this.#end(part), -this.#end(now)];
      if (Array.isArray(container)) {
        container.length = 0;
        for (const item of content) container.push(item);
      } else {
        for (const key in container) delete container[key];
        objectOf(content, container);
      }
    }
    return this.#root.draft;
  }

  /**
   * The draft as it was first given. It shares with the present one all that is untouched, which a patch then passes
   * over. It does not rely on `made`, so it holds whatever has happened since.
   */
  original(): unknown {
    const held = this.#held;
    // The first parts are in the order of a walk, so each container's children come right after it.
    let next = 0;
    const restore = (): unknown => {
      const [container, start, end] = [held[next] as object, next + 2, this.#end(next)];
      let content = isUntouched(container, held, start, end) ? undefined : held.slice(start, end);
      next = end;
      for (let at = start; at < end; at++) {
        const child = typeof held[at] === "object" && held[at] !== null ? restore() : held[at];
        if (child !== held[at]) (content ??= held.slice(start, end))[at - start] = child;
      }
      return content ? (Array.isArray(container) ? content : objectOf(content)) : container;
    };
    return (restore() as { draft: unknown }).draft;
  }

  #end(part: number): number {
    return Math.abs(this.#held[part + 1] as number);
  }

  #follow(value: unknown): void {
    if (typeof value !== "object" || value === null) return;
    const held = this.#held;
    for (let at = this.#record(value) + 2, end = held.length; at < end; at++) {
      if (typeof held[at] === "object") this.#follow(held[at]);
    }
  }

  /** Adds a part, and gives where it begins. */
  #record(container: object): number {
    const held = this.#held;
    const part = held.push(container, 0) - 2;
    try {
      if (Array.isArray(container)) for (let at = 0; at < container.length; at++) held.push(container[at]);
      else for (const key in container) held.push(key, (container as JsonObject)[key]);
    } finally {
      // A getter may throw, and the list must still lead on.
      held[part + 1] = held.length;
    }
    return part;
  }

  #content(part: number): unknown[] {
    return this.#held.slice(part + 2, this.#end(part));
  }

  /** What counts of a content. Of an object, that is only what `other` does not have in the same place. */
  #rebuilt(container: object, content: unknown[], other: unknown[]): unknown {
    if (Array.isArray(container)) return content;
    const isIgnored = (key: string): boolean => this.#ignored.includes(key);
    const object = {};
    for (let at = 0; at < content.length; at += 2) {
      const key = content[at] as string;
      const value = content[at + 1];
      if (key === other[at] && value === other[at + 1]) continue;
      const holdsOnlyIgnored = key === "annotations" && isObject(value) && Object.keys(value).every(isIgnored);
      if (!isIgnored(key) && !holdsOnlyIgnored) put(object, key, value);
    }
    return object;
  }
}

function objectOf(content: unknown[], object: object = {}): object {
  for (let at = 0; at < content.length; at += 2) put(object, content[at] as string, content[at + 1]);
  return object;
}

function isUntouched(container: object, held: unknown[], at: number, end: number): boolean {
  if (Array.isArray(container)) {
    if (container.length !== end - at) return false;
    for (let index = 0; at < end; index++) if (container[index] !== held[at++]) return false;
  } else {
    for (const key in container) if (key !== held[at++] || (container as JsonObject)[key] !== held[at++]) return false;
  }
  return at === end;
}
