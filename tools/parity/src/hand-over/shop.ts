import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../../../bench/src/api.js";
import type { Stage } from "../stage.js";

const orders = "/api/v1/namespaces/shop/configmaps";
const ledger = "/api/v1/namespaces/ledger/configmaps";

export interface Stocktake {
  at: number;
  /** The schedule's saved state, as the job saw it. */
  state: { completions?: number };
}

/** The module of project/, as its users see it through the API server. */
export class Shop {
  constructor(readonly stage: Stage) {}

  async order(name: string): Promise<void> {
    const { metadata } = await this.stage.api("POST", orders, { metadata: { name, labels: { order: "" } } });
    assert.deepEqual(metadata.finalizers, ["pepr.dev/finalizer"]);
  }

  async cancel(name: string): Promise<void> {
    await this.stage.api("DELETE", `${orders}/${name}`);
  }

  /** Waits until a watcher other than the process `notBy` has reconciled the order. */
  async ticket(name: string, notBy?: string): Promise<{ ticket: string; pid: string }> {
    const path = `${ledger}/ticket-${name}`;
    const isThere = async (): Promise<boolean> =>
      (await this.stage.exists(path)) && (await this.stage.api("GET", path)).data.pid !== notBy;
    await until(`the ticket of ${name}`, isThere, 100);
    return (await this.stage.api("GET", path)).data;
  }

  /** Waits until the order is gone, and gives the ticket that its clean-up found in the store. */
  async receipt(name: string): Promise<string> {
    await until(`${name} to be finalized`, async () => !(await this.stage.exists(`${orders}/${name}`)), 100);
    return (await this.stage.api("GET", `${ledger}/receipt-${name}`)).data.ticket;
  }

  /** What an admission replica finds in the store. */
  async ask(name: string): Promise<string | undefined> {
    const question = { metadata: { generateName: "question-", labels: { question: name } } };
    return (await this.stage.api("POST", `${orders}?dryRun=All`, question)).metadata.annotations?.ticket;
  }

  /** Throws unless both webhooks answer. */
  async checkAdmission(): Promise<void> {
    assert.equal(await this.ask("nobody"), "none");
    const forbidden = { metadata: { name: "forbidden", labels: { forbidden: "" } } };
    await assert.rejects(this.stage.api("POST", `${orders}?dryRun=All`, forbidden), /not for sale/);
  }

  admits(): Promise<void> {
    return until(
      "admission",
      () =>
        this.checkAdmission().then(
          () => true,
          () => false,
        ),
      200,
    );
  }

  /** Checks admission again and again during `work`, and gives how often. */
  async admitsThroughout(work: () => Promise<void>): Promise<number> {
    let working = true;
    let checks = 0;
    const check = async (): Promise<void> => {
      for (; working; checks++) await Promise.all([this.checkAdmission(), sleep(50)]);
    };
    await Promise.all([work().finally(() => (working = false)), check()]);
    return checks;
  }

  async stocktakes(): Promise<Stocktake[]> {
    const items: { metadata: { name: string }; data: { state: string } }[] = (await this.stage.api("GET", ledger))
      .items;
    return items.flatMap(({ metadata, data }) => {
      const [, at] = /^stocktake-(\d+)$/.exec(metadata.name) ?? [];
      return at ? [{ at: Number(at), state: JSON.parse(data.state) as Stocktake["state"] }] : [];
    });
  }
}
