import type { Deliberate } from "./compare.js";

const [absent, nothing, throws] = ["<absent>", "<undefined>", "<throws>"];
const denied = 'admission webhook "parity.example.com" denied the request';
const [blank, explained] = ["Action failed with error: {}", "Action failed with error: out of ink"];
const failed = { code: 500, message: "Action failed: out of ink" };

const toldOfDryRun = (request: string, isDryRun: boolean): Deliberate[string] => ({
  [`${request} > arguments > 1 > IsDryRun`]: [nothing, isDryRun],
  [`${request} > arguments > 1 > PermitSideEffects`]: [nothing, !isDryRun],
});

const ours = "pepr.dev/finalizer";
const theirs = "example.com/other";
const marker = "keelson.dev/finalizer.watcher";
const cleaned = (labels: object, finalizers: string[], deletionTimestamp = "<time>"): object => ({
  ...{ labels, finalizers, deletionTimestamp },
  alias: "cleaning",
});
const mutated = { clean: "yes", mutated: "1" };
const [added, terminating] = [
  ["ADDED", false],
  ["MODIFIED", true],
];

/** By scenario, every difference that is meant. Each key is a phrase of docs/from-pepr.md, and a test holds it to that. */
export const deliberate = {
  library: {
    "Remove a key whose value is empty too": { "empty values are removed": [false, true] },
    "Has Keelson's own fields": { "bindings have isMutate": [true, false] },
    "Throws from `OnSchedule` itself": { "OnSchedule: too often": ["accepted", throws] },
    "the timeout counters are there from the start": { "metrics count timeouts from the start": [false, true] },
    "`addGauge` without label names": { "addGauge without labels": [throws, "accepted"] },
    "Succeeds, with an empty string as `data`": {
      "fetch /empty > data": [nothing, ""],
      "fetch /empty > ok": [false, true],
      "fetch /empty > e": ["SyntaxError", nothing],
    },
  },
  client: {
    "An `Error` with the same fields": { "a failure is an Error": [false, true] },
    "Have `kind` and `apiVersion`": { "kind of a listed object": [nothing, "ConfigMap"] },
    "A label's key or value that holds a second condition": {
      "WithLabel: a second condition in the key": [["applied"], throws],
      "WithLabel: a second condition in the value": [["applied"], throws],
    },
    "Is refused with 404. `Delete` throws too": { "Delete: no namespace": ["resolves", 404] },
    "Succeeds on a missing object": { "Finalize: remove from a missing object": [404, "resolves"] },
    "`Delete()` with no name and no selector": { "Delete: no name": [[], ["two"]] },
  },
  "fluent-watch": {
    "`cache_miss` only for a change that the watch missed": { "payloads > cache_miss": [["<time>"], []] },
    "`list` with `items` and `metadata.resourceVersion` alone": {
      "payloads > lists > 0 > kind": ["ConfigMapList", absent],
      "payloads > lists > 0 > apiVersion": ["v1", absent],
    },
    "Emits `abort`, however it ends": {
      "close > errors > abort": [absent, "Error"],
      "resyncFailureMax > errors > abort": [absent, "Error"],
    },
    "Emits `network_error`, and resumes": {
      "a line is no JSON > errors > data_error": ["Error", absent],
      "a line is no JSON > errors > network_error": [absent, "Error"],
    },
    "`lastSeenLimitSeconds` has no effect": { "lastSeenLimitSeconds > reconnects": [true, false] },
    "A negative setting of `Watch`": { "a negative setting": ["accepted", throws] },
  },
  admission: {
    "The denial has the error's message": {
      "validate-throws > result > message": [`${denied}: ${blank}`, `${denied}: ${explained}`],
      "validate-throws > answers > 1 > status > message": [blank, explained],
      "validate-throws > hooks > 3 > status > message": [blank, explained],
    },
    "Answers that code": {
      "two-denials > result > code": [422, 403],
      "two-denials > answers > 1 > status > code": [422, 403],
      "literal > result > code": [422, 418],
      "literal > answers > 1 > status > code": [422, 418],
    },
    "Are in a validation too": {
      ...toldOfDryRun("Pod", false),
      ...toldOfDryRun("Pod dry run", true),
      ...toldOfDryRun("Pod deleted", true),
      ...toldOfDryRun("ephemeral container", false),
    },
    "Denies with code 500 and the message": {
      "mutate-throws > result > message": [`${denied} without explanation`, `${denied}: ${failed.message}`],
      "mutate-throws > result > code": [400, 500],
      "mutate-throws > answers > 0 > result": ["<text>", absent],
      "mutate-throws > answers > 0 > status": [absent, failed],
      "mutate-throws > hooks > 1 > result": ["<text>", nothing],
      "mutate-throws > hooks > 1 > status": [absent, failed],
    },
    "Matches only the core group": { "kind of another group": ["denied the request: matched", "allowed"] },
    "Is encoded, unless it is valid base64": {
      "text over a binary value": ["Internal error occurred: illegal base64 data at input byte 5", "allowed"],
    },
    "Flags such as `i` count": { loud: ["allowed", "denied the request: matched"] },
    "The denial names the binding": {
      "deny-bare": [
        "denied the request without explanation",
        "denied the request: Denied by actions/ServiceAccount/validate#4",
      ],
      silent: [
        `denied the request: ${blank}`,
        "denied the request: Action failed with error: actions/ServiceAccount/validate#6 gave no verdict; " +
          "return request.Approve() or request.Deny(message)",
      ],
    },
    "Allows with an empty message": { "server > message when nothing matches": [true, false] },
    "400, with the cause": { "server > not a review": [500, 400] },
  },
  watcher: {
    "Have `kind` and `apiVersion`": { "existing Secret > kind": [nothing, "Secret"] },
    "Once it has succeeded, the chain gets only `DELETED`": {
      "Reconcile before Finalize: shared": [
        [added, terminating, terminating],
        [added, terminating],
      ],
      "Finalize: shared": [
        [cleaned(mutated, [theirs, ours]), cleaned(mutated, [theirs])],
        [cleaned(mutated, [theirs, ours])],
      ],
    },
    "Also the annotation `keelson.dev/finalizer.<id>`": {
      [`with a finalizer > result > metadata > annotations > ${marker}`]: [absent, "true"],
      [`with a finalizer > answers > 0 > patch > /metadata/annotations > value > ${marker}`]: [absent, "true"],
    },
    "The finalizer stays, and the callback is retried": { "finalizers of throws": ["gone", [ours]] },
    "The callback runs on the live object": {
      "finalizers of unlabelled": [[ours], []],
      "Finalize: unlabelled": [absent, [cleaned({ mutated: "1" }, [ours], nothing)]],
    },
    "Is finalized at start": {
      "finalizers of found-terminating": [[ours], "gone"],
      "Finalize: found-terminating": [absent, [cleaned({ clean: "yes" }, [ours])]],
    },
    "Filtered by their own name, like later ones": {
      "existing Namespace that is ignored": [true, absent],
      "existing Namespaces of a capability": [absent, ["north"]],
    },
    "Gets it from the watcher": { "finalizers of found-live": [[], [ours]] },
  },
  queues: {},
  ignoring: {},
  state: {
    "A process reads its own writes at once": { "getItem right after setItem": [null, "red"] },
    "Reads as an empty string": { "getItem of an empty string": [null, ""] },
    "Each capability sees only its own keys": { "snapshot > front-v2-sign": ["open", absent] },
    "The last write wins": { "A, B, A": ["B", "A"] },
    "`When` or `OnSchedule` after": { "When after the constructor": ["accepted", throws] },
    "Is called promptly": { "a late onReady runs": [false, true] },
    "Stays finished": { "a finished schedule keeps its state": [false, true] },
  },
} satisfies Record<string, Deliberate>;
