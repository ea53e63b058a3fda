// For seeded histories of one budget, "a", in which the steps decide what each run does and when it ends.
import { AsyncResource } from "node:async_hooks";
import { setImmediate as nextTurn } from "node:timers/promises";
import { relist, until, type Rig } from "./rig.js";

/** `current` gives the controller that is at work, which has one watcher. */
export function stageFor(rig: Rig, current: () => ReturnType<Rig["controller"]>) {
  const { link, client } = rig;
  let [isWatchHeld, isOver, writes] = [false, false, 0];
  client.onWrite(() => void writes++);

  function end(how: "resolve" | "reject", value?: unknown) {
    stage.run?.[how](value);
    stage.run = undefined;
  }
  const stage = {
    /** What has happened, for the message of a failure. */
    story: [] as string[],
    /** The run under way. What it `does` counts as its own. */
    run: undefined,
    /** For a handler to return. */
    async untilEnded(about: object) {
      const does = AsyncResource.bind(work => work());
      if (!isOver) return new Promise((resolve, reject) => (stage.run = { ...about, does, resolve, reject }));
    },
    actions: {
      succeed: () => end("resolve"),
      decline: () => end("resolve", false),
      fail: () => end("reject", new Error("refused")),
      endBackoff: () => rig.clock.advance(1000),
      holdWatch: () => (link.delay(Infinity, { match: ({ watch }) => watch }), (isWatchHeld = true)),
      releaseWatch: () => (link.heal(), (isWatchHeld = false)),
      relist: () => relist(current().watchers[0]),
      read: () => current().watchers[0].fresh({ name: "a", namespace: rig.namespace, timeoutMs: 600_000 }),
    },
    /** Any timing must do. This one lets most steps meet the run that the last has caused. */
    async pace() {
      if (!isWatchHeld) await rig.caughtUp(current());
      for (let turns = 0; turns < 3; turns++) await nextTurn();
    },
    /** Ends the faults, lets every run succeed, and waits until nothing is left to do. */
    async finish() {
      isOver = true;
      stage.actions.succeed();
      stage.actions.releaseWatch();
      let activity;
      await until(async () => {
        const before = activity;
        await rig.caughtUp(current());
        await stage.actions.endBackoff();
        activity = stage.story.length + writes;
        return current().stats.depth + current().stats.running === 0 && activity === before;
      });
    },
  };
  return stage;
}
