import { isDeepStrictEqual } from "node:util";
import { atOnce, copy, readable, type KubernetesObject } from "@keelson/client";
import { isFields, schemaOf, versionOf, type Crd, type Fields, type Schema } from "../crd.js";
import { annotationsOf, differences, readKept, restored, type Kept, type Origin } from "./kept.js";
import { containers, defaults, filled, placeholders, pruned, withEmpties } from "./shape.js";

/** The ways from an older version to the current one, and back. */
export interface Steps {
  up(old: Fields): Fields;
  down(current: Fields): Fields;
}

/** An object's `spec` and `status` in one version, and the fields of other versions that it carries. */
interface Form {
  version: string;
  content: Fields;
  kept: Kept[];
}

/** The API server's limit for all of an object's annotations. */
const annotationBytes = 262_144;

function bytesOf(annotations: Record<string, string>): number {
  return Buffer.byteLength(Object.entries(annotations).flat().join(""));
}

/** Converts between a kind's versions, always by way of the current one. */
export class Converter {
  readonly #crd: Crd;
  readonly #current: string;
  readonly #older: Record<string, Steps>;

  constructor(crd: Crd, current: string, older: Record<string, Steps>) {
    this.#crd = crd;
    this.#current = current;
    this.#older = older;
  }

  convert(object: KubernetesObject, to: string): KubernetesObject {
    const { apiVersion = "", kind, metadata, ...rest } = object;
    const from = apiVersion.slice(apiVersion.indexOf("/") + 1);
    const unknown = [from, to].find(version => !versionOf(this.#crd, version));
    if (unknown !== undefined) throw new Error(`this release has no version "${unknown}"`);
    if (from === to) return copy(object);

    const content = withEmpties(rest, this.#schema(from)) as Fields;
    const [kept, others] = readKept(metadata?.annotations ?? {});
    const form = this.#move(this.#move(this.#rebased({ version: from, content, kept }), this.#current), to);

    let annotations = { ...others, ...annotationsOf(form.kept, version => this.#schema(version)) };
    // Parts take more room, and must leave some for others.
    if (bytesOf(annotations) > annotationBytes / 4) annotations = { ...others, ...annotationsOf(form.kept) };
    const bytes = bytesOf(annotations);
    if (bytes > annotationBytes) {
      throw new Error(`what ${to} has no place for needs ${bytes} bytes of annotations, of ${annotationBytes} allowed`);
    }
    const converted: NonNullable<typeof metadata> = { ...metadata, annotations };
    if (bytes === 0) delete converted.annotations;
    return { apiVersion: `${this.#crd.spec.group}/${to}`, kind, metadata: converted, ...form.content };
  }

  /** One of the two versions is the current one. */
  #move(form: Form, to: string): Form {
    const { version: from, content: source } = form;
    if (from === to) return form;
    const back = (content: Fields): Fields => this.#step(content, to, from);
    const waiting = form.kept.filter(({ of }) => of === to);
    const forth = (content: Fields): Fields => this.#step(content, from, to);
    const content = restored(forth(source), waiting, this.#schema(to), this.#origin(form, back, forth));
    const lost = differences(source, back(content)).map(each => ({ of: from, in: to, ...each }));
    return { version: to, content, kept: [...form.kept.filter(({ of }) => of !== to && of !== from), ...lost] };
  }

  /** Restates what an earlier release kept of its current version, which is an older one by now. */
  #rebased(form: Form): Form {
    const { version: from, content: source } = form;
    const current = this.#current;
    if (from === current) return form;
    const vias = new Set(form.kept.filter(each => each.in === from).map(({ of }) => of));
    let { kept } = form;
    for (const via of vias) {
      if (via === current || !versionOf(this.#crd, via)) continue;
      const up = (content: Fields): Fields => this.#step(content, via, current);
      const back = (content: Fields): Fields => this.#step(up(content), current, from);
      const forth = (content: Fields): Fields => this.#step(this.#step(content, from, current), current, via);
      const plain = forth(source);
      const waiting = kept.filter(({ of }) => of === via);
      const content = restored(plain, waiting, this.#schema(via), this.#origin(form, back, forth));
      kept = [
        ...differences(up(content), up(plain)).map(each => ({ of: current, in: from, ...each })),
        ...differences(content, this.#step(up(content), current, via)).map(each => ({ of: via, in: current, ...each })),
        ...kept.filter(({ of }) => of !== via),
      ];
    }
    return { ...form, kept };
  }

  /** With defaults on both sides, since a field that is put back may turn a part of an object into a whole one. */
  #origin({ version, content }: Form, back: Origin["back"], forth: Origin["forth"]): Origin {
    const schema = this.#schema(version);
    const complete = (fields: Fields): Fields => filled(fields, schema, defaults) as Fields;
    return { source: complete(content), schema, back: fields => complete(back(fields)), forth };
  }

  /**
   * Server-side apply also converts parts of objects, to learn who owns which field. Those lack what the types promise,
   * and each field that is added to them would count as owned. So as little is added as lets the function run.
   */
  #step(content: Fields, from: string, to: string): Fields {
    const [name, steps] = to === this.#current ? (["up", from] as const) : (["down", to] as const);
    const run = (input: unknown): Fields => {
      const { spec, status } = atOnce("it", this.#older[steps]![name](copy(input) as Fields)) ?? {};
      if (!isFields(spec)) throw new TypeError("it must return { spec }");
      const { conditions, observedGeneration } = (content.status ?? {}) as Fields;
      const carried = content.status && (status ? { conditions, observedGeneration, ...status } : content.status);
      return pruned(JSON.parse(JSON.stringify({ spec, status: carried })), this.#schema(to)) as Fields;
    };
    const whole = filled(content, this.#schema(from), placeholders);
    try {
      if (isDeepStrictEqual(whole, content)) return filled(run(content), this.#schema(to), defaults) as Fields;
      try {
        return run(filled(content, this.#schema(from), containers));
      } catch {
        return run(whole);
      }
    } catch (cause) {
      const error = readable(cause);
      throw new Error(`${name} of ${steps} failed: ${error instanceof Error ? error.message : String(error)}`, {
        cause,
      });
    }
  }

  #schema(version: string): Schema {
    return schemaOf(versionOf(this.#crd, version));
  }
}
