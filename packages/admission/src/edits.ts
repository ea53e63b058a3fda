import { copy, put, type JsonObject } from "./json.js";
import { isSame } from "./sameness.js";

/** Where a part's numbers and content are, counted from its container. */
const [endAt, subtreeEndAt, contentAt] = [1, 2, 3];

/** The list of an earlier review, emptied. A new one would be more garbage than the object and its copy together. */
let spare: unknown[] | undefined;
/** Enough for an object of 1.5 MiB. */
const longestSpare = 300_000;

/**
 * Tells which of a review's mutations changed the object. It remembers what each of its arrays and objects held, and
 * compares by identity, which costs a fraction of a patch. What a mutation has put in is replaced by a copy: it is often
 * a constant, through which the next mutation's edits would reach every later request.
 */
export class Edits {
  readonly #ignored: readonly (string | undefined)[];
  readonly #root: { draft: object };
  /**
   * One part after another: a container, where the part ends, where the parts of all that it holds end, and then its
   * items, or its keys and values in turn. In a part that has been replaced, the first number is negative.
   */
  readonly #held = spare ?? [];
  /** How much of `#held` is in use. */
  #size = 0;
  /** Every part that was ever found touched. Undefined once a search has failed, and may have missed some. */
  #everTouched: number[] | undefined = [];
  /** What `made` last found touched: where each container's part began before, and where it does now. */
  #replaced: [number, number][] = [];

  /** `ignored` names the annotations that are not the handlers' doing. */
  constructor(draft: object, ignored: readonly (string | undefined)[]) {
    spare = undefined;
    this.#ignored = ignored;
    this.#root = { draft };
    this.#follow(this.#root);
  }

  /** Whether the request's draft has changed since it was last given. */
  made(request: { Raw: object }): boolean {
    this.#root.draft = request.Raw;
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
      this.#everTouched = undefined;
      changed = true;
    }
    request.Raw = this.#root.draft;
    return changed;
  }

  /** Takes back, in place, what `made` last found. Gives the draft that was given before. */
  undo(): object {
    const held = this.#held;
    for (const [part, now] of this.#replaced.splice(0)) {
      const container = held[part] as JsonObject;
      const content = this.#content(part);
      [held[part + endAt], held[now + endAt]] = [this.#end(part), -this.#end(now)];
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
   * The draft as it was first given, if that is known. It shares with the present one all that `made` never found
   * touched, which a patch then passes over. So nothing may have been edited since the last `made`.
   */
  original(): object | undefined {
    const touched = this.#everTouched?.sort((a, b) => b - a);
    return touched && (this.#restore(0, touched) as { draft: object }).draft;
  }

  /** It must not be used afterwards. */
  release(): void {
    if (this.#held.length <= longestSpare) spare = this.#held.fill(undefined, 0, this.#size);
  }

  /** The first parts are in the order of a walk, so each container's children follow it. `touched` has the next one last. */
  #restore(part: number, touched: number[]): unknown {
    const container = this.#held[part];
    while (touched.at(-1)! < part) touched.pop();
    if (touched.length === 0 || touched.at(-1)! >= this.#subtreeEnd(part)) return container;
    const content = this.#content(part);
    for (let at = 0, child = this.#end(part); at < content.length; at++) {
      if (typeof content[at] !== "object" || content[at] === null) continue;
      content[at] = this.#restore(child, touched);
      child = this.#subtreeEnd(child);
    }
    return Array.isArray(container) ? content : objectOf(content);
  }

  #subtreeEnd(part: number): number {
    return this.#held[part + subtreeEndAt] as number;
  }

  #end(part: number): number {
    return Math.abs(this.#held[part + endAt] as number);
  }

  /** The first part from `part` on whose container no longer holds what it says, or else `limit`. */
  #touched(part: number, limit: number): number {
    const held = this.#held;
    while (part < limit) {
      const end = held[part + endAt] as number;
      if (end > 0 && !isUntouched(held[part] as object, held, part + contentAt, end)) break;
      part = Math.abs(end);
    }
    return part;
  }

  /** Records a touched container anew, with copies of the children that it has gained. Gives where its new part begins. */
  #replace(part: number): number {
    const held = this.#held;
    const container = held[part] as object;
    const now = this.#record(container);
    const [oldEnd, end] = [this.#end(part), this.#size];
    this.#replaced.push([part, now]);
    this.#everTouched?.push(part);
    held[part + endAt] = -oldEnd;
    for (let at = now + contentAt, old = part + contentAt; at < end; at++, old++) {
      if (typeof held[at] !== "object" || (old < oldEnd && held[at] === held[old])) continue;
      const key = Array.isArray(container) ? at - now - contentAt : held[at - 1];
      put(container, key as string, (held[at] = copy(held[at])));
      this.#follow(held[at]);
    }
    return now;
  }

  #differ(part: number, now: number): boolean {
    const [before, after] = [this.#content(part), this.#content(now)];
    if (Array.isArray(this.#held[part])) return !isSame(before, after, this.#ignored);
    return !isSame(unlike(before, after), unlike(after, before), this.#ignored);
  }

  #follow(value: unknown): void {
    if (typeof value !== "object" || value === null) return;
    const held = this.#held;
    const part = this.#record(value);
    for (let at = part + contentAt, end = this.#size; at < end; at++) {
      if (typeof held[at] === "object") this.#follow(held[at]);
    }
    held[part + subtreeEndAt] = this.#size;
  }

  /** Adds a part, and gives where it begins. If a getter throws, it adds nothing. */
  #record(container: object): number {
    const held = this.#held;
    const part = this.#size;
    held[part] = container;
    held[part + endAt] = 0;
    held[part + subtreeEndAt] = 0;
    let at = part + contentAt;
    if (Array.isArray(container)) for (let index = 0; index < container.length; index++) held[at++] = container[index];
    else {
      for (const key in container) {
        held[at++] = key;
        held[at++] = (container as JsonObject)[key];
      }
    }
    held[part + endAt] = this.#size = at;
    return part;
  }

  #content(part: number): unknown[] {
    return this.#held.slice(part + contentAt, this.#end(part));
  }
}

/** An object of those keys and values that `other` does not have in the same place. */
function unlike(content: unknown[], other: unknown[]): object {
  const object = {};
  for (let at = 0; at < content.length; at += 2) {
    const [key, value] = [content[at] as string, content[at + 1]];
    if (key !== other[at] || value !== other[at + 1]) put(object, key, value);
  }
  return object;
}

function objectOf(content: unknown[], object: object = {}): object {
  for (let at = 0; at < content.length; at += 2) put(object, content[at] as string, content[at + 1]);
  return object;
}

/** V8 compares values of mixed types in place for `Object.is`, and by a call for `===`. */
function isUntouched(container: object, held: unknown[], at: number, end: number): boolean {
  if (Array.isArray(container)) {
    if (container.length !== end - at) return false;
    for (let index = 0; at < end; index++) if (!Object.is(container[index], held[at++])) return false;
  } else {
    for (const key in container) {
      if (!Object.is(key, held[at++]) || !Object.is((container as JsonObject)[key], held[at++])) return false;
    }
  }
  return at === end;
}
