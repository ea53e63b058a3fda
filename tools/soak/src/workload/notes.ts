import { shardOf } from "../checks/by-shard.js";
import { paths } from "../cluster.js";
import { factsOf, now, type Phase } from "../history.js";
import { namespaces } from "../names.js";
import type { Random } from "../random.js";
import type { Rig } from "../rig.js";
import { until } from "../wait.js";

/** Creates, changes and deletes notes. A few names are busy, so that calls queue; the rest are left to their retries. */
export function notes({ cluster, history, record, signal }: Rig, random: Random): () => Promise<void> {
  const uids = new Map<string, string>();
  let seq = 0;
  let read = 0;
  let victim: string | undefined;
  /** A shard is in nobody's hands for too short a time to be hit by chance, so its oldest note is deleted on purpose. */
  const findVictim = (): boolean => {
    const given = factsOf(history.slice(read), "paused").flatMap(({ gave, shards = [] }) => (gave ? shards : []));
    read = history.length;
    victim = [...uids.keys()].find(name => given.includes(shardOf(namespaces.notes, name)));
    return victim !== undefined;
  };
  return async () => {
    await until(findVictim, { limitMs: 200, everyMs: 10, signal });
    const drawn = random.oneIn(2) ? `busy-${random.between(1, 2)}` : `quiet-${random.between(1, 30)}`;
    const name = victim ?? drawn;
    const failures = String(random.pick([0, 0, 0, 0, 1, 1, 2, "permanent"]));
    const data = { seq: String(++seq), workMs: String(random.between(0, 400)), failures, text: "é€😀".repeat(20) };
    const deletes = random.oneIn(4) || victim !== undefined;
    const at = now();

    let uid = uids.get(name);
    let phase: Phase;
    if (uid === undefined) {
      phase = "ADDED";
      uid = (await cluster.create(paths.notes, { metadata: { name }, data })).metadata.uid;
      uids.set(name, uid);
    } else if (deletes) {
      phase = "DELETED";
      await cluster.insist("DELETE", `${paths.notes}/${name}`, undefined, 404);
      uids.delete(name);
    } else {
      phase = "MODIFIED";
      await cluster.insist("PATCH", `${paths.notes}/${name}`, { data });
    }
    record("note", { at, seq, name, uid, phase });
  };
}
