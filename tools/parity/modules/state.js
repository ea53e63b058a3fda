// The store and schedules.
import { a, Capability, PeprModule } from "pepr";
import { append, attempt, manifest, note, until } from "./probe.js";

const shop = new Capability({ name: "shop", description: "Stores and schedules" });
const front = new Capability({ name: "shop-front", description: "Has a name that begins with another's" });
const { Store, ScheduleStore, OnSchedule } = shop;

const started = Date.now();
const runs = { twice: [], later: [] };
OnSchedule({ name: "twice", every: 10, unit: "seconds", completions: 2, run: () => void runs.twice.push(Date.now()) });
const startTime = new Date(started + 15_000);
OnSchedule({ name: "later", every: 10, unit: "seconds", startTime, run: () => void runs.later.push(Date.now()) });

let snapshot;
Store.subscribe(data => {
  if (!snapshot) append("order at start", "subscribe");
  snapshot = data;
});
let calls = 0;
Store.subscribe(() => calls++)();
note("getItem before the load", Store.getItem("color"));

Store.onReady(async data => {
  append("order at start", "onReady");
  note("onReady", data);
  note("setItem", Store.setItem("color", "red"));
  note("getItem right after setItem", Store.getItem("color"));
  const values = { "a/b~c": "slash", "https://example.com/x?y": "url", "é ☕": "é ☕", json: '{"n":1}' };
  for (const [key, value] of Object.entries(values)) Store.setItem(key, value);
  Store.setItem("empty", "");
  front.Store.setItem("sign", "open");
  await attempt("setItemAndWait", () => Store.setItemAndWait("last", "1"));
  await until(() => [...Object.keys(values), "color", "empty", "last"].every(key => `v2-${key}` in snapshot));
  note(
    "getItem",
    Object.fromEntries([...Object.keys(values), "color", "absent", "sign"].map(key => [key, Store.getItem(key)])),
  );
  note("getItem of an empty string", Store.getItem("empty"));
  note("snapshot", snapshot);

  note("removeItem", Store.removeItem("color"));
  note("clear", front.Store.clear());
  await attempt("removeItemAndWait", () => Store.removeItemAndWait("last"));
  await until(() => front.Store.getItem("sign") === null);
  note("after removals", [
    Store.getItem("color"),
    Store.getItem("last"),
    front.Store.getItem("sign"),
    Store.getItem("json"),
  ]);
  note("calls after unsubscribing", calls);

  let late = false;
  Store.onReady(() => (late = true));
  await attempt("setItemAndWait: unchanged", () => Store.setItemAndWait("json", values.json));
  for (const value of ["A", "B", "A"]) Store.setItem("order", value);
  await Store.setItemAndWait("last", "2");
  note("A, B, A", Store.getItem("order"));
  note("a late onReady runs", late);

  await until(
    () => runs.twice.length === 2 && runs.later.length > 0 && ScheduleStore.getItem("later")?.includes("lastTimestamp"),
  );
  const intervals = (from, to) => Math.round((to - from) / 10_000);
  note("intervals", { between: intervals(...runs.twice), afterStartTime: intervals(startTime, runs.later[0]) });
  const { name, lastTimestamp, startTime: saved } = JSON.parse(ScheduleStore.getItem("later"));
  note("schedule state", { name, lastTimestamp, startTime: saved });
  await until(() => runs.later.length === 3);
  note("completions", runs.twice.length);
  note("a finished schedule keeps its state", ScheduleStore.getItem("twice") !== null);
  note("finished", true);
});

new PeprModule(manifest("state"), [shop, front]);
await attempt(
  "When after the constructor",
  () =>
    shop
      .When(a.Pod)
      .IsCreated()
      .Mutate(() => {}) && "accepted",
  { fails: /already running/ },
);
