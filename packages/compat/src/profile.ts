import type { GroupVersionKind } from "@keelson/client";
import { peprStoreKind, peprStoreRules } from "./pepr-store.js";

/** The key of a module's block in `package.json`. */
export type Flavor = "keelson" | "pepr";

/**
 * All that differs between the two blocks. Pepr's names and defaults let one of its installations upgrade in place.
 * Other code reads these fields, and never asks which block it has.
 */
export interface Profile {
  /** Of the block, the package and the executable, and the start of every object's name. */
  name: Flavor;
  /** Of labels, annotations and webhook entries. */
  domain: string;
  defaultNamespace: string;
  defaultEntry: string;
  /** What `npm install` needs before a version, for the package to be Keelson. */
  installPrefix: string;
  rbacMode: "admin" | "scoped";
  /** Keys that the block's own tooling writes, and that mean nothing here. */
  inertKeys: readonly string[];

  /** One for all modules. Otherwise each module writes under its own name. */
  sharedFieldManager?: string;
  /** One for all modules. Otherwise each capability has its own. */
  sharedFinalizer?: string;
  /** Whether a mutation notes its progress in an annotation of the object. */
  annotatesMutations: boolean;
  /** The status code of a denial that gives none. */
  denialCode: number;
  /** Whether a denial's message begins with its rule's alias. */
  signsDenials: boolean;
  /** Whether admission replicas load `ScheduleStore` too, although they run no schedules. */
  sharesScheduleStore: boolean;

  /** Whether a bundle's Secrets are immutable and named after their content. Otherwise updates overwrite them. */
  keepsBundles: boolean;
  priorityClassName: string;
  /** Whether a custom image starts Node by itself, which it then need not have on PATH. */
  imagesStartNode: boolean;
  /** Whether Kubernetes may rewrite `$$` and `$(NAME)` in the block's `env`. */
  expandsVariables: boolean;
  /** Whether `LOG_LEVEL` in the shell of `build` or `deploy` overrides the block's level for the pods. */
  inheritsLogLevel: boolean;
  /** The user that a pod of this image runs as. */
  userOf(image: string): number;

  /** What another program may have installed under the module's name, and the module takes over. */
  predecessor?: Predecessor;
}

export interface Predecessor {
  storeKind: GroupVersionKind;
  /** In the module's namespace. Its replicas go on writing their store until an upgrade has replaced them. */
  storeRules: { apiGroups: string[]; resources: string[]; verbs: string[] }[];
  /** After the module's name, that of the Secret whose certificate the API server trusts. */
  certificateSuffix: string;
  /** Its objects have no label in common. By kind, what follows the module's name in theirs. */
  suffixes: Record<string, string[]>;
}

const keelson: Profile = {
  name: "keelson",
  domain: "keelson.dev",
  defaultNamespace: "keelson-system",
  defaultEntry: "keelson.ts",
  installPrefix: "",
  rbacMode: "scoped",
  inertKeys: [],
  annotatesMutations: false,
  denialCode: 403,
  signsDenials: true,
  sharesScheduleStore: false,
  keepsBundles: true,
  priorityClassName: "",
  imagesStartNode: false,
  expandsVariables: false,
  inheritsLogLevel: false,
  userOf: () => 65532,
};

const pepr: Profile = {
  name: "pepr",
  domain: "pepr.dev",
  defaultNamespace: "pepr-system",
  defaultEntry: "pepr.ts",
  installPrefix: "npm:keelson@",
  rbacMode: "admin",
  inertKeys: ["name", "description", "peprVersion", "appVersion", "alwaysIgnore.labels"],
  sharedFieldManager: "pepr",
  sharedFinalizer: "pepr.dev/finalizer",
  annotatesMutations: true,
  denialCode: 422,
  signsDenials: false,
  sharesScheduleStore: true,
  keepsBundles: false,
  priorityClassName: "system-node-critical",
  imagesStartNode: true,
  expandsVariables: true,
  inheritsLogLevel: true,
  // Pepr tells its hardened images by this word.
  userOf: image => (image.includes("private") ? 1000 : 65532),
  predecessor: {
    storeKind: peprStoreKind,
    storeRules: peprStoreRules.map(rule => ({ ...rule, verbs: [...rule.verbs, "create", "patch"] })),
    certificateSuffix: "-tls",
    suffixes: {
      Deployment: ["", "-watcher"],
      Service: ["", "-watcher"],
      Secret: ["-module", "-tls", "-api-path"],
      RoleBinding: ["-store"],
      Role: ["-store"],
      ClusterRoleBinding: [""],
      ClusterRole: [""],
      ServiceAccount: [""],
    },
  },
};

/** Keelson's own comes first. */
export const profiles: readonly [Profile, ...Profile[]] = [keelson, pepr];

export function profileOf({ flavor }: { flavor: Flavor }): Profile {
  return flavor === "pepr" ? pepr : keelson;
}

/** The field manager of a program that is not known to be a module's. Pepr's client had no other. */
export const fallbackFieldManager = "pepr";
