export { Admission } from "./admission.js";
export { applyPatch } from "./apply-patch.js";
export type { KeyPair, KeyPairFiles, Validity } from "./certificate.js";
export { inEffect } from "./in-effect.js";
export { BadReviewError } from "./parse.js";
export { redactor } from "./redact.js";
export { containers, MutateRequest, ValidateRequest, type DeepPartial } from "./requests.js";
export { WebhookServer, type CloseOptions, type WebhookServerOptions } from "./server.js";
export type * from "./types.js";
