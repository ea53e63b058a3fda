import type { Phase } from "@keelson/admission";
import type { a } from "@keelson/client";
import type { FailurePolicy } from "../config/config.js";
import { isNamespace, passesForNamespace } from "./built-in.js";
import { claimOf, conditionsOf, hasTooManyTests, withoutTests, type Claim } from "./claims.js";
import type { Declared, DescribedBinding } from "./description.js";
import { clusterExemption, namespaceExemption } from "./exemptions.js";
import { distinct, groupsBy } from "./lists.js";
import { dividedByMode, failurePoliciesOf } from "./modes.js";
import { asksForLabel, namespaceClasses, type Requirement } from "./namespace-classes.js";
import { passesOf, type Member, type Pass } from "./passes.js";
import { nameLabel, reaches, zonesOf, type PlanOptions, type Zone } from "./zones.js";

export type Webhook = NonNullable<a.MutatingWebhookConfiguration["webhooks"]>[number];
type Rule = NonNullable<Webhook["rules"]>[number];

/** An entry of a webhook configuration, but for where to call. */
export type PlannedWebhook = Omit<Webhook, "clientConfig">;

export interface PhasePlan {
  webhooks: PlannedWebhook[];
  /** Those whose filters are too many for the API server, which therefore sends more than they match. */
  widened: DescribedBinding[];
}

/**
 * All entries call one path, which replicas of every release serve, and a review does not say which entry sent it.
 * The one thing that a repeat can differ in is the version of AdmissionReview that it asks for.
 */
export const repeatReviewVersion = "v1beta1";

/** One resource's share of an entry. Shares that agree on all but their claim go into the same one. */
interface Share extends Omit<Pass, "members"> {
  selector: Requirement[];
  failurePolicy: FailurePolicy;
  claim: Claim;
}

/** What decides an entry's place among the others. */
type Placed = Pick<Share, "isRepeat" | "turn" | "failurePolicy">;

/**
 * The entries of one phase. No two take the same request for the same pass, so a request is reviewed once unless its
 * bindings name several versions: through an entry that fails closed if one of them does, and else one that fails open.
 */
export function planPhase(module: Declared, phase: Phase, options: PlanOptions): PhasePlan {
  const widened = new Set<DescribedBinding>();
  const webhooks = zonesOf(module, options).flatMap(zone => {
    const bindings = module.bindings.filter(binding => binding.action === phase && reaches(module, binding, zone));
    const shares = passesOf(bindings).flatMap(({ members, ...pass }) => {
      const isTooLong = hasTooManyTests(members);
      const byLabel = namespaceClasses(
        isTooLong ? members.map(withoutTests) : members,
        ({ binding }) => binding.filters.namespaceLabels,
      );
      const { classes, undivided } = dividedByMode(byLabel.classes, zone);
      for (const { binding } of isTooLong ? members : [...byLabel.undivided, ...undivided]) widened.add(binding);

      return classes.flatMap(({ selector, members }) => {
        const failsClosed = ({ binding }: Member): boolean =>
          failurePoliciesOf(binding, zone, [zone.selector, ...selector]).policies.includes("Fail");
        const failing = (policy: FailurePolicy): Member[] =>
          members.filter(member => failsClosed(member) === (policy === "Fail"));
        const shareOf = (failurePolicy: FailurePolicy, earlier: Member[]): Share[] => {
          const claim = claimOf(failing(failurePolicy), earlier);
          return claim ? [{ ...pass, selector, failurePolicy, claim }] : [];
        };
        return [...shareOf("Fail", []), ...shareOf("Ignore", failing("Fail"))];
      });
    });
    // The first to fail closed keeps the module's plain name, which users see in denials.
    return groupsBy(shares.sort(inOrder("Fail")), share => JSON.stringify({ ...share, claim: undefined }))
      .map((alike, index) => ({ ...alike[0], webhook: webhookOf(module, zone, alike, index, options) }))
      .sort(inCallOrder(phase))
      .map(({ webhook }) => webhook);
  });
  return { webhooks, widened: [...widened] };
}

/**
 * Mutating entries are matched in turn, each against what the earlier ones left. One that fails open goes by "no
 * mutation that fails closed matches", so it comes first: those often remove the very label that selected them.
 */
export function inCallOrder(phase: Phase): (one: Placed, other: Placed) => number {
  return inOrder(phase === "mutate" ? "Ignore" : "Fail");
}

function inOrder(first: FailurePolicy): (one: Placed, other: Placed) => number {
  const isSecond = ({ failurePolicy }: Placed): number => Number(failurePolicy !== first);
  return (one, other) =>
    Number(one.isRepeat) - Number(other.isRepeat) || one.turn - other.turn || isSecond(one) - isSecond(other);
}

function webhookOf(
  module: Declared,
  zone: Zone,
  shares: [Share, ...Share[]],
  index: number,
  options: PlanOptions,
): PlannedWebhook {
  const { config, names } = module;
  const { namespace = names.defaultNamespace, timeoutSeconds = config.webhookTimeoutSeconds } = options;
  const [{ selector, failurePolicy, isReinvoked, isRepeat }] = shares;
  const claims = shares.map(({ claim }) => claim);
  const members = claims.flatMap(claim => claim.members);
  const bindings = members.map(({ binding }) => binding);

  const isBounded = bindings.every(({ reach, kind }) => reach.length > 0 && !passesForNamespace(kind));
  const reach = isBounded ? distinct(bindings.flatMap(binding => binding.reach)) : [];
  const matchConditions = [
    ...clusterExemption(module, bindings, namespace),
    ...(zone.namespace === namespace ? [namespaceExemption(module, namespace)] : []),
    ...conditionsOf(module, claims, reach),
  ];
  // No selector keeps a cluster-scoped object out, and another entry has those.
  const isConfined = zone.namespace !== undefined || asksForLabel(selector);
  const rules = members.map(member => ({
    ...ruleOf(member),
    ...(isConfined && !isNamespace(member.binding.kind) && { scope: "Namespaced" }),
  }));
  const stem = zone.namespace === undefined ? names.module : `${names.module}-${zone.namespace}`;
  return {
    name: [stem, ...(index > 0 ? [index + 1] : []), names.domain].join("."),
    admissionReviewVersions: isRepeat ? [repeatReviewVersion] : ["v1", "v1beta1"],
    failurePolicy,
    matchPolicy: "Equivalent",
    sideEffects: "None",
    timeoutSeconds,
    ...(isReinvoked && { reinvocationPolicy: "IfNeeded" }),
    namespaceSelector: {
      matchExpressions: [
        zone.selector,
        ...(isBounded ? [{ key: nameLabel, operator: "In", values: reach }] : []),
        ...selector,
      ],
    },
    rules: groupsBy(rules, rule => JSON.stringify(rule)).map(([rule]) => rule),
    ...(matchConditions.length > 0 && { matchConditions }),
  };
}

function ruleOf({ binding, version, requests }: Member): Rule {
  const { group, plural } = binding.kind;
  return {
    apiGroups: [group],
    apiVersions: [version],
    operations: distinct(requests.map(({ operation }) => operation)),
    resources: distinct(requests.map(({ subResource }) => (subResource ? `${plural}/${subResource}` : plural))),
  };
}

export interface WebhookOptions {
  /** Where the module runs. */
  namespace: string;
  clientConfig: Webhook["clientConfig"];
}

/** The plan's entries for one phase, with where to call. None when no binding needs one. */
export function webhooksOf(module: Declared, phase: Phase, { namespace, clientConfig }: WebhookOptions): Webhook[] {
  return planPhase(module, phase, { namespace }).webhooks.map(webhook => ({ ...webhook, clientConfig }));
}
