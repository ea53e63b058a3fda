import { factsOf, type Fact, type History } from "../history.js";

/** A list's differences come in no particular order, so a term's last calls do not show how far it had got. */
export const batchMs = 2000;

/** One process's work from a start with no memory of earlier events. It lasts through pauses that it continues from. */
export interface Term {
  process: string;
  /** When it last began or continued to lead. */
  ledAt: number;
  /** It is about one shard, so it may begin with deletions from the time of the move. */
  isSharded?: boolean;
  facts: Fact<"call" | "return" | "paused">[];
}

/** The one that led last comes last. */
export function termsOf(history: History): Term[] {
  const terms: Term[] = [];
  const current = new Map<string, Term>();
  for (const fact of factsOf(history, "leading", "paused", "call", "return")) {
    let term = current.get(fact.by);
    if (!term || (fact.type === "leading" && !fact.continued)) {
      term = { process: fact.by, ledAt: fact.at, facts: [] };
      current.set(fact.by, term);
      terms.push(term);
    }
    if (fact.type === "leading") [term.ledAt, term.isSharded] = [fact.at, fact.shards !== undefined];
    else term.facts.push(fact);
  }
  return terms.sort((a, b) => a.ledAt - b.ledAt);
}

/** Gives the change that a call is about. A deletion's content is that of an earlier change, so it goes by uid. */
export function changeFinder(history: History): (call: Fact<"call" | "return">) => Fact<"note"> | undefined {
  const key = ({ uid, phase, seq }: Fact<"note" | "call" | "return">): string => `${uid}/${phase === "DELETED" || seq}`;
  const notes = new Map(factsOf(history, "note").map(note => [key(note), note]));
  return call => notes.get(key(call));
}
