// Calls a module's webhook entries for one request, in the API server's place.
import { isDeepStrictEqual } from "node:util";
import { applyPatch, type Admission, type AdmissionRequest, type AdmissionResponse } from "@keelson/admission";
import type { KubernetesObject } from "@keelson/client";
import { mutatingCallsOf, sentTo, type Definition, type MutatingCall } from "@keelson/module";
import { afterStatusWrite } from "./status.js";
import { asPatched } from "./stored.js";

export interface Reviewed {
  /** A denial is the last. */
  responses: AdmissionResponse[];
  /** As the mutations left it, without a generated name. */
  mutated: KubernetesObject;
  /** What the validations got, or would have. */
  validated: AdmissionRequest;
}

export class Reviews {
  readonly isSent: ReturnType<typeof sentTo>;
  readonly #calls: MutatingCall[];

  constructor(private readonly definition: Definition) {
    this.isSent = sentTo(definition);
    this.#calls = mutatingCallsOf(definition);
  }

  async run(admission: Admission, request: AdmissionRequest, { asIs }: { asIs?: boolean }): Promise<Reviewed> {
    const { responses, object } = asIs
      ? { responses: [], object: request.object }
      : await this.#mutate(admission, request);
    const isDenied = responses.some(({ allowed }) => !allowed);
    const mutated = isDenied ? object : afterStatusWrite(request, object);
    const validated = named({ ...request, object: mutated });
    if (!isDenied && this.isSent("validate", validated)) responses.push(await admission.validate(validated));
    return { responses, mutated, validated };
  }

  /** Each entry is matched against what the earlier ones left. One that asks for it is called again after a later one's edit. */
  async #mutate(
    admission: Admission,
    given: AdmissionRequest,
  ): Promise<{ responses: AdmissionResponse[]; object: KubernetesObject }> {
    let request = given;
    const responses: AdmissionResponse[] = [];
    const [called, due] = [new Set<MutatingCall>(), new Set<MutatingCall>()];
    const isWanted = this.#calls.some(call => !call.repeatVersion && call.takes(given));
    // A module's hooks are called, and its skipped bindings logged, even if no entry takes the request.
    const calls = isWanted || !this.isSent("mutate", given) ? this.#calls : [anyRequest, ...this.#calls];
    for (const isFirstRound of [true, false]) {
      for (const call of calls) {
        if (!(isFirstRound || due.has(call)) || !call.takes(request)) continue;
        const response = await send(admission, call, request);
        // The API server passes a warning on only once.
        const isNew = (warning: string): boolean => !responses.some(({ warnings }) => warnings?.includes(warning));
        responses.push({ ...response, warnings: response.warnings?.filter(isNew) });
        if (!response.allowed) return { responses, object: given.object };
        const object = response.patch
          ? asPatched(this.definition, applyPatch(request.object, response))
          : request.object;
        if (!isDeepStrictEqual(object, request.object)) for (const earlier of called) due.add(earlier);
        if (call.isReinvoked) called.add(call);
        request = { ...request, object };
      }
    }
    return { responses, object: request.object };
  }
}

const anyRequest: MutatingCall = { isReinvoked: false, takes: () => true };

async function send(admission: Admission, call: MutatingCall, request: AdmissionRequest): Promise<AdmissionResponse> {
  if (!call.repeatVersion) return admission.mutate(request);
  const review = { apiVersion: `admission.k8s.io/${call.repeatVersion}`, kind: "AdmissionReview", request };
  return (JSON.parse(await admission.review("mutate", JSON.stringify(review))) as { response: AdmissionResponse })
    .response;
}

/** A new object has its name before it is validated, whether a mutation gave it one or the server generates it. */
function named(request: AdmissionRequest): AdmissionRequest {
  const { operation, subResource, object } = request;
  if (operation !== "CREATE" || subResource) return request;
  const { generateName, name: given } = object.metadata ?? {};
  const name = given || (generateName && `${generateName.slice(0, 58)}xxxxx`);
  if (!name) return request;
  return { ...request, name: request.name || name, object: { ...object, metadata: { ...object.metadata, name } } };
}
