import { json } from "node:stream/consumers";
import { until } from "../../bench/src/api.js";
import { apiPath } from "../../bench/src/contenders.js";
import type { Program } from "../../bench/src/program.js";
import type { Stage } from "./stage.js";

interface Review {
  response: { allowed: boolean; patch?: string; result?: string; status?: { code: number } };
}

/**
 * Sends the API server's reviews of `resources` to the module, through a relay that adds each answer to the list that
 * this gives. Patches are decoded and keyed by path, since their operations may come in any order.
 */
export async function registerWebhooks(stage: Stage, module: Program, resources: string[]): Promise<unknown[]> {
  const answers: unknown[] = [];
  const port = await stage.serve((request, response) => {
    const [, phase] = /^\/(\w+)/.exec(request.url ?? "") ?? [];
    const relay = async (): Promise<void> => {
      const { status, text } = await module.fetch(`/${phase}/${apiPath}`, (await json(request)) as object);
      answers.push({ phase, ...(status === 200 ? readable(JSON.parse(text) as Review) : { status }) });
      response.writeHead(status, { "content-type": "application/json" }).end(status === 200 ? text : "");
    };
    relay().catch(() => response.destroy());
  });

  const caBundle = Buffer.from(stage.cluster.tls.ca).toString("base64");
  const operations = ["CREATE", "UPDATE", "DELETE"];
  for (const [phase, plural] of Object.entries({ mutate: "mutating", validate: "validating" })) {
    const path = `/apis/admissionregistration.k8s.io/v1/${plural}webhookconfigurations`;
    const webhook = {
      ...{ name: "parity.example.com", sideEffects: "None", admissionReviewVersions: ["v1"], timeoutSeconds: 30 },
      clientConfig: { url: `https://127.0.0.1:${port}/${phase}`, caBundle },
      rules: [{ apiGroups: ["*"], apiVersions: ["*"], operations, resources }],
    };
    await stage.api("POST", path, { metadata: { name: "parity" }, webhooks: [webhook] });
    stage.defer(async () => {
      await stage.api("DELETE", `${path}/parity`);
    });
  }

  await until("both webhooks to be called", async () => (await probe()) === 2, 100);
  answers.length = 0;
  return answers;

  async function probe(): Promise<number> {
    answers.length = 0;
    const path = "/api/v1/namespaces/default/serviceaccounts?dryRun=All";
    await stage.api("POST", path, { metadata: { name: "probe" } });
    return answers.length;
  }
}

function readable({ response: { patch, ...response }, ...envelope }: Review): object {
  const operations = patch && (JSON.parse(Buffer.from(patch, "base64").toString()) as { path: string }[]);
  const byPath = operations && Object.fromEntries(operations.map(({ path, ...operation }) => [path, operation]));
  // The API server reads neither an approval's message nor `result`, so their wording does not count.
  const status = response.allowed ? response.status && { code: response.status.code } : response.status;
  return { envelope, ...response, status, patch: byPath, result: response.result && "<text>" };
}
