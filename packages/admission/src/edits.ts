import { isObject, put, type JsonObject } from "./json.js";
import { diff } from "./patch.js";

/** Room for a pod of several containers. Growing to it in steps would leave twice as much again as garbage. */
const usualSize = 1500;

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
  readonly #held = new Array<unknown>(usualSize);
  /** How much of `#held` is in use. */
  #size = 0;
  /** The part that `#restore` reads next. */
  #next = 0;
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
    const known = this.#size;
    let changed = false;
    try {
      for (let part = this.#touched(0, known); part < known; part = this.#touched(this.#end(part), known)) {
        const now = this.#replace(part);
        changed ||= this.#differ(part, now);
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
    this.#next = 0;
    return (this.#restore() as { draft: unknown }).draft;
  }

  /** The first parts are in the order of a walk, so each container's children come right after it. */
  #restore(): unknown {
    const held = this.#held;
    const container = held[this.#next] as object;
    const start = this.#next + 2;
    const end = (this.#next = this.#end(this.#next));
    let content = isUntouched(container, held, start, end) ? undefined : held.slice(start, end);
    for (let at = start; at < end; at++) {
      const child = held[at];
      if (typeof child !== "object" || child === null) continue;
      const restored = this.#restore();
      if (restored !== child) (content ??= held.slice(start, end))[at - start] = restored;
    }
    return content ? (Array.isArray(container) ? content : objectOf(content)) : container;
  }

  #end(part: number): number {
    return Math.abs(this.#held[part + 1] as number);
  }

  /** The first part from `part` on whose container no longer holds what it says, or else `limit`. */
  #touched(part: number, limit: number): number {
    const held = this.#held;
    while (part < limit) {
      const end = held[part + 1] as number;
      if (end > 0 && !isUntouched(held[part] as object, held, part + 2, end)) break;
      part = Math.abs(end);
    }
    return part;
  }

  /** Records a touched container anew, with the children that it has gained. Gives where its new part begins. */
  #replace(part: number): number {
    const held = this.#held;
    const now = this.#record(held[part] as object);
    const [oldEnd, end] = [this.#end(part), this.#size];
    this.#replaced.push([part, now]);
    held[part + 1] = -oldEnd;
    for (let at = now + 2, old = part + 2; at < end; at++, old++) {
      if (old >= oldEnd || held[at] !== held[old]) this.#follow(held[at]);
    }
    return now;
  }

  #differ(part: number, now: number): boolean {
    const [container, before, after] = [this.#held[part] as object, this.#content(part), this.#content(now)];
    return diff(this.#rebuilt(container, before, after), this.#rebuilt(container, after, before)).length > 0;
  }

  #follow(value: unknown): void {
    if (typeof value !== "object" || value === null) return;
    const held = this.#held;
    for (let at = this.#record(value) + 2, end = this.#size; at < end; at++) {
      if (typeof held[at] === "object") this.#follow(held[at]);
    }
  }

  /** Adds a part, and gives where it begins. If a getter throws, it adds nothing. */
  #record(container: object): number {
    const held = this.#held;
    const part = this.#size;
    let at = part + 2;
    if (Array.isArray(container)) for (let index = 0; index < container.length; index++) held[at++] = container[index];
    else {
      for (const key in container) {
        held[at++] = key;
        held[at++] = (container as JsonObject)[key];
      }
    }
    held[part] = container;
    held[part + 1] = this.#size = at;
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
