export type { Certificate } from "./certificate.js";
export { registrationAnnotation, registrationDigest, type Registration, type Webhook } from "./configurations.js";
export { WebhookIdentity } from "./identity.js";
export { issueCertificate, type IssueOptions } from "./issue.js";
export { identityRules, type IdentityNames, type WebhookIdentityOptions } from "./options.js";
export { whyUnreachable } from "./probe.js";
export { renewAnnotation } from "./state.js";
