import { readFileSync } from "node:fs";
import * as keelson from "keelson";
import * as policies from "keelson/policies";
import { expect, test } from "vitest";
import { root } from "./pages.js";

const read = (page: string): string => readFileSync(`${root}docs/${page}`, "utf8");
const page = read("api.md");

/** The names with which the text's code spans begin. A name that only an example uses has not been explained. */
const namedIn = (text: string): string[] =>
  [...text.replace(/^```.*?^```$/gms, "").matchAll(/`([^`]+)`/g)].flatMap(
    ([, span]) => /^(?:new )?(\w+)/.exec(span)?.[1] ?? [],
  );

/** The methods of every step that can follow `When`. Only the types restrict their order, so one chain shows them all. */
function chainMethods(): string[] {
  const events = new keelson.Capability({ name: "docs" }).When(keelson.a.Pod);
  const steps = events.IsCreated();
  return [events, steps, steps.Reconcile(() => {})].flatMap(Object.keys);
}

test("the tables of the When chain list exactly its methods", () => {
  const section = page.split(/^## /m).find(text => text.startsWith("The `When` chain")) ?? "";
  const firstCells = section.match(/^\|[^|]*/gm) ?? [];
  // Options have tables there too, and begin in lower case.
  const listed = namedIn(firstCells.join("\n")).filter(name => /^[A-Z]/.test(name));
  expect(new Set(listed)).toEqual(new Set(chainMethods()));
});

test("the page calls nothing that looks like a chain method and does not exist", () => {
  const { a, Capability, MutateRequest, ValidateRequest } = keelson;
  const request = { operation: "CREATE", object: new a.Pod() } as keelson.AdmissionRequest;
  const others = [keelson, new Capability({ name: "docs" }), new MutateRequest(request), new ValidateRequest(request)];
  const known = [...chainMethods(), ...others.flatMap(Object.keys)];
  const called = page.match(/\b[A-Z]\w*(?=\()/g) ?? [];
  expect(called).toContain("Validate");
  expect(called.filter(name => !known.includes(name))).toEqual([]);
});

test("the page names every runtime export of keelson", () => {
  const named = namedIn(page);
  expect(Object.keys(keelson).filter(name => !named.includes(name))).toEqual([]);
});

test("the guide that it links for keelson/policies names every export of that", () => {
  const [, guide] = /\[`keelson\/policies`\]\(([^)#]+)/.exec(page) ?? [];
  const words = read(guide).split(/\W+/);
  expect(Object.keys(policies).filter(name => !words.includes(name))).toEqual([]);
});
