import { copy, type KubernetesObject } from "@keelson/client";
import { attachView, type DeclaredView, type Definition, type Log, type ViewSource } from "@keelson/module";
import { matcherFor } from "@keelson/watch";
import { groupVersionOf } from "./request.js";
import { inVersionOf, type Seeded } from "./stored.js";

const fixedSources = new WeakSet<ViewSource>();

/** Fills the module's views from the seeds. Gives the way to take them back from a later offline module, but not from a running one. */
export function fixViews(definition: Definition, seeded: Seeded, log: typeof Log): () => void {
  const views = definition.capabilities.flatMap(({ views }) => views);
  const sources = views.map(view => {
    const source = fixedView(view, seeded, definition);
    attachView(view, source, { isNamespaced: () => source.namespaced, strict: definition.config.strict, log });
    fixedSources.add(view.source!);
    return view.source;
  });
  return () => {
    for (const [at, view] of views.entries()) if (fixedSources.has(view.source!)) view.source = sources[at];
  };
}

/** A view over objects that never change. It takes those of its own kind, namespace and labels. */
function fixedView(view: DeclaredView, seeded: Seeded, definition: Definition): ViewSource & { namespaced: boolean } {
  const own = seeded.objects.filter(belongingTo(view)).map(object => inVersionOf(definition, view.kind, object));
  const objects = copy(own).map(object =>
    view.metadataOnly ? { apiVersion: object.apiVersion, kind: object.kind, metadata: object.metadata } : object,
  );
  const key = (name?: string, namespace?: string): string => `${namespace ?? ""}/${name}`;
  const byName = new Map(objects.map(object => [key(object.metadata?.name, object.metadata?.namespace), object]));
  const list = (): KubernetesObject[] => [...byName.values()];
  const indexes = new Map<string, Index>();
  const namespaced = seeded.isNamespaced(view.kind) ?? false;
  return {
    namespaced,
    async fresh({ name, namespace }) {
      // As a watcher does.
      if (name && namespaced && !namespace && !view.namespace)
        throw new TypeError(`fresh({ name }) needs the namespace of ${name}`);
    },
    cache: {
      size: byName.size,
      get: (name, namespace) => copy(byName.get(key(name, namespace)) ?? byName.get(key(name))),
      list: () => copy(list()),
      byIndex(index, wanted) {
        const keysOf = Object.hasOwn(view.indexes, index) ? view.indexes[index] : undefined;
        if (!keysOf) throw new RangeError(`The view of ${view.kind.kind} has no index "${index}"`);
        if (!indexes.has(index)) indexes.set(index, indexOf(list(), keysOf));
        return copy(indexes.get(index)!.get(wanted) ?? []);
      },
    },
  };
}

type Index = Map<string, KubernetesObject[]>;

function indexOf(objects: readonly KubernetesObject[], keysOf: DeclaredView["indexes"][string]): Index {
  const index: Index = new Map();
  for (const object of objects) {
    for (const key of new Set([keysOf(object) ?? []].flat())) {
      if (!index.has(key)) index.set(key, []);
      index.get(key)!.push(object);
    }
  }
  return index;
}

function belongingTo({ kind, namespace, labels }: DeclaredView): (object: KubernetesObject) => boolean {
  const inScope = matcherFor({ namespaces: namespace === undefined ? [] : [namespace], labels });
  return object =>
    object.kind === kind.kind &&
    groupVersionOf(object).group === kind.group &&
    inScope({ metadata: object.metadata ?? {} });
}
