/** A member is overdue once this one has renewed so often without it. */
const overdueAfter = 4;

/**
 * Tells which members have gone quiet. Silence counts only while this member's own renewals get through: after an
 * outage of the server, the first one back would otherwise take everything.
 */
export class RollCall {
  /** By member: its last beat, and when this member first saw that, by its clock and by its own renewals. */
  #heard = new Map<string, { beat: string | undefined; at: number; renewals: number }>();
  #renewals = 0;

  constructor(
    private readonly self: string,
    private readonly leaseMs: number,
  ) {}

  /** Takes each member's latest beat. */
  call(beats: ReadonlyMap<string, string | undefined>, now: number): { overdue: string[]; expired: string[] } {
    if (beats.get(this.self) !== this.#heard.get(this.self)?.beat) this.#renewals++;
    const renewals = this.#renewals;
    this.#heard = new Map(
      Array.from(beats, ([id, beat]) => {
        const last = this.#heard.get(id);
        return [id, last && last.beat === beat ? last : { beat, at: now, renewals }];
      }),
    );
    const overdue = [...this.#heard].filter(([, last]) => renewals - last.renewals >= overdueAfter);
    return {
      overdue: overdue.map(([id]) => id),
      expired: overdue.filter(([, { at }]) => now - at >= this.leaseMs).map(([id]) => id),
    };
  }
}
