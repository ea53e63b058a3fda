import { paths, type Cluster } from "../cluster.js";
import { send } from "../http.js";
import { group } from "../names.js";
import type { Random } from "../random.js";
import type { Rig } from "../rig.js";

const mostSites = 12;

/** Creates, changes and deletes sites, and notes when each one has really gone. */
export class Sites {
  /** Uids by name. No name is used twice. */
  readonly #known = new Map<string, string>();
  #steps = 0;

  constructor(
    private readonly rig: Rig,
    private readonly random: Random,
  ) {}

  readonly step = async (): Promise<void> => {
    const { cluster, record } = this.rig;
    const text = String(++this.#steps);
    const sites = await this.look();
    const lost = sites.filter(({ metadata, spec }) => spec?.added !== metadata.name);
    record("sitesRead", { count: sites.length, lost: lost.map(({ metadata }) => metadata.name) });
    const live = sites.filter(({ metadata }) => !metadata.deletionTimestamp);
    if (live.length < 4 && sites.length < mostSites) {
      const name = `site-${text}`;
      const spec = { text, failures: this.random.between(0, 2), added: name };
      const site = await cluster.create(paths.sites, {
        apiVersion: `${group}/v1`,
        kind: "Site",
        metadata: { name },
        spec,
      });
      this.#known.set(name, site.metadata.uid);
    } else if (live.length > 0) {
      const { name, uid, resourceVersion } = this.random.pick(live).metadata;
      const path = `${paths.sites}/${name}`;
      if (!this.random.oneIn(3)) return void (await send(cluster.access, "PATCH", path, { spec: { text } }));
      // Without a precondition, the server overlooks a finalizer that is added while it handles the deletion.
      const answer = await send(cluster.access, "DELETE", path, { preconditions: { resourceVersion } });
      if (answer.status === 200)
        record("siteDeleted", { uid, name, held: answer.text.includes('"deletionTimestamp"') });
    }
  };

  /** Lists the sites, and records those that have gone. */
  async look(): ReturnType<Cluster["list"]> {
    const sites = await this.rig.cluster.list(paths.sites);
    for (const [name, uid] of this.#known) {
      if (sites.some(({ metadata }) => metadata.uid === uid)) continue;
      this.#known.delete(name);
      this.rig.record("siteGone", { uid, name });
    }
    return sites;
  }

  /** The living sites whose child or status is not what their spec asks for. */
  async stale(): Promise<string[]> {
    const sites = await this.look();
    const children = await this.rig.cluster.list(paths.children);
    return sites
      .filter(({ metadata: { name, deletionTimestamp }, spec, status }) => {
        const child = children.find(({ metadata }) => metadata.name === name);
        return !deletionTimestamp && (status?.text !== spec?.text || child?.data?.text !== spec?.text);
      })
      .map(({ metadata }) => metadata.name);
  }
}
