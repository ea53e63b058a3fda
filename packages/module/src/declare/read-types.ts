// How a chain's relations reach the type of `context.get`.
import type { MetadataOnly } from "./binding.js";

/** The types of the kinds that were declared with `metadataOnly`, and without. */
interface Notes<Bare, Whole> {
  bare: Bare;
  whole: Whole;
}

/** The notes that `U` has, if any, and these. */
export type Noting<U, Bare, Whole> =
  U extends Notes<infer B, infer W> ? Notes<B | Bare, W | Whole> : Notes<Bare, Whole>;

export type InstanceOf<K> = K extends abstract new () => infer C ? C : never;

/** Those of `Kinds` that are `C`. Many kinds are assignable to each other, so their keys have to tell too. */
type Among<C, Kinds> = Kinds extends C
  ? [C, keyof C, keyof Kinds] extends [Kinds, keyof Kinds, keyof C]
    ? Kinds
    : never
  : never;

/** Anything if `C` is read only as metadata, and else nothing. */
type IfBare<C, Bare, Whole> = [Among<C, Bare>] extends [never]
  ? never
  : [Among<C, Whole>] extends [never]
    ? unknown
    : never;

/** An overload of the context's `get` that only such kinds fit. */
export type MetadataReads<U> =
  U extends Notes<infer Bare, infer Whole>
    ? [Bare] extends [never]
      ? unknown
      : {
          get<C>(
            kind: (abstract new () => C) & IfBare<C, Bare, Whole>,
            name: string | undefined,
            namespace?: string,
          ): Promise<Pick<C, keyof MetadataOnly & keyof C> | undefined>;
        }
    : unknown;
