// The decision against a model of one object that two routes share a finalizer on, under seeded histories.
import fc from "fast-check";
import { expect, test } from "vitest";
import { decide, mayRelease, missedByDeletion } from "../src/finalizers/decision.js";

const moves = fc.array(
  fc.tuple(fc.constantFrom("toggle", "toggle", "work", "work", "work", "pay", "pay", "delete", "restart"), fc.nat(1)),
  { maxLength: 40 },
);

test("the finalizer never goes while a clean-up is owed, and never stays when none is", () => {
  const play = history => {
    const object = { matches: [true, false], terminating: false, held: false };
    /** The routes that have made something, and would leak it. A restart forgets which route an object has left. */
    const made = new Set();
    let debts = new Map();
    let claim = false;

    const facts = (before = object.matches) => ({
      ...object,
      ours: object.held,
      routes: object.matches.map((matches, at) => ({ matches, matched: before[at], covers: true })),
    });
    const review = before => {
      const decision = decide(facts(before), debts);
      const kept = decision.kept.map(at => [at, debts.get(at)]);
      debts = new Map([...kept, ...decision.added.map(at => [at, { paid: false }])]);
      claim = decision.claim;
    };
    const work = at => {
      if (claim && (object.held = true)) review();
      if (object.held && object.matches[at] && !debts.get(at)?.paid) made.add(at);
    };
    const pay = at => {
      if (!debts.has(at)) return;
      debts.set(at, { paid: true });
      made.delete(at);
      if (!mayRelease(facts(), debts)) return;
      expect([...made]).toEqual([]);
      object.held = false;
      review();
    };

    review();
    for (const [move, at] of history) {
      if (move === "work") work(at);
      else if (move === "pay") pay(at);
      else if (move === "toggle") {
        const before = object.matches;
        object.matches = before.with(at, !before[at]);
        review(before);
      } else {
        if (move === "delete") object.terminating = true;
        else {
          // The documented limit: a route that the object has left is not found again while another still matches.
          if (object.matches.includes(true)) for (const each of made) if (!object.matches[each]) made.delete(each);
          debts = new Map();
        }
        review();
      }
    }
    work(-1);
    for (const at of [0, 1]) pay(at);
    expect(object.held).toBe(!object.terminating && object.matches.includes(true));
  };
  fc.assert(fc.property(moves, play), { seed: 12, numRuns: 2000 });
});

test("an object that no route has matched is released only if the finalizer is known to be this program's", () => {
  const routes = [true, false].map(covers => ({ matches: false, matched: false, covers }));
  const added = ours => decide({ terminating: true, held: true, ours, routes }, new Map()).added;
  expect([added(true), added(false)]).toEqual([[0], []]);
});

test("a deletion has missed the finalizer only of an object that had it, and never became terminating", () => {
  const routes = [false, true].map(matches => ({ matches, matched: false, covers: true }));
  const missed = (held, terminating) => missedByDeletion({ terminating, held, ours: held, routes });
  expect([missed(true, false), missed(true, true), missed(false, false)]).toEqual([[1], [], []]);
});
