import { groupsOf } from "./built-in.js";
import { isAmong, testsOf } from "./conditions.js";
import type { DescribedBinding } from "./description.js";
import { groupsBy } from "./lists.js";
import { requestsOf, type RequestSort } from "./requests.js";

/** A binding, as one review serves it. */
export interface Member<Binding = DescribedBinding> {
  binding: Binding;
  /** `*` for whichever the client used. */
  version: string;
  /** Each with what must all hold for it to match, as CEL. */
  requests: (RequestSort & { tests: string[] })[];
}

/** The bindings on one resource that one review serves. */
export interface Pass<Binding = DescribedBinding> {
  members: [Member<Binding>, ...Member<Binding>[]];
  /** Its place among the passes of its resource. */
  turn: number;
  isReinvoked: boolean;
  /** Its mutations have run with the others already. It exists so that the API server can call them again alone. */
  isRepeat: boolean;
  /** A repeat for the objects that only a later webhook makes match. It shares an entry with no other pass. */
  isLate?: boolean;
}

export function resourceOf({ kind }: DescribedBinding): string {
  return `${groupsOf(kind)[0]}/${kind.plural}`;
}

/**
 * The reviews that the bindings of one phase need for each resource. The API server converts a request only for an
 * entry that does not name the client's version, so an entry may name one version of a resource and no more.
 */
export function passesOf<Binding extends DescribedBinding>(bindings: readonly Binding[]): Pass<Binding>[] {
  // A finalizer can be added at any point, so it has no say in the order.
  const ordered = [...bindings.filter(each => !each.addsFinalizer), ...bindings.filter(each => each.addsFinalizer)];
  return groupsBy(ordered, resourceOf).flatMap(onResource =>
    groupsBy(onResource.flatMap(membersOf), ({ binding, version }) => `${binding.kind.group}/${version}`).flatMap(
      (members, turn): Pass<Binding>[] => {
        const [first, ...more] = members.filter(({ binding }) => binding.reinvocationPolicy === "IfNeeded");
        const isMixed = members.some(
          ({ binding }) => !binding.addsFinalizer && binding.reinvocationPolicy !== "IfNeeded",
        );
        const pass = { members, turn, isReinvoked: first !== undefined && !isMixed, isRepeat: false };
        const repeat = { turn, isReinvoked: true, isRepeat: true };
        const [late, ...later] = members.filter(({ binding }) => awaitsMetadata(binding)).map(withAnyMetadata);
        const passes: Pass<Binding>[] = [pass];
        if (first && isMixed) passes.push({ members: [first, ...more], ...repeat });
        if (late) passes.push({ members: [late, ...later], ...repeat, isLate: true });
        return passes;
      },
    ),
  );
}

/** Whether a later webhook can make the mutation match, by a label or an annotation, and it is meant to see that. */
export function awaitsMetadata({ reinvocationPolicy, addsFinalizer, filters }: DescribedBinding): boolean {
  const { labels, annotations, oldOrNewLabels, withoutLabels = [] } = filters;
  const keys = [...Object.keys({ ...labels, ...annotations, ...oldOrNewLabels }), ...withoutLabels];
  return reinvocationPolicy === "IfNeeded" && !addsFinalizer && keys.length > 0;
}

export const anyMetadata = { labels: {}, annotations: {}, oldOrNewLabels: {}, withoutLabels: [] };

/**
 * The API server calls an entry again only if it matched the first time, so this one must take the objects that do not
 * match yet. Most never will, so it fails open.
 */
function withAnyMetadata<Binding extends DescribedBinding>({ binding, version }: Member<Binding>): Member<Binding> {
  return memberOf({ ...binding, filters: { ...binding.filters, ...anyMetadata }, failurePolicy: "Ignore" }, version);
}

/** A binding that names no version takes each request as it was sent, in whichever review leaves it so. */
function membersOf<Binding extends DescribedBinding>(binding: Binding): Member<Binding>[] {
  const { kind, otherVersions = [] } = binding;
  return [kind.version || "*", ...otherVersions].map(version => memberOf(binding, version));
}

export function memberOf<Binding extends DescribedBinding>(binding: Binding, version: string): Member<Binding> {
  const { otherVersions } = binding;
  const sentAs = (versions: readonly string[]): string => isAmong("request.requestResource.version", versions);
  const asSent = otherVersions ? [version === "*" ? `!(${sentAs(otherVersions)})` : sentAs([version])] : [];
  const requests = requestsOf(binding).map(sort => ({ ...sort, tests: [...asSent, ...testsOf(binding, sort)] }));
  return { binding, version, requests };
}
