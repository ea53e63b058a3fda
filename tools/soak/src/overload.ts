import type { Scene } from "./faults.js";
import { ballast, namespaces } from "./names.js";
import { until } from "./wait.js";

const reviews = 150;

/** A Secret, since debug lines hold the whole of any other object. */
const large = Buffer.from(
  JSON.stringify({
    request: {
      uid: ballast,
      operation: "CREATE",
      kind: { group: "", version: "v1", kind: "Secret" },
      resource: { group: "", version: "v1", resource: "secrets" },
      name: ballast,
      namespace: namespaces.home,
      userInfo: {},
      object: { metadata: { name: ballast, namespace: namespaces.home }, data: { text: "eHh4".repeat(225_000) } },
    },
  }),
);

/** Sends an admission replica far more large, slow reviews than it can hold. A third of their callers leave early. */
export async function overload({ rig: { record, signal }, replica, random }: Scene): Promise<void> {
  const metric = async (name: string): Promise<number> =>
    Number(new RegExp(`^keelson_admission_${name} (\\S+)$`, "m").exec((await replica.get("/metrics")).text)?.[1] ?? 0);
  const droppedBefore = await metric("dropped_total");
  const statuses: Record<number, number> = {};
  let ended = false;
  const flood = Promise.all(
    Array.from({ length: reviews }, async (_, index) => {
      if (index % 3 === 0) return void (await replica.validate(large, "?timeout=5s", random.between(1000, 3000)));
      const { status } = await replica.validate(large, "?timeout=5s", 120_000);
      statuses[status] = (statuses[status] ?? 0) + 1;
    }),
  ).finally(() => (ended = true));

  await until(async () => ended || (await metric("waiting_reviews")) > reviews / 3, { limitMs: 120_000, signal });
  const wasBusy = !ended;
  const [healthz, small] = await Promise.all([replica.get("/healthz"), replica.validate()]);
  await flood;
  record("overload", {
    ...{ process: replica.process, statuses, healthz: healthz.status, small: small.status, wasBusy },
    dropped: (await metric("dropped_total")) - droppedBefore,
    peakMB: await replica.peakMB(),
  });
}
