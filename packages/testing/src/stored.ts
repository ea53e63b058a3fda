// What the API server makes of the objects that a test gives, as far as that can be told without one.
import { kindOf, type KindRef, type KubernetesObject } from "@keelson/client";
import { withDefaults, withoutUnknownFields, type ServedKind } from "@keelson/kinds";
import { isNamespaced, type Definition } from "@keelson/module";
import { placedIn } from "./home.js";
import { groupVersionOf } from "./request.js";
import { foldStringData } from "./string-data.js";

function definedKindOf({ capabilities }: Definition, object: KubernetesObject): ServedKind | undefined {
  const { group, version } = groupVersionOf(object);
  return capabilities
    .flatMap(({ kinds = [] }) => kinds)
    .find(
      ({ crd: { spec } }) =>
        spec.group === group && spec.names.kind === object.kind && spec.versions.some(({ name }) => name === version),
    );
}

/** The object as validations get it after a mutation, which may still have fields that will not be stored. */
export function asPatched<T extends KubernetesObject>(definition: Definition, object: T): T {
  const crd = definedKindOf(definition, object)?.crd;
  return crd ? withDefaults(object, crd) : foldStringData(object);
}

/** A copy as every other reader gets it. It has been JSON, so a `Date` is text. */
export function asStored<T extends KubernetesObject>(definition: Definition, given: T): T {
  const object = JSON.parse(JSON.stringify(given)) as T;
  const crd = definedKindOf(definition, object)?.crd;
  return asPatched(definition, crd ? withoutUnknownFields(object, crd) : object);
}

/** Only a defined kind can be converted. Any other object is returned as it is. */
export function inVersionOf<T extends KubernetesObject>(definition: Definition, kind: KindRef<unknown>, object: T): T {
  const { version } = kindOf(kind);
  return ((version && definedKindOf(definition, object)?.convert(object, version)) || object) as T;
}

/** The objects that a test starts with. */
export class Seeded {
  readonly objects: readonly KubernetesObject[];
  /** By group and kind, whether some object names a namespace. */
  readonly #namespaced = new Map<string, boolean>();

  constructor(
    private readonly definition: Definition,
    given: readonly KubernetesObject[],
  ) {
    for (const object of given) {
      const key = `${groupVersionOf(object).group}/${object.kind}`;
      this.#namespaced.set(key, this.#namespaced.get(key) || Boolean(object.metadata?.namespace));
    }
    this.objects = given.map(object => this.placed(asStored(definition, object)));
  }

  /** Of someone else's custom kind, only its objects tell. Undefined if there are none. */
  isNamespaced({ group = "", kind }: { group?: string; kind?: string }): boolean | undefined {
    return isNamespaced({ group, kind }, this.definition.crds) ?? this.#namespaced.get(`${group}/${kind}`);
  }

  /** In `default` if it needs a namespace and names none. */
  placed<T extends KubernetesObject>(object: T): T {
    const namespaced = this.isNamespaced({ ...groupVersionOf(object), kind: object.kind }) ?? true;
    return placedIn(namespaced ? object.metadata?.namespace || "default" : undefined, object);
  }
}
