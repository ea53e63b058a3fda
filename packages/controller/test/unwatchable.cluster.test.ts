import { describe } from "vitest";
import { memoryCheckpoints, test, until, type Rig } from "./rig.js";

const kind = { group: "", version: "v1", kind: "ComponentStatus" };

/** Like the metrics API's kinds, it cannot be watched, and its objects have neither uid nor version. */
function serve({ link }: Rig, names: string[]) {
  const body = JSON.stringify({ metadata: {}, items: names.map(name => ({ metadata: { name } })) });
  link.heal();
  link.respondWith(200, { match: ({ path, watch }) => path.endsWith("/componentstatuses") && !watch, body });
}

describe.concurrent("objects without a uid", () => {
  test("each have a requeue of their own", async ({ rig, expect }) => {
    serve(rig, ["a", "b", "c"]);
    const controller = rig.controller();
    const calls: string[] = [];
    controller.reconcile({
      ...{ id: "x", name: "x", kind },
      handler: ({ metadata }) => (calls.push(metadata.name), { requeueAfterMs: 1000 }),
    });
    await rig.start(controller);
    await until(() => rig.handled.length === 3);
    await rig.clock.advance(1000);
    await until(() => rig.handled.length > 3 && controller.stats.depth + controller.stats.running === 0);
    expect(calls.slice(3).sort()).toEqual(["a", "b", "c"]);
  });

  test("each have progress of their own, so a deletion is found at start", async ({ rig, expect }) => {
    const checkpoints = memoryCheckpoints();
    async function live(names: string[]) {
      serve(rig, names);
      const controller = rig.controller({ checkpoints: () => checkpoints });
      const calls: string[] = [];
      controller.reconcile({
        ...{ id: "x", name: "x", kind, resume: true },
        handler: ({ metadata }, phase) => void calls.push(`${phase} ${metadata.name}`),
      });
      await rig.start(controller);
      await until(() => calls.includes("ADDED c"));
      await controller.stop();
      return calls;
    }
    await live(["a", "b", "c"]);
    expect(await live(["a", "c"])).toContain("DELETED b");
  });
});
