// The table of shards under seeded churn, with no server. Members act on old copies of it, and lose writes and replies.
import { describe, expect, test } from "vitest";
import { Random } from "../../../tools/soak/src/random.js";
import { RollCall } from "../src/ownership/roll-call.js";
import { dutiesOf, joined, shardCount, told, without } from "../src/ownership/table.js";

/** Each member has `loaded` what it keeps, and is `working` on some of that. */
function createGroup(seed: number) {
  const random = new Random(seed, "shards");
  const members = new Map();
  const workers = new Map<number, string>();
  const group = { table: [], members, moves: 0, writes: 0, ids: 0 };
  const stopWork = (member, shard) => {
    member.loaded.delete(shard);
    if (workers.get(shard) === member.id) workers.delete(shard);
  };

  /** With `luck` below 1, a member may miss news, be slow to load or drain, or lose its write. */
  function step(member, luck) {
    const lucky = () => luck === 1 || random.between(0, 100) < luck * 100;
    if (lucky()) member.seen = group.table;
    const { id, seen, loaded } = member;
    const { wanted, held, asked } = dutiesOf(seen, id);
    for (const shard of [...loaded]) {
      if (held.has(shard) && workers.get(shard) !== id) {
        if (workers.has(shard)) throw new Error(`${id} and ${workers.get(shard)} both work on ${shard}`);
        workers.set(shard, id);
        group.moves++;
      }
      if (workers.get(shard) === id ? asked.has(shard) && lucky() : !wanted.has(shard)) stopWork(member, shard);
    }
    for (const shard of wanted) if (lucky()) loaded.add(shard);
    if (seen !== group.table || !lucky()) return;
    const expired = seen.filter(each => !members.has(each.id) && lucky()).map(each => each.id);
    const news = { expired, leaving: member.leaving, isLoaded: n => loaded.has(n), isGone: n => !loaded.has(n) };
    const next = told(seen, id, news);
    if (JSON.stringify(next) === JSON.stringify(seen)) return;
    group.table = next;
    group.writes++;
  }

  function end(member) {
    for (const shard of [...member.loaded]) stopWork(member, shard);
    members.delete(member.id);
  }

  function round(luck = 1) {
    for (const member of random.shuffled([...members.values()])) {
      step(member, luck);
      const { leaving, holds, ready } = group.table.find(({ id }) => id === member.id);
      if (!leaving || holds.length + ready.length > 0) continue;
      end(member);
      group.table = without(group.table, [member.id]);
    }
  }

  return Object.assign(group, {
    round,
    crash: end,
    any: () => random.shuffled([...members.values()])[0],
    shares: () => group.table.map(({ holds }) => holds.length),
    join() {
      const id = `m${group.ids++}`;
      group.table = joined(group.table, id, id);
      members.set(id, { id, seen: group.table, loaded: new Set(), leaving: false });
    },
    /** Gives how many shards changed hands. */
    settle() {
      const { moves } = group;
      for (let rounds = 0, quiet = 0; quiet < 2; rounds++) {
        if (rounds > 30) throw new Error("The group does not come to rest");
        const { writes } = group;
        round();
        quiet = group.writes === writes ? quiet + 1 : 0;
      }
      expect(group.table.map(({ id }) => id)).toEqual([...members.keys()]);
      expect(workers.size).toBe(shardCount);
      expect(Math.max(...group.shares()) - Math.min(...group.shares())).toBeLessThanOrEqual(1);
      for (const { id, holds } of group.table) expect([...members.get(id).loaded].sort((a, b) => a - b)).toEqual(holds);
      return group.moves - moves;
    },
  });
}

describe("the table of shards", () => {
  test("a join moves the newcomer's share, and a departure the leaver's, and nothing else", () => {
    const group = createGroup(1);
    for (let size = 1; size <= 12; size++) {
      group.join();
      expect(group.settle()).toBe(Math.floor(shardCount / size));
    }
    while (group.members.size > 1) {
      const member = group.any();
      const share = member.loaded.size;
      if (group.members.size % 2) member.leaving = true;
      else group.crash(member);
      expect(group.settle()).toBe(share);
    }
  });

  test.each([1, 2])("100 replicas under churn never share a shard, and end with equal shares (seed %i)", seed => {
    const group = createGroup(seed);
    const random = new Random(seed, "churn");
    for (let tick = 0; tick < 30; tick++) {
      for (let joins = random.between(0, tick < 5 ? 60 : 8); joins > 0 && group.table.length < 100; joins--)
        group.join();
      for (let ends = random.between(0, 3); ends > 0 && group.members.size > 10; ends--) {
        if (random.oneIn(2)) group.crash(group.any());
        else group.any().leaving = true;
      }
      group.round(0.7);
      const holds = group.table.flatMap(({ holds }) => holds);
      expect(new Set(holds).size).toBe(holds.length);
    }
    group.settle();
    while (group.members.size < 99) group.join();
    group.settle();
    group.join();
    expect(group.settle()).toBe(2);
  });

  test("shards wait for the next to join when the last that stays has gone", () => {
    const news = { expired: [], leaving: true, isLoaded: () => true, isGone: () => false };
    const two = told(joined(joined([], "a", "a"), "b", "b"), "b", news);
    const abandoned = without(two, ["a"]);
    expect(abandoned).toEqual([{ id: "b", name: "b", leaving: true, holds: [], due: [], ready: [] }]);
    expect(joined(abandoned, "c", "c")[1].holds).toHaveLength(shardCount);
  });

  test("a member loads what it would get from an overdue one", () => {
    const group = createGroup(1);
    for (let size = 0; size < 3; size++) group.join();
    group.settle();
    const later = without(group.table, ["m2"])[0].holds;
    expect([...dutiesOf(group.table, "m0", ["m2"]).wanted].sort((a, b) => a - b)).toEqual(later);
  });
});

describe("the roll call", () => {
  const beats = (own, other) => new Map(Object.entries({ me: String(own), other: String(other) }));

  test("finds a silent member overdue after four renewals, and expired only once its Lease has run out", () => {
    const roll = new RollCall("me", 15_000);
    const found = Array.from({ length: 9 }, (_, n) => roll.call(beats(n, 0), n * 2000));
    expect(found.findIndex(({ overdue }) => overdue.includes("other"))).toBe(4);
    expect(found.findIndex(({ expired }) => expired.includes("other"))).toBe(8);
    expect(roll.call(beats(9, 1), 18_000)).toEqual({ overdue: [], expired: [] });
  });

  test("blames nobody for a time in which it did not get through itself", () => {
    const roll = new RollCall("me", 15_000);
    roll.call(beats(0, 0), 0);
    expect(roll.call(beats(1, 0), 60_000)).toEqual({ overdue: [], expired: [] });
  });
});
