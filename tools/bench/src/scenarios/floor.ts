import { median, type Budget } from "../scenario.js";
import { podReviews, review, startPolicy, type Work } from "./reviews.js";

export const floor: Budget = {
  kind: "budget",
  name: "floor",
  title: "Rates over the bare server's, in turns",
  rows: [
    { label: "5 mutations, the least webhook", figure: "mutateLeast", unit: "" },
    { label: "5 mutations, Keelson", figure: "mutateKeelson", unit: "" },
    { label: "10 validations, the least webhook", figure: "validateLeast", unit: "" },
    { label: "10 validations, Keelson", figure: "validateKeelson", unit: "" },
  ],
  async measure(stage) {
    const bare = await startPolicy(stage, "bare");
    const keelson = await startPolicy(stage, "keelson");
    const least = await stage.start("bare", "least-webhook");
    await least.answers("/");

    const figures: Record<string, number> = {};
    for (const phase of ["mutate", "validate"] satisfies Work["phase"][]) {
      const rates = new Map([bare, least, keelson].map(server => [server, [] as number[]]));
      for (let turn = 0; turn < 6; turn++) {
        const warmUp = turn === 0 ? podReviews.warmUp : 0;
        const work = { ...podReviews, phase, warmUp, atLeast: { reviews: 0, durationMs: 1000 } };
        for (const [server, list] of turn % 2 === 0 ? rates : [...rates].reverse()) {
          // The least webhook's answers are checked as Keelson's are.
          list.push((await review(stage, server, { ...work, side: server === bare ? "bare" : "keelson" })).perSecond);
        }
      }
      const overBare = (rate: number, turn: number): number => rate / rates.get(bare)![turn]!;
      figures[`${phase}Least`] = median(rates.get(least)!.map(overBare));
      figures[`${phase}Keelson`] = median(rates.get(keelson)!.map(overBare));
    }
    return figures;
  },
};
