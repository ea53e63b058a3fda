// Every call of a handler gets a logger of its own, and few calls log anything. pino writes a child's bindings as JSON
// when it makes the child, which took 3% of a review with ten validations. `symbols` is its interface for libraries.
import { symbols, type Logger } from "pino";

const { chindingsSym: asJson } = symbols;
const given = Symbol("bindings");

type Child = Logger & { [given]: object; [asJson]: string };

/** Gives a `log.child` whose children write their bindings as JSON only when pino reads that. */
export function lazyChildren(log: Logger): (bindings: object) => Logger {
  const parent: Logger = Object.create(log, {
    [asJson]: {
      get(this: Child): string {
        return (log.child(this[given]) as Child)[asJson] as string;
      },
      set(this: Child, value: string): void {
        Object.defineProperty(this, asJson, { value, writable: true });
      },
    },
  });
  return bindings => {
    const child: Child = Object.create(parent);
    child[given] = bindings;
    return child;
  };
}
