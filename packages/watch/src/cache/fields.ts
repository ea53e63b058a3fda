// Which fields differ between two states of an object, and whose they are. Nothing that leaves this file holds a value.
import type { KubernetesObject } from "@keelson/client";

type Path = (string | number)[];
type Node = Record<string, unknown>;
type Manager = NonNullable<NonNullable<KubernetesObject["metadata"]>["managedFields"]>[number];

const mostPaths = 20;
const longestPath = 200;
const deepest = 64;
/** Of `metadata`. They change along with anything else. */
const bookkeeping = new Set(["resourceVersion", "generation", "managedFields"]);

export interface ChangedFields {
  /** JSON Pointers to the first 20 fields that differ. A list whose length has changed is one field. */
  paths: string[];
  /** The field manager that changed them, where `managedFields` tell. */
  manager?: string;
  /** Those of the paths that the given field manager had set, and has lost by this change. */
  taken?: string[];
}

export function changedFields(before: KubernetesObject, after: KubernetesObject, fieldManager: string): ChangedFields {
  const found: Path[] = [];
  compare(before, after, [], found);
  const fields: ChangedFields = { paths: found.map(pointer) };

  const [had, has] = [before.metadata?.managedFields ?? [], after.metadata?.managedFields ?? []];
  const managing = (exactly: boolean): Manager[] =>
    has.filter(each => found.some(path => manages(each, after, path, exactly)));
  // A map that has lost its manager's last key looks like a value that the server treats as one.
  let suspects = managing(true);
  if (suspects.length === 0) suspects = managing(false);
  // Nobody manages a field that is gone. Times have whole seconds, so they are only the second choice.
  if (suspects.length === 0) suspects = has.filter(each => !had.some(old => stampOf(old) === stampOf(each)));
  const manager = suspects.sort((a, b) => (String(a.time) < String(b.time) ? -1 : 1)).at(-1)?.manager;
  if (manager !== undefined) fields.manager = manager;
  if (manager === fieldManager) return fields;

  const isOurs = (managers: Manager[], object: KubernetesObject, path: Path): boolean =>
    managers.some(each => each.manager === fieldManager && manages(each, object, path));
  const taken = found.filter(path => isOurs(had, before, path) && !isOurs(has, after, path));
  if (taken.length > 0) fields.taken = taken.map(pointer);
  return fields;
}

function compare(a: unknown, b: unknown, path: Path, found: Path[]): void {
  if (a === b || found.length >= mostPaths || path.length > deepest) return;
  const descend = (step: string | number, x: unknown, y: unknown): void => {
    if (x === y || (path.length === 1 && path[0] === "metadata" && bookkeeping.has(step as string))) return;
    path.push(step);
    compare(x, y, path, found);
    path.pop();
  };
  if (Array.isArray(a) && Array.isArray(b) && a.length === b.length) {
    for (let at = 0; at < a.length; at++) descend(at, a[at], b[at]);
  } else if (isNode(a) && isNode(b)) {
    for (const key in b) descend(key, Object.hasOwn(a, key) ? a[key] : undefined, b[key]);
    for (const key in a) if (!Object.hasOwn(b, key)) descend(key, a[key], undefined);
  } else found.push([...path]);
}

/** Whether the manager has set the field, something in it, or unless `exactly`, a value that holds it and is treated as one. */
function manages({ fieldsV1 }: Manager, object: unknown, path: Path, exactly = false): boolean {
  let node: unknown = fieldsV1;
  let value = object;
  for (const step of path) {
    if (!isNode(node)) return false;
    const keys = Object.keys(node);
    if (keys.length === 0) return !exactly && node !== fieldsV1;
    const item = (value = (value as Node | undefined)?.[step]);
    node = node[typeof step === "string" ? `f:${step}` : (keys.find(key => identifies(key, item)) ?? "")];
  }
  return isNode(node);
}

/** `fieldsV1` names a list's item by its keys, or by its value. */
function identifies(key: string, item: unknown): boolean {
  if (!key.startsWith("k:")) return key === `v:${JSON.stringify(item)}`;
  return Object.entries(JSON.parse(key.slice(2)) as Node).every(([name, value]) => (item as Node)?.[name] === value);
}

function isNode(value: unknown): value is Node {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function stampOf({ manager, operation, subresource, time }: Manager): string {
  return `${manager} ${operation} ${subresource} ${String(time)}`;
}

function pointer(path: Path): string {
  const steps = path.map(step => String(step).replaceAll("~", "~0").replaceAll("/", "~1"));
  const text = ["", ...steps].join("/");
  // A slice would keep the whole text alive.
  return text.length > longestPath ? [...text.slice(0, longestPath), "…"].join("") : text;
}
