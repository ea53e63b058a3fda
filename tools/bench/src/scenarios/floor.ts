import { median, type Budget } from "../scenario.js";
import { podReviews, review, startPolicy, type Work } from "./reviews.js";

export const floor: Budget = {
  kind: "budget",
  name: "floor",
  title: "The least webhook that gives the same answers",
  rows: [
    { label: "Its rate over the bare server's, with 5 mutations", figure: "mutate", unit: "" },
    { label: "The same, with 10 validations", figure: "validate", unit: "" },
  ],
  async measure(stage) {
    const bare = await startPolicy(stage, "bare");
    const least = await stage.start("bare", "least-webhook");
    await least.answers("/");
    const shareOf = async (phase: Work["phase"]): Promise<number> => {
      const shares: number[] = [];
      while (shares.length < 5) {
        const warmUp = shares.length === 0 ? podReviews.warmUp : 0;
        const work = { ...podReviews, phase, warmUp, atLeast: { reviews: 5000, durationMs: 0 } };
        const limit = await review(stage, bare, { ...work, side: "bare" });
        // Its answers are checked as Keelson's are.
        shares.push((await review(stage, least, { ...work, side: "keelson" })).perSecond / limit.perSecond);
      }
      return median(shares);
    };
    return { mutate: await shareOf("mutate"), validate: await shareOf("validate") };
  },
};
