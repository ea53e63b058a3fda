// Which registration stays in force when replicas with different ones come and go.
import { registrationAnnotation, registrationDigest } from "@keelson/certificates";
import { describe } from "vitest";
import { foreignWebhook, test, until } from "../../../tools/test-support/src/index.js";
import { rig } from "./support.js";

const rollCall = "keelson.dev/roll-call";

/** A replica that denies ConfigMaps, and the means to play another build's. */
async function steady(context) {
  const r = await rig(context);
  const idle = { ...r.entry, name: "idle.example.com", rules: [] };
  const registration = { mutate: [idle], validate: [r.entry] };
  const replica = await r.replica();
  await replica.register(registration);
  const secret = async () => (await r.api("GET", r.secret)).metadata;
  return {
    ...{ r, replica, secret, lenient: { mutate: [idle], validate: [idle] } },
    mutating: r.configuration.replace("validating", "mutating"),
    digest: registrationDigest(registration),
    entries: async () => (await r.api("GET", r.configuration)).webhooks.map(({ name }) => name),
    question: async () => (await secret()).annotations?.[rollCall],
    mark: (path, annotations) => r.api("PATCH", path, { metadata: { annotations } }),
    /** Ends the wait for an answer. A replica notes the time only after its question, so one skip may come too soon. */
    skipUntil: condition => until(async () => (await condition()) || void r.clock.skip()),
  };
}

describe.concurrent("a registration that another has replaced", () => {
  test("stays away while a replica has the other, and comes back once none has", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const { r, replica, lenient, entries, secret, skipUntil } = await steady({ cluster, namespace, onTestFinished });
    const canary = await r.replica({}, { routed: false });
    let last = (await secret()).resourceVersion;
    await canary.register(lenient);
    for (let round = 0; round < 3; round++) {
      if (round > 0) r.clock.skip();
      last = await until(async () => {
        const { resourceVersion, annotations } = await secret();
        return resourceVersion !== last && !annotations?.[rollCall] && resourceVersion;
      });
    }
    expect(await entries()).toEqual(["idle.example.com"]);
    expect(replica.warnings).toEqual([]);

    await canary.stop();
    await skipUntil(async () => (await entries()).includes(r.entry.name));
    await r.enforced();
    expect(replica.warnings).toEqual([expect.stringContaining("Registering again")]);
  });

  test("comes back where only one of the two configurations has the other", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const { r, mutating, digest, mark, skipUntil } = await steady({ cluster, namespace, onTestFinished });
    await mark(mutating, { [registrationAnnotation]: "gone", [rollCall]: "gone" });
    const marks = async () => (await r.api("GET", mutating)).metadata.annotations;
    await skipUntil(async () => (await marks())[registrationAnnotation] !== "gone");
    expect(await marks()).toMatchObject({ [registrationAnnotation]: digest, [rollCall]: digest });
  });

  test("comes back where a webhook stamps every write to the Secret", async ({
    cluster,
    namespace,
    onTestFinished,
  }) => {
    const context = { cluster, namespace, onTestFinished };
    const { r, mutating, digest, mark, skipUntil } = await steady(context);
    await foreignWebhook(context, "secrets", ({ uid }) => [{ op: "add", path: "/metadata/labels", value: { uid } }]);
    await mark(mutating, { [registrationAnnotation]: "gone", [rollCall]: "gone" });
    await skipUntil(async () => (await r.api("GET", mutating)).metadata.annotations[rollCall] === digest);
  });

  test("is restored again, although coming back only took a deletion", async ({
    cluster,
    namespace,
    onTestFinished,
  }) => {
    const r = await rig({ cluster, namespace, onTestFinished });
    const replica = await r.replica();
    await replica.register(r.registration, { restore: true });
    const mutating = r.configuration.replace("validating", "mutating");
    const exists = (path: string) => r.api("GET", path).then(Boolean, () => false);
    const canary = await r.replica({}, { routed: false });
    const [idle, refused] = [
      { ...r.entry, rules: [] },
      { ...r.entry, name: "unqualified" },
    ];
    canary.register({ mutate: [idle], validate: [refused] }).catch(() => {});
    await until(async () => (await exists(mutating)) && (await r.api("GET", mutating)).webhooks);
    await canary.stop();
    await until(async () => !(await exists(mutating)) || void r.clock.skip());

    await r.api("DELETE", r.configuration);
    await until(() => replica.warnings.some(warning => warning.includes("Restoring")));
    await r.enforced();
  });

  test("does not ask for replicas of Keelson 0.1, which would not answer", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const { r, mutating, mark, question } = await steady({ cluster, namespace, onTestFinished });
    await mark(mutating, { [registrationAnnotation]: "earlier" });
    await mark(r.configuration, { [registrationAnnotation]: "gone", [rollCall]: "gone" });
    expect(await until(question)).toBe("gone");
  });

  test("answers a question from before its replica started", async ({ cluster, namespace, onTestFinished, expect }) => {
    const { r, replica, lenient, mark, question } = await steady({ cluster, namespace, onTestFinished });
    await replica.stop();
    await mark(r.secret, { [rollCall]: registrationDigest(lenient) });
    await (await r.replica()).register(lenient);
    await expect.poll(question).toBeUndefined();
  });
});

test("a replica whose entries are refused does not count the earlier ones as registered", async ({
  cluster,
  namespace,
  onTestFinished,
  expect,
}) => {
  const { r, replica } = await steady({ cluster, namespace, onTestFinished });
  const next = await r.replica();
  // It rejects when the replica stops.
  next.register({ validate: [{ ...r.entry, name: "unqualified" }] }).catch(() => {});
  await expect.poll(() => [replica.registered, next.registered]).toEqual([true, false]);
});

test("nor does one that could write only one of its two configurations", async ({
  cluster,
  namespace,
  onTestFinished,
  expect,
}) => {
  const { r, replica, lenient } = await steady({ cluster, namespace, onTestFinished });
  const next = await r.replica();
  next.register({ mutate: lenient.mutate, validate: [{ ...r.entry, name: "unqualified" }] }).catch(() => {});
  // By the time that it says so, its watch has brought its own write.
  await until(() => next.warnings.some(warning => warning.includes("Not enforcing yet")));
  expect([replica.registered, next.registered]).toEqual([true, false]);
});
