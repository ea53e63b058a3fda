// Who holds which shard, and every change to that, as pure functions.
//
// A shard has one holder at most, and only the holder gives it away, unless its Lease has run out. A move takes three
// steps: the shard becomes `due` to another member, which loads it and says that it is `ready`, and only then does the
// holder stop. So somebody works on a shard while it is loaded.

export const shardCount = 256;
/** Each renewal stores the whole table, so what a group writes grows with the square of its size. */
export const mostMembers = 100;

export interface Member {
  /** New with each joining. */
  readonly id: string;
  /** The replica's identity, for people. */
  readonly name: string;
  readonly leaving?: true;
  readonly holds: readonly number[];
  readonly due: readonly number[];
  readonly ready: readonly number[];
}

/** In the order of joining. */
export type Table = readonly Member[];

/** What the table asks of one member. */
export interface Duties {
  /** It should have these loaded. */
  wanted: ReadonlySet<number>;
  held: ReadonlySet<number>;
  /** It holds these, and another member is ready for them. Each has that member's id. */
  asked: ReadonlyMap<number, string>;
}

/** What one member has to tell the others. */
export interface News {
  leaving: boolean;
  /** Members whose Lease has run out. */
  expired: readonly string[];
  isLoaded(shard: number): boolean;
  /** Nothing of the shard is left in this member: no run, and no write to come. */
  isGone(shard: number): boolean;
}

export function joined(table: Table, id: string, name: string): Table {
  return balanced([...table, { id, name, holds: [], due: [], ready: [] }]);
}

export function without(table: Table, ids: readonly string[]): Table {
  return balanced(table.filter(({ id }) => !ids.includes(id)));
}

/** `overdue` are members that will probably expire. What would then come to this one is loaded meanwhile. */
export function dutiesOf(table: Table, id: string, overdue: readonly string[] = []): Duties {
  const { holds, due, ready } = table.find(member => member.id === id)!;
  const held = new Set(holds);
  const promised = new Set(table.flatMap(member => [...member.due, ...member.ready]));
  const later = overdue.length > 0 ? [...dutiesOf(without(table, overdue), id).wanted] : [];
  return {
    held,
    wanted: new Set([...holds.filter(n => !promised.has(n)), ...due, ...ready, ...later.filter(n => !held.has(n))]),
    asked: new Map(table.flatMap(heir => heir.ready.filter(n => held.has(n)).map(n => [n, heir.id]))),
  };
}

/** The table with one member's news in it. */
export function told(table: Table, id: string, news: News): Table {
  const given = new Set([...dutiesOf(table, id).asked.keys()].filter(news.isGone));
  const next = table.map((member): Member => {
    const { holds, due, ready } = member;
    if (member.id !== id) {
      return {
        ...member,
        holds: [...holds, ...ready.filter(n => given.has(n))],
        ready: ready.filter(n => !given.has(n)),
      };
    }
    const loaded = news.leaving ? [] : due.filter(news.isLoaded);
    return {
      ...member,
      ...(news.leaving && { leaving: true }),
      holds: holds.filter(n => !given.has(n)),
      due: due.filter(n => !loaded.includes(n)),
      ready: [...ready, ...loaded],
    };
  });
  return without(next, news.expired);
}

/**
 * Gives the members that stay equal shares, by the fewest moves. A shard that someone is ready for is not planned anew,
 * since its holder may have stopped already, and only that member knows what has happened since.
 */
function balanced(table: Table): Table {
  const promised = new Set(table.flatMap(({ leaving, due, ready }) => (leaving ? ready : [...due, ...ready])));
  const lots = new Map(
    table
      .filter(({ leaving }) => !leaving)
      .map(member => [member, [...member.holds.filter(n => !promised.has(n)), ...member.due]]),
  );
  const placed = new Set([...promised, ...[...lots.values()].flat()]);
  const spare = Array.from({ length: shardCount }, (_, n) => n).filter(n => !placed.has(n));

  // The shards that do not divide evenly stay with those who have most.
  const rooms = [...lots]
    .sort(([one, its], [other, theirs]) => theirs.length + other.ready.length - its.length - one.ready.length)
    .map(([{ ready }, lot], rank) => {
      const share = Math.floor(shardCount / lots.size) + Number(rank < shardCount % lots.size);
      return { lot, room: Math.max(share - ready.length, 0) };
    });
  for (const { lot, room } of rooms) spare.push(...lot.splice(room));
  for (const { lot, room } of rooms) lot.push(...spare.splice(0, room - lot.length));

  const held = new Set(table.flatMap(({ holds }) => holds));
  const ordered = (shards: number[]): number[] => shards.sort((a, b) => a - b);
  return table.map(member => {
    const { holds, ready } = member;
    const due = (lots.get(member) ?? []).filter(n => !holds.includes(n));
    return {
      ...member,
      // Nobody has to give up a shard that has no holder.
      holds: ordered([...holds, ...[...due, ...ready].filter(n => !held.has(n))]),
      due: ordered(due.filter(n => held.has(n))),
      ready: ordered(ready.filter(n => held.has(n))),
    };
  });
}
