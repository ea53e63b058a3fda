import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { promisify } from "node:util";
import { describe } from "vitest";
import { test, uniqueName } from "../../../tools/test-support/src/index.js";
import { runCli, slow, writeFiles } from "./support.js";

function types(group: string, fields: string) {
  return `\uFEFF// Kind: Policy
// Group: ${group}
// Domain: example.com
export interface PolicySpec {
${fields}
}
export const details = { plural: "policies", scope: "Namespaced", shortName: "pol" } as const;
`.replaceAll("\n", "\r\n");
}

describe.concurrent("crd and kfc", slow, () => {
  test("go from types to a CRD that the server accepts, and on to classes", async ({ cluster, directory, expect }) => {
    const group = uniqueName("g");
    const cli = (...args: string[]) => runCli(args, { cwd: directory });
    const create = ["crd", "create", "-g", group, "-d", "example.com", "-v", "v1alpha1", "-k", "Policy", "-s", "pol"];
    expect(await cli(...create)).toMatchObject({ code: 0 });
    expect((await cli(...create)).stderr).toContain("api/v1alpha1/policy_types.ts exists");
    const fields = `/** Says: "when" */ On: boolean; mode?: "yes" | "no"; port: string | number; extra?: unknown;
      /** @integer */ sizes?: number[]; labels?: Record<string, string>; owner?: { since: Date } | null;
      /** @default 2
       * @exclusiveMinimum 0 */ copies?: Count;
      /** @pattern ^[a-z]+@x\\.io$
       * @maxItems 3 */ mails?: string[];
      /** @default the name of the policy */ title?: string;
      /** @default 'on' */ state?: string;
      "0B1"?: "0o14" | "0X1F" | "a\\u2028 b\\x85c";
      maybe?: Count | null; many?: Array<Count>; fixed?: readonly Count[]; named?: Record<string, Count>;
      codes?: Record<number, string>; headers?: Record<\`x-\${string}\`, string>; mixed?: { a: string; [n: number]: string };`;
    const count = "/** @integer\n @maximum 9 */ type Count = number;";
    await writeFiles(directory, {
      "api/v1/policy.ts": types(group, fields) + count,
      "api/v1/helpers.ts": "export {};",
    });

    const generated = await cli("crd", "generate");
    expect(generated).toMatchObject({ code: 0, stdout: "Wrote crds/policy.yaml\n" });
    expect(generated.stderr.trimEnd().split("\n")).toEqual([
      "warning: api/v1/policy.ts:11: @default is left out, because it needs JSON of the field's type",
      expect.stringMatching(/^warning: api\/v1\/policy.ts lacks spec.replicas, status of another version/),
      expect.stringMatching(/^warning: api\/v1alpha1\/policy_types.ts lacks spec.on, .* spec.owner, spec.copies/),
    ]);
    const apply = [
      "--kubeconfig",
      cluster.kubeconfig,
      "--cache-dir",
      "cache",
      "create",
      "--dry-run=server",
      "--validate=false",
      "-f",
      "crds",
      "-o",
      "json",
    ];
    const { spec } = JSON.parse((await promisify(execFile)(cluster.kubectl!, apply, { cwd: directory })).stdout);
    expect(spec).toMatchObject({
      group: `${group}.example.com`,
      names: { plural: "policies", shortNames: ["pol"] },
      versions: [
        { name: "v1", storage: true },
        { name: "v1alpha1", storage: false, subresources: { status: {} } },
      ],
    });
    expect(spec.versions[0].schema.openAPIV3Schema.properties.spec).toEqual({
      type: "object",
      required: ["on", "port"],
      properties: {
        on: { type: "boolean", description: 'Says: "when"' },
        mode: { type: "string", enum: ["yes", "no"] },
        port: { "x-kubernetes-int-or-string": true },
        extra: { "x-kubernetes-preserve-unknown-fields": true },
        sizes: { type: "array", items: { type: "integer" } },
        labels: { type: "object", additionalProperties: { type: "string" } },
        copies: { type: "integer", default: 2, minimum: 0, exclusiveMinimum: true, maximum: 9 },
        mails: { type: "array", maxItems: 3, items: { type: "string", pattern: "^[a-z]+@x\\.io$" } },
        title: { type: "string" },
        state: { type: "string", default: "on" },
        "0B1": { type: "string", enum: ["0o14", "0X1F", "a\u2028 b\x85c"] },
        maybe: { type: "integer", maximum: 9, nullable: true },
        many: { type: "array", items: { type: "integer", maximum: 9 } },
        fixed: { type: "array", items: { type: "integer", maximum: 9 } },
        named: { type: "object", additionalProperties: { type: "integer", maximum: 9 } },
        codes: { type: "object", additionalProperties: { type: "string" } },
        headers: { type: "object", additionalProperties: { type: "string" } },
        mixed: {
          ...{ type: "object", "x-kubernetes-preserve-unknown-fields": true },
          ...{ required: ["a"], properties: { a: { type: "string" } } },
        },
        owner: {
          type: "object",
          nullable: true,
          required: ["since"],
          properties: { since: { type: "string", format: "date-time" } },
        },
      },
    });

    expect(await cli("kfc", "crd", "crds/policy.yaml", "generated", "--overrideClassName", "Rule")).toMatchObject({
      code: 0,
    });
    expect(await readFile(`${directory}/generated/policy-v1.ts`, "utf8")).toMatch(
      /class Rule extends GenericKind[^]*RegisterKind\(Rule/,
    );
    expect((await cli("kfc", "crd", "crds/policy.yaml", "generated")).stderr).toContain("pass --yes");
  });

  test("fail on what they cannot use, and write nothing", async ({ directory, expect }) => {
    await writeFiles(directory, {
      "api/v1/policy_types.ts": types("g", "parent?: PolicySpec;"),
      "broken.yaml": "a: [",
    });
    const attempts = [
      ["crd", "generate"],
      ["crd", "create", "-g", "g", "-v", "../v1", "-k", "Site", "-s", "s"],
      ["kfc", "crd", "absent.yaml", "out"],
      ["kfc", "crd", "broken.yaml", "out"],
    ];
    const results = await Promise.all(attempts.map(args => runCli(args, { cwd: directory })));
    expect(results.map(({ code, stderr }) => `${code} ${stderr}`)).toEqual([
      expect.stringMatching(/^1 error: api\/v1\/policy_types.ts:5: a CRD cannot express .*contains itself/),
      expect.stringMatching(/^1 error: --version must be .*received "..\/v1"/),
      expect.stringMatching(/^1 error: There is no file absent.yaml/),
      expect.stringMatching(/^1 error: Failed to read broken.yaml/),
    ]);
    expect(["crds", "out"].filter(name => existsSync(`${directory}/${name}`))).toEqual([]);
  });
});
