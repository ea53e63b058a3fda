import type { Client, Resource } from "@keelson/client";
import { UserError } from "../output.js";

interface Discovery {
  items?: {
    metadata?: { name?: string };
    /** The preferred one comes first. */
    versions?: {
      version: string;
      resources?: { resource: string; responseKind?: { kind: string }; scope: string; shortNames?: string[] }[];
    }[];
  }[];
}

const accept = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/** The kind that a name, a plural or a short name stands for, with or without `.group` or `.version.group`. The core group wins a tie. */
export async function findKind(client: Client, given: string): Promise<Resource> {
  const [, word, wantedGroup] = /^([^.]*)(?:\.(.+))?$/s.exec(given.toLowerCase()) ?? [];
  const lists = ["/api", "/apis"].map(path => client.request<Discovery>({ method: "GET", path, headers: { accept } }));
  const found = (await Promise.all(lists))
    .flatMap(({ items = [] }) => items)
    .flatMap(({ metadata: { name: group = "" } = {}, versions = [] }) => {
      const names = [group, ...versions.map(({ version }) => `${version}.${group}`)];
      if (wantedGroup !== undefined && !names.includes(wantedGroup)) return [];
      const served = versions.flatMap(({ version, resources = [] }) =>
        resources.flatMap(({ resource: plural, responseKind: { kind = "" } = {}, scope, shortNames = [] }) => {
          if (![kind.toLowerCase(), plural, ...shortNames].includes(word!)) return [];
          const apiVersion = group ? `${group}/${version}` : version;
          return { group, version, kind, plural, apiVersion, namespaced: scope === "Namespaced" };
        }),
      );
      return served.slice(0, 1);
    });
  const [first] = found;
  if (!first) throw new UserError(`The cluster has no kind "${given}"; kubectl api-resources lists those that it has`);
  if (found.length === 1 || first.group === "") return first;
  const names = found.map(({ plural, group }) => `${plural}.${group}`);
  throw new UserError(`"${given}" is the name of several kinds; give one of ${names.join(", ")}`);
}
