import { PeprModule } from "pepr";
import { AdmissionRequest } from "pepr/src/lib/common-types";
import { MutateResponse, ValidateResponse } from "pepr/src/lib/k8s";
import { Shop } from "./capabilities/shop";
import { Typed, log } from "./capabilities/typed";
import manifest from "./package.json";

new PeprModule(manifest, [Shop, Typed], {
  beforeHook: (request: AdmissionRequest) => log.debug({ uid: request.uid }, "Reviewing"),
  afterHook: (response: MutateResponse | ValidateResponse) => log.debug({ allowed: response.allowed }, "Reviewed"),
});
