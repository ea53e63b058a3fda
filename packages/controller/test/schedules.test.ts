import { currentWriteScope, silentLogger, withWriteScope } from "@keelson/client";
import { checkSchedule, type Schedule, type ScheduleRun, Scheduler } from "@keelson/controller";
import fc from "fast-check";
import { describe, expect, test, vi } from "vitest";
import { ManualClock } from "../../../tools/test-support/src/manual-clock.js";

const [SECOND, MINUTE, HOUR, DAY] = [1e3, 6e4, 36e5, 864e5];
const START = Date.parse("2030-01-01T00:00:00Z");

/** Replicas that share saved state. Unless it is `watching`, each sees others' writes only at fresh() and at its own. */
function world(startedAt: number | string = START) {
  const origin = new Date(startedAt).getTime();
  const clock = new ManualClock(origin);
  const saved = new Map<string, string>();
  const runs: number[] = [];
  const faults: { beforeWrite?: () => unknown; afterWrite?: () => unknown } = {};
  const logger = { ...silentLogger, warn: vi.fn(), error: vi.fn() };

  function replica(
    schedule: Partial<Schedule> = { every: 1, unit: "minute" },
    { watching = false, aheadMs = (): number => 0 } = {},
  ) {
    let seen = new Map<string, string>();
    const state = {
      getItem: (key: string) => (watching ? saved : seen).get(key) ?? null,
      fresh: async () => void (seen = new Map(saved)),
      async update(key: string, change: (current: string | null) => string | null) {
        await faults.beforeWrite?.();
        const next = change(saved.get(key) ?? null);
        if (next === null) saved.delete(key);
        else saved.set(key, next);
        seen = new Map(saved);
        await faults.afterWrite?.();
      },
    };
    const scheduler = new Scheduler({ clock: { ...clock, now: () => clock.now() + aheadMs() }, logger });
    const run: Schedule["run"] = context => {
      runs.push((clock.now() - origin) / SECOND);
      return schedule.run?.(context);
    };
    scheduler.add({ name: "job", ...schedule, run }, state);
    scheduler.activate();
    return scheduler;
  }

  /** One process's life: it starts, runs for a while and stops. */
  async function live(ms: number, schedule?: Partial<Schedule>) {
    const scheduler = replica(schedule);
    await clock.advance(ms);
    await scheduler.stop();
  }
  const takes = (ms: number) => () => new Promise<void>(resolve => clock.setTimeout(resolve, ms));
  const dates = () => runs.map(seconds => new Date(origin + seconds * SECOND).toISOString().slice(5, 16));
  return { clock, saved, runs, faults, logger, replica, live, takes, dates };
}

describe("intervals", () => {
  test.each([
    ["second", 10, 10],
    ["seconds", 15, 15],
    ["minute", 1, 60],
    ["minutes", 0.5, 30],
    ["hour", 1, 3_600],
    ["hours", 2, 7_200],
  ] as const)("in %s, the first run comes one interval after the start", async (unit, every, seconds) => {
    const { live, runs } = world();
    await live(2 * seconds * SECOND, { every, unit });
    expect(runs).toEqual([seconds, 2 * seconds]);
  });

  test("slow claims and slow jobs cause no drift", async () => {
    const { replica, clock, runs, faults, takes } = world();
    faults.afterWrite = takes(2 * SECOND);
    replica({ every: 1, unit: "minute", run: takes(7 * SECOND) });
    await clock.advance(190 * SECOND);
    expect(runs).toEqual([62, 122, 182]);
  });

  test("a future start time comes first, and a past one is ignored", async () => {
    const [future, past] = [world(), world()];
    await future.live(230 * SECOND, { every: 1, unit: "minute", startTime: new Date(START + 100 * SECOND) });
    await past.live(130 * SECOND, { every: 1, unit: "minute", startTime: new Date(START - 100 * SECOND) });
    expect([future.runs, past.runs]).toEqual([
      [160, 220],
      [60, 120],
    ]);
  });

  test("intervals and start times beyond 25 days work", async () => {
    const { live, runs } = world();
    await live(53 * DAY, { every: 26 * 24, unit: "hours", startTime: new Date(START + 26 * DAY) });
    expect(runs).toEqual([(52 * DAY) / SECOND]);
  });

  test("a step of the wall clock is noticed in a long wait", async () => {
    const { clock, saved } = world();
    let stepMs = 0;
    const scheduler = new Scheduler({ clock: { ...clock, now: () => clock.now() + stepMs } });
    const run = vi.fn();
    const getItem = (key: string) => saved.get(key) ?? null;
    const update = async (key: string, change: (text: string | null) => string | null) =>
      saved.set(key, change(getItem(key))!);
    scheduler.add({ name: "job", every: 1, unit: "hour", run }, { getItem, update, fresh: async () => {} });
    scheduler.activate();
    await clock.advance(0);
    stepMs = 50 * MINUTE;
    await clock.advance(10 * MINUTE);
    expect(run).toHaveBeenCalledOnce();
  });

  test("runs never overlap, and the times that a long run covers are skipped", async () => {
    const { replica, clock, runs, takes } = world();
    replica({ every: 1, unit: "minute", run: takes(160 * SECOND) });
    await clock.advance(430 * SECOND);
    expect(runs).toEqual([60, 240, 420]);
  });

  test("a job that throws is logged, counted, and run again next time", async () => {
    const { replica, clock, logger } = world();
    const error = new Error("boom");
    const reports: ScheduleRun[] = [];
    const run = vi.fn().mockRejectedValueOnce(error);
    replica({ every: 1, unit: "minute", run }).on("ran", report => reports.push(report));
    await clock.advance(2 * MINUTE);
    expect(reports).toEqual(["failed", "succeeded"].map(outcome => ({ name: "job", outcome, durationMs: 0 })));
    expect(logger.error).toHaveBeenCalledExactlyOnceWith({ err: error, schedule: "job" }, expect.any(String));
  });
});

describe("restarts", () => {
  test("keep the cadence, also before the first run", async () => {
    const { live, runs } = world();
    for (let life = 0; life < 5; life++) await live(25 * SECOND);
    expect(runs).toEqual([60, 120]);
  });

  test("keep the remaining completions, and a finished schedule stays finished", async () => {
    const { live, runs, saved } = world();
    for (let life = 0; life < 3; life++) await live(130 * SECOND, { every: 1, unit: "minute", completions: 3 });
    expect(runs).toEqual([60, 120, 180]);
    expect(JSON.parse(saved.get("job")!)).toMatchObject({
      name: "job",
      completions: 0,
      lastTimestamp: "2030-01-01T00:03:00.000Z",
    });
  });

  test.each([
    ["a takeover's delay does not cost the run", 3_620, [3_620, 7_200]],
    ["a run missed by over a minute is not replayed", 3_661, [7_200]],
  ])("%s", async (_, backAt, expected) => {
    const { live, clock, runs } = world();
    await live(0, { every: 1, unit: "hour" });
    await clock.advance(backAt * SECOND);
    await live((7_200 - backAt) * SECOND, { every: 1, unit: "hour" });
    expect(runs).toEqual(expected);
  });

  test("a start time that is relative to the process's start does not put the job off again", async () => {
    const { live, clock, runs } = world();
    for (let life = 0; life < 4; life++) {
      await live(40 * SECOND, { every: 1, unit: "minute", startTime: new Date(clock.now() + 10 * SECOND) });
    }
    expect(runs).toEqual([70, 130]);
  });

  test("whatever the ups and downs, no time is run twice or off the cadence, nor the limit passed", async () => {
    const spans = fc.array(fc.tuple(fc.nat(100), fc.nat(100), fc.boolean()), { maxLength: 8 });
    const property = fc.asyncProperty(spans, async lives => {
      const { replica, clock, runs } = world();
      const schedule = { every: 20, unit: "seconds", completions: 12 } as const;
      for (const [up, down, pair] of [...lives, [400, 0, false] as const]) {
        const replicas = pair ? [replica(schedule), replica(schedule)] : [replica(schedule)];
        await clock.advance(up * SECOND);
        await Promise.all(replicas.map(each => each.pause()));
        await clock.advance(down * SECOND);
      }
      expect(new Set(runs.map(at => Math.floor(at / 20))).size).toBe(12);
      expect(runs.filter(at => at % 20 < 10)).toEqual(runs);
      expect(runs).toHaveLength(12);
    });
    await fc.assert(property, { seed: 4, numRuns: 60 });
  });
});

describe.each([{ every: 1, unit: "minute" }, { cron: "* * * * *" }] as const)("a wrong clock, for %o,", schedule => {
  test.each([
    ["is waited for if it was a little ahead", 2 * MINUTE, [60, 240]],
    ["does not hold up the runs once it is put right", 365 * DAY, [60, 120, 180, 240]],
  ])("%s", async (_, wrongByMs, expected) => {
    const { replica, clock, runs } = world();
    replica(schedule, { aheadMs: () => (clock.monotonic() < 70 * SECOND ? wrongByMs : 0) });
    await clock.advance(270 * SECOND);
    // An interval counts from when the step is noticed.
    expect(runs.map(at => at - (at % 60))).toEqual(expected);
  });

  test.each(["since", "lastTimestamp"])("does not hold up a successor by its saved %s", async field => {
    const { live, runs, saved } = world();
    saved.set("job", JSON.stringify({ name: "job", [field]: new Date(START + 365 * DAY) }));
    await live(2 * MINUTE, schedule);
    expect(runs).toEqual([60, 120]);
  });
});

describe("a changed declaration", () => {
  test("counts a new interval from the last run", async () => {
    const { live, runs } = world();
    await live(70 * SECOND);
    await live(300 * SECOND, { every: 2, unit: "minutes" });
    expect(runs).toEqual([60, 180, 300]);
  });

  test("takes completions as the total, runs so far included", async () => {
    const { live, runs } = world();
    const totals = [];
    for (const completions of [2, 1, 3, undefined]) {
      await live(4 * MINUTE + 40 * SECOND, { every: 1, unit: "minute", completions });
      totals.push(runs.length);
    }
    expect(totals).toEqual([2, 2, 3, 8]);
  });

  test("can correct or remove a start time that has not come", async () => {
    for (const [startTime, first] of [
      [new Date(START + 100 * SECOND), 160],
      [undefined, 70],
    ] as const) {
      const { live, runs } = world();
      await live(10 * SECOND, { every: 1, unit: "minute", startTime: new Date(START + 3_650 * DAY) });
      await live(3 * MINUTE, { every: 1, unit: "minute", startTime });
      expect(runs[0]).toBe(first);
    }
  });
});

describe("saved state", () => {
  test("from Pepr gives the cadence and the remaining runs, and is left alone until the first of them", async () => {
    const { live, runs, saved } = world();
    const startTime = new Date(START - DAY);
    const text = JSON.stringify({ name: "job", completions: 2, startTime, lastTimestamp: new Date(START - 45_000) });
    saved.set("job", text);
    const schedule = { every: 1, unit: "minute", completions: 10, startTime: new Date(START + HOUR) } as const;
    await live(10 * SECOND, schedule);
    expect(saved.get("job")).toBe(text);
    await live(30 * SECOND, schedule);
    await live(10 * MINUTE, schedule);
    expect(runs).toEqual([15, 75]);
  });

  test.each(["{", "[]", '{"lastTimestamp":"soon"}', '{"completions":"2"}'])("%s is reported", async text => {
    const { live, runs, saved, logger } = world();
    saved.set("job", text);
    await live(MINUTE);
    expect(runs).toEqual([60]);
    expect(logger.warn).toHaveBeenCalledExactlyOnceWith({ schedule: "job" }, expect.stringContaining("unreadable"));
  });
});

describe("claims", () => {
  test("two active replicas run each time once", async () => {
    const { replica, clock, runs } = world();
    replica();
    replica();
    await clock.advance(3 * MINUTE);
    expect(runs).toEqual([60, 120, 180]);
  });

  test("a replica that is activated again goes by what the other has done", async () => {
    const { replica, live, clock, runs } = world();
    const schedule = { every: 1, unit: "minute", completions: 3 } as const;
    const first = replica(schedule);
    await clock.advance(70 * SECOND);
    await first.pause();
    await live(55 * SECOND, schedule);
    first.activate();
    await clock.advance(5 * MINUTE);
    expect(runs).toEqual([60, 120, 180]);
  });

  test("nothing runs until its claim is saved", async () => {
    const { replica, clock, runs, faults } = world();
    replica({ every: 1, unit: "hour" });
    await clock.advance(0);
    faults.beforeWrite = () => Promise.reject(new Error("away"));
    await clock.advance(HOUR + 20 * SECOND);
    expect(runs).toEqual([]);
    faults.beforeWrite = undefined;
    await clock.advance(5 * SECOND);
    expect(runs).toHaveLength(1);
  });

  test("a claim that was saved but reported as failed still runs, once", async () => {
    const { replica, clock, runs, faults } = world();
    replica({ every: 1, unit: "minute", completions: 1 });
    await clock.advance(0);
    faults.afterWrite = vi.fn().mockRejectedValueOnce(new Error("outcome unknown"));
    await clock.advance(5 * MINUTE);
    expect(runs.map(Math.floor)).toEqual([60]);
  });

  test("a run that was claimed as the scheduler paused is handed back", async () => {
    const { replica, clock, runs, faults, takes } = world();
    const scheduler = replica({ every: 1, unit: "minute", completions: 1 });
    await clock.advance(0);
    faults.afterWrite = takes(2 * SECOND);
    await clock.advance(61 * SECOND);
    await scheduler.pause();
    scheduler.activate();
    await clock.advance(5 * MINUTE);
    expect(runs).toEqual([66]);
  });

  test("a run whose claim is held up for too long is skipped, and uses no completion", async () => {
    const { replica, clock, dates, faults, takes } = world();
    replica({ cron: "0 6 * * *", completions: 1 });
    await clock.advance(0);
    // A store repeats a write as it was made, for as long as the server is away.
    faults.afterWrite = vi.fn().mockImplementationOnce(takes(3 * HOUR));
    await clock.advance(2 * DAY);
    expect(dates()).toEqual(["01-02T06:00"]);
  });

  test("the last run still happens if it is handed back after a successor found none left", async () => {
    const { replica, clock, runs, faults, takes } = world();
    const schedule = { every: 1, unit: "hour", completions: 1 } as const;
    const deposed = replica(schedule);
    await clock.advance(0);
    faults.afterWrite = vi.fn().mockImplementationOnce(takes(5 * MINUTE));
    await clock.advance(HOUR + 10 * SECOND);
    await deposed.pause();
    replica(schedule, { watching: true });
    await clock.advance(3 * HOUR);
    expect(runs).toEqual([7_200]);
  });

  test("a run that is handed back in time is made by a successor that already waits for the next", async () => {
    const { replica, clock, runs, faults, takes } = world();
    const schedule = { every: 1, unit: "hour" } as const;
    const deposed = replica(schedule);
    await clock.advance(0);
    faults.afterWrite = vi.fn().mockImplementationOnce(takes(20 * SECOND));
    await clock.advance(HOUR + 10 * SECOND);
    await deposed.pause();
    replica(schedule, { watching: true });
    await clock.advance(HOUR);
    expect(runs).toEqual([3_640, 7_200]);
  });
});

describe("pausing and stopping", () => {
  test("pause aborts the job and waits for it, and even a deaf job is not overlapped", async () => {
    const { replica, clock, runs, takes } = world();
    const run = vi.fn<Schedule["run"]>().mockImplementationOnce(takes(100 * SECOND));
    const scheduler = replica({ every: 1, unit: "minute", run });
    await clock.advance(MINUTE);
    const pausedAt = scheduler.pause().then(clock.monotonic);
    expect(run.mock.calls[0]![0].signal.aborted).toBe(true);
    scheduler.activate();
    await clock.advance(2 * MINUTE);
    expect(await pausedAt).toBe(160 * SECOND);
    expect(runs).toEqual([60, 180]);
  });

  test("stop lets a job finish until its signal aborts, and leaves no timer", async () => {
    const { replica, clock, runs } = world();
    const run = vi.fn<Schedule["run"]>(() => new Promise(() => {}));
    const scheduler = replica({ every: 1, unit: "minute", run });
    await clock.advance(MINUTE);
    const patience = new AbortController();
    const stopped = scheduler.stop({ signal: patience.signal });
    await clock.advance(MINUTE);
    const { signal } = run.mock.calls[0]![0];
    expect(signal.aborted).toBe(false);
    patience.abort();
    await stopped;
    scheduler.activate();
    await clock.advance(MINUTE);
    expect([signal.aborted, runs, clock.pending]).toEqual([true, [60], []]);
  });
});

describe("cron", () => {
  const timeZone = "America/New_York";

  test.each([
    ["is in UTC by default", "2030-01-01", { cron: "15 3 * * *" }, 48, ["01-01T03:15", "01-02T03:15"]],
    ["takes nicknames", "2030-01-01", { cron: "@daily", timeZone }, 24, ["01-01T05:00"]],
    [
      "runs a time that spring skips at the change",
      "2030-03-09",
      { cron: "30 2 * * *", timeZone },
      60,
      ["03-09T07:30", "03-10T07:00", "03-11T06:30"],
    ],
    [
      "runs a time that autumn repeats once",
      "2030-11-02",
      { cron: "30 1 * * *", timeZone },
      60,
      ["11-02T05:30", "11-03T05:30", "11-04T06:30"],
    ],
    [
      "runs hourly through the repeated hour",
      "2030-11-03T04:30Z",
      { cron: "0 * * * *", timeZone },
      3,
      ["11-03T05:00", "11-03T06:00", "11-03T07:00"],
    ],
    [
      "begins at the start time, and honours completions",
      "2030-01-01",
      { cron: "0 * * * *", startTime: new Date("2030-01-01T05:00Z"), completions: 2 },
      9,
      ["01-01T05:00", "01-01T06:00"],
    ],
  ])("%s", async (_, from, schedule, hours, expected) => {
    const { live, dates } = world(from);
    await live(hours * HOUR, schedule);
    expect(dates()).toEqual(expected);
  });

  test("a restart just after a run does not repeat it", async () => {
    const { live, runs } = world();
    await live(HOUR + SECOND, { cron: "@hourly" });
    await live(HOUR, { cron: "@hourly" });
    expect(runs).toEqual([3_600, 7_200]);
  });
});

describe("refusals", () => {
  const interval = { every: 10, unit: "seconds" };

  test.each([
    [{ ...interval, name: "" }, "name must be a non-empty string; received ''"],
    [{ ...interval, run: 1 }, "Schedule 'job': run must be a function; received 1"],
    [{}, "every must be a number, unless cron is set; received undefined"],
    [{ every: "10", unit: "seconds" }, "every must be a number, unless cron is set; received '10'"],
    [{ every: 9, unit: "seconds" }, "every must be at least 10 seconds; received 9 seconds"],
    [{ every: 1, unit: "days" }, "unit must be one of second, seconds, minute, minutes, hour, hours; received 'days'"],
    [{ ...interval, startTime: new Date(NaN) }, "startTime must be a valid Date; received Invalid Date"],
    [{ ...interval, completions: 1.5 }, "completions must be a whole number, 0 or more; received 1.5"],
    [{ ...interval, timeZone: "UTC" }, "timeZone must be left out unless cron is set"],
    [{ ...interval, cron: "@daily" }, "every must be left out when cron is set"],
    [{ cron: "@daily", timeZone: "Mars/Base" }, "timeZone must be an IANA time zone"],
    [{ cron: "@daily", timezone: "UTC" }, "timezone must be spelt timeZone"],
    [{ cron: "61 * * * *" }, /cron must be five fields.*received '61 \* \* \* \*'.*minute/],
    [{ cron: "* * * * * *" }, "cron must be five fields"],
    [{ cron: "" }, "cron must be five fields"],
    [{ cron: "2040-01-01T00:00:00" }, "cron must be five fields"],
    [{ cron: "0 0 30 2 *" }, "cron must be a pattern that some date matches"],
  ])("%o", (fields, message) => {
    expect(() => checkSchedule({ name: "job", run() {}, ...fields } as Schedule)).toThrow(message);
  });

  test("add refuses a bad schedule, and a name that the same state already has", () => {
    const state = { getItem: () => null, fresh: async () => {}, update: async () => {} };
    const schedule = { name: "job", cron: "@daily", run() {} };
    const scheduler = new Scheduler();
    expect(() => scheduler.add({ ...schedule, cron: "daily" }, state)).toThrow("cron must be");
    scheduler.add(schedule, state);
    scheduler.add(schedule, { ...state });
    expect(() => scheduler.add(schedule, state)).toThrow("Two schedules are named 'job'");
  });
});

describe("timeoutMs", () => {
  test("fails a run at once and aborts it, and the next still waits for it to return", async () => {
    const { replica, clock, runs, logger, takes } = world();
    const signals: AbortSignal[] = [];
    const run: Schedule["run"] = ({ signal }) => takes(signals.push(signal) === 1 ? 110 * SECOND : SECOND)();
    const scheduler = replica({ every: 1, unit: "minute", timeoutMs: 5 * SECOND, run });
    const ran: ScheduleRun[] = [];
    scheduler.on("ran", each => ran.push(each));
    await clock.advance(150 * SECOND);
    expect(ran).toEqual([{ name: "job", outcome: "failed", durationMs: 5 * SECOND }]);
    expect(signals[0]!.reason.name).toBe("TimeoutError");
    expect(scheduler.running).toEqual([{ name: "job", durationMs: 90 * SECOND }]);

    await clock.advance(50 * SECOND);
    expect(runs).toEqual([60, 180]);
    expect(ran.map(({ outcome }) => outcome)).toEqual(["failed", "succeeded"]);
    expect([signals[1]!.aborted, scheduler.running]).toEqual([false, []]);
    expect(logger.error).toHaveBeenCalledExactlyOnceWith(expect.anything(), expect.stringContaining("timed out"));
  });

  test.each([0, 1.5, "5000", 2 ** 31])("refuses %j", timeoutMs => {
    const schedule = { name: "job", every: 1, unit: "minute", run() {}, timeoutMs } as Schedule;
    expect(() => checkSchedule(schedule)).toThrow("timeoutMs must be a whole number from 1 to 2147483647");
  });
});

test("a schedule that a dry run starts is no part of it", async () => {
  const { clock, replica } = world();
  const scopes = [];
  const run = () => void scopes.push(currentWriteScope());
  withWriteScope({ dryRun: true }, () => replica({ every: 1, unit: "minute", run }));
  await clock.advance(MINUTE);
  expect(scopes.map(scope => Boolean(scope.dryRun))).toEqual([false]);
});

test("a schedule is read when it is added, and its job keeps its `this`", async () => {
  const { clock, saved } = world();
  const state = {
    getItem: key => saved.get(key) ?? null,
    fresh: async () => {},
    update: async (key, change) => saved.set(key, change(saved.get(key) ?? null)),
  };
  const scheduler = new Scheduler({ clock });
  const runs: string[] = [];
  const schedule = { every: 1, unit: "minute", completions: 1, startTime: new Date(START), total: 0 };
  for (const name of ["early", "late"]) {
    schedule.startTime.setTime(schedule.startTime.getTime() + MINUTE);
    function run() {
      runs.push(`${name} ${(clock.now() - START) / MINUTE}`);
      this.total++;
    }
    scheduler.add(Object.assign(schedule, { name, run }) as Schedule, state);
  }
  scheduler.activate();
  await clock.advance(5 * MINUTE);
  await scheduler.stop();
  expect([runs, schedule.total]).toEqual([["early 2", "late 3"], 2]);
});
