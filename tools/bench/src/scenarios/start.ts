import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { apiPath } from "../contenders.js";
import { podOf, reviewOf } from "../pod.js";
import type { Comparison } from "../scenario.js";
import { startShipped } from "../shipped.js";
import type { Side } from "../stage.js";
import { checkAnswer, startPolicy, type Response } from "./reviews.js";

const idleMs = 1000;

export const start: Comparison<Side | "shipped"> = {
  kind: "comparison",
  name: "start",
  sides: ["pepr", "keelson", "shipped", "bare"],
  rows: [
    { label: "Start to ready", figure: "time", unit: "s", target: 2 },
    { label: "Start to ready: CPU", figure: "cpu", unit: "s" },
    { label: "Idle memory", figure: "peak", unit: "MB", target: 1 / 0.6 },
    { label: "Start to ready, as `keelson build` ships it", figure: "time", unit: "s", of: "shipped" },
    { label: "Idle memory, as `keelson build` ships it", figure: "peak", unit: "MB", of: "shipped" },
  ],
  async measure(stage, side) {
    const server = await (side === "shipped" ? startShipped(stage) : startPolicy(stage, side));
    const time = (performance.now() - server.startedAt) / 1000;
    const { cpuMs } = await server.usage();
    await sleep(idleMs);
    const { peakMb } = await server.usage();
    if (side !== "bare") {
      const pod = podOf("shop", "team", 6000);
      const { status, text } = await server.fetch(`/mutate/${apiPath}`, reviewOf("ready", pod));
      assert.equal(status, 200, text);
      checkAnswer("mutate", pod, (JSON.parse(text) as { response: Response }).response);
    }
    return { time, cpu: cpuMs / 1000, peak: peakMb };
  },
};
