import type { Logger } from "pino";
import type { DeclaredView, ViewSource } from "../declare/view.js";

export interface ViewSurroundings {
  /** Asked only once the view has loaded. */
  isNamespaced(): boolean | undefined;
  strict: boolean | undefined;
  log: Logger;
}

/**
 * Fills a view from `source`. A name without a namespace finds nothing in a view of all namespaces, and a rule would
 * take that for the object's absence. So it throws in a strict module, and is logged once in any other.
 */
export function attachView(view: DeclaredView, source: ViewSource, surroundings: ViewSurroundings): void {
  const { cache } = source;
  let logged = false;
  view.source = {
    fresh: options => source.fresh(options),
    cache: {
      get(name, namespace) {
        const found = cache.get(name, namespace);
        if (namespace || view.namespace || logged || !surroundings.isNamespaced()) return found;
        const message =
          `The view of ${view.kind.kind} spans all namespaces, so a name alone finds nothing; ` +
          "call get(name, namespace), or give the view a namespace";
        if (surroundings.strict) throw new TypeError(message);
        logged = true;
        surroundings.log.error(message);
        return found;
      },
      list: () => cache.list(),
      byIndex: (index, key) => cache.byIndex(index, key),
      get size() {
        return cache.size;
      },
    },
  };
}
