import { isBuiltInGroup, isNamespace, isNamespaced, subResourcesOf } from "./built-in.js";
import type { Declared, DescribedBinding } from "./description.js";
import { isAdmission } from "./entries.js";
import { isLabelKey, isLabelValue, isNamespaceName } from "./syntax.js";
import { nameLabel } from "./zones.js";

// What is surely wrong with one binding: it can never match, or a filter of it has no effect.

export type Remark = readonly [cause: string, fix: string];

const quote = JSON.stringify;

export function mistakesOf(module: Declared, binding: DescribedBinding, exempt: readonly string[]): Remark[] {
  return [
    ...(binding.slips ?? []),
    ...inNamespaces(module, binding),
    ...inMetadata(binding),
    ...(isAdmission(binding) ? inRequests(module, binding, exempt) : []),
  ];
}

export function patternOf(literal: string): RegExp {
  const end = literal.lastIndexOf("/");
  return new RegExp(literal.slice(1, end), literal.slice(end + 1));
}

export function* badNamespaces(method: string, names: readonly string[] = []): Iterable<Remark> {
  for (const name of names.filter(each => !isNamespaceName(each))) {
    const fix = isNamespaceName(name.trim().toLowerCase())
      ? `write ${quote(name.trim().toLowerCase())}`
      : "name each namespace in full, or match several with InNamespaceRegex";
    yield [`${method} names ${quote(name)}, which no namespace can be called`, fix];
  }
}

export function* badLabels(method: string, labels: Record<string, string> = {}): Iterable<Remark> {
  for (const [key, value] of Object.entries(labels)) {
    if (!isLabelKey(key)) yield badKey(method, key);
    else if (!isLabelValue(value)) {
      const fix = 'give one exact value of up to 63 letters, digits and inner "-", "_" or "."';
      yield [`${method} asks for the value ${quote(value)}, which no label can have`, fix];
    }
  }
}

function badKey(method: string, key: string): Remark {
  const fix = /[=:]/.test(key) ? "give the key and the value apart" : 'write a key such as "app" or "example.com/app"';
  return [`${method} names the key ${quote(key)}, which no object can have`, fix];
}

function* inNamespaces({ crds }: Declared, { kind, filters, reach }: DescribedBinding): Iterable<Remark> {
  const { namespaces, notNamespaces = [], namespaceLabels } = filters;
  const patterns = filters.namespacePatterns.map(patternOf);
  const fits = (name: string): boolean => patterns.length === 0 || patterns.some(each => name.search(each) >= 0);
  yield* badNamespaces("InNamespace", namespaces);
  yield* badNamespaces("NotInNamespace", notNamespaces);
  yield* badLabels("InNamespaceWithLabel", namespaceLabels);
  for (const pattern of patterns.filter(fitsNoDnsName)) {
    yield [
      `InNamespaceRegex names ${String(pattern)}, which no namespace can match`,
      "write it in lower case, with - for _",
    ];
  }

  if (isNamespaced(kind, crds) === false) {
    const cause = `a ${kind.kind} is in no namespace, so`;
    if (namespaces.length > 0 || namespaceLabels || !fits("") || (isNamespace(kind) && notNamespaces.length > 0)) {
      yield [`${cause} a namespace filter cannot select it`, "filter by its name or its labels"];
    } else if (reach.length > 0 && !isNamespace(kind)) {
      yield [`${cause} it is never among the capability's namespaces`, "move the binding to a capability without any"];
    }
  } else if (reach.length > 0 && reach.every(name => notNamespaces.includes(name))) {
    yield ["NotInNamespace excludes every namespace that the binding is for", "remove one of the two"];
  } else if (namespaces.length > 0 && !namespaces.some(fits)) {
    yield ["InNamespace and InNamespaceRegex must both hold, and no namespace fits both", "keep one of the two"];
  }
}

/** Only for a choice of plain patterns, in which each character that no `*` follows must be in the name. */
function fitsNoDnsName({ source, ignoreCase }: RegExp): boolean {
  const choices = source.replace(/^\^?\((?:\?:)?(.*)\)\$?$/, "$1").split("|");
  return choices.every(each => /^[\w^$.+*-]+$/.test(each) && (ignoreCase ? /_(?!\*)/ : /[A-Z_](?!\*)/).test(each));
}

/** The names of Kubernetes' other kinds are DNS names. */
const freelyNamed = /^((Cluster)?Role(Binding)?|CertificateSigningRequest|CSIDriver|Event|PodDisruptionBudget)$/;

function* inMetadata({ kind, action, event, filters }: DescribedBinding): Iterable<Remark> {
  const { name, namePattern, labels, withoutLabels = [], notUsers = [], notGroups = [] } = filters;
  const isFree = freelyNamed.test(kind.kind);
  // A mutation sees a name before the server checks it, and may be there to mend it.
  const hasDnsName = !isFree && action !== "mutate" && isBuiltInGroup(kind.group);
  if (name !== undefined && (isFree ? /[/%]/ : hasDnsName ? /[A-Z*/%,\s_]|^[-.]|-$/ : /[A-Z*/%,\s]/).test(name)) {
    const fix = "give one exact name, or match several with WithNameRegex";
    yield [`WithName names ${quote(name)}, which no ${kind.kind} can be called`, fix];
  } else if (name !== undefined && namePattern && name.search(patternOf(namePattern)) < 0) {
    yield [`WithName and WithNameRegex must both hold, and ${quote(name)} does not fit`, "keep one of the two"];
  } else if (hasDnsName && namePattern && fitsNoDnsName(patternOf(namePattern))) {
    yield [
      `WithNameRegex names ${namePattern}, which no ${kind.kind} can match`,
      "write it in lower case, with - for _",
    ];
  }
  yield* badLabels("WithLabel", labels);
  yield* badLabels("WithOldOrNewLabel", filters.oldOrNewLabels);
  for (const key of withoutLabels) {
    if (!isLabelKey(key)) yield badKey("WithoutLabel", key);
    if (Object.hasOwn(labels, key)) yield [`WithLabel and WithoutLabel both name ${quote(key)}`, "keep one of the two"];
    if (event === "CREATE" && Object.hasOwn(filters.oldOrNewLabels ?? {}, key)) {
      yield [
        `WithOldOrNewLabel and WithoutLabel both name ${quote(key)}, and a new object has no past`,
        "use IsUpdated()",
      ];
    }
  }
  for (const key of Object.keys(filters.annotations)) {
    if (!isLabelKey(key.toLowerCase())) yield badKey("WithAnnotation", key);
  }
  for (const each of [...notUsers, ...notGroups].filter(text => text.includes("*"))) {
    yield [`${quote(each)} is taken as one exact name`, "name each user in full, or a group with NotByGroup"];
  }
  if (notGroups.includes("system:authenticated")) {
    const fix = "name a narrower group; for a rule about anonymous requests, test Request.userInfo in the handler";
    yield ['NotByGroup names "system:authenticated", which exempts every user and service account', fix];
  }
}

/** By name, by the label that holds the name, or by a pattern that fits nothing else. */
function namespacesNamedBy({ namespaces, namespaceLabels, namespacePatterns }: DescribedBinding["filters"]): string[] {
  const exact = namespacePatterns.flatMap(pattern => /^\/\^([-a-z0-9]+)\$\/\w*$/.exec(pattern)?.[1] ?? []);
  return [...namespaces, ...exact, namespaceLabels?.[nameLabel] ?? ""].filter(Boolean);
}

function* inRequests(module: Declared, binding: DescribedBinding, exempt: readonly string[]): Iterable<Remark> {
  const { kind, event, filters, reach } = binding;
  const { config, crds } = module;
  const named = isNamespace(kind) && filters.name !== undefined ? [filters.name] : namespacesNamedBy(filters);
  // A capability's list may be meant for its watches too, so it counts only if it leaves the rule nothing.
  const homes = named.length > 0 ? named : reach.every(name => exempt.includes(name)) ? reach : [];
  for (const name of homes.filter(each => exempt.includes(each))) {
    if (!config.ignoredNamespaces.admission.includes(name)) {
      const fix = `list it in ${config.flavor}.additionalWebhooks, or leave it out`;
      yield [`the webhooks are not called for the namespace ${quote(name)}`, fix];
    } else if (!filters.namespaces.includes(name)) {
      yield [`the namespace ${quote(name)} is ignored`, "stop ignoring it, or leave it out"];
    }
  }

  if (kind.group === "admissionregistration.k8s.io") {
    yield [`the API server sends no ${kind.kind} to a webhook`, "guard it with RBAC, or Watch it"];
  }
  if (filters.deletionTimestamp && (event === "CREATE" || event === "DELETE")) {
    yield [`WithDeletionTimestamp never holds for a ${event} request`, "use IsUpdated(), or remove the filter"];
  }
  const known = subResourcesOf(kind, crds);
  if (known && filters.subResource !== undefined && ![...known, "*"].includes(filters.subResource)) {
    const fix = known.length > 0 ? `choose one of ${known.join(", ")}` : "remove SubResource, since it has none";
    yield [`a ${kind.kind} has no subresource ${quote(filters.subResource)}`, fix];
  } else if (known && event === "CONNECT" && !known.includes("proxy")) {
    yield [`nothing connects to a ${kind.kind}`, "use IsConnected() for a Pod, a Service or a Node"];
  }
  const versions = crds.find(({ spec }) => spec.group === kind.group && spec.names.kind === kind.kind)?.spec.versions;
  if (kind.version && versions?.length && !versions.some(({ name, served }) => served && name === kind.version)) {
    yield [`the module's CRD does not serve ${kind.kind} as ${kind.version}`, "bind a version that it serves"];
  }
}
