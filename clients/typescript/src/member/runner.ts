/** Calling the handler. */

import type { Payloads } from "../codec.js";
import { Batch, Delivery } from "../delivery.js";
import { AT, payloadOf, undecodable } from "../message.js";
import { GiveUp, asError } from "../outcomes.js";
import { type OpenTelemetry, handling } from "../trace.js";
import type { Call } from "./call.js";
import type { LeasedBatch } from "./leased.js";

export class Runner<T> {
  constructor(
    private readonly handler: (argument: never) => unknown,
    private readonly payloads: Payloads<T>,
    private readonly openTelemetry: OpenTelemetry | undefined,
  ) {}

  /**
   * Runs the batch's calls one after another, until none can start. It resolves to false if its
   * call has timed out, so that its slot is another's by now.
   */
  async runSlot(batch: LeasedBatch): Promise<boolean> {
    for (let call = batch.take(); call; call = batch.take()) {
      batch.finish(call, await this.#run(call));
      if (call.isAbandoned) {
        return false;
      }
    }
    return true;
  }

  async #run(call: Call): Promise<Error | undefined> {
    const deliveries: Delivery<T>[] = [];
    for (const row of call.rows) {
      try {
        const decoded = payloadOf(row, this.payloads);
        const payload = decoded instanceof Promise ? await decoded : decoded;
        if (!call.holdsBack(row)) {
          deliveries.push(new Delivery(row, payload, call));
        }
      } catch (error) {
        call.fail(row, new GiveUp(undecodable(row, error).reason));
      }
    }
    const [first] = deliveries;
    try {
      if (first && call.isBatch) {
        await this.handler(new Batch(deliveries, call) as never);
      } else if (this.openTelemetry && first?.row[AT.headers]) {
        const names = { stream: first.stream, group: first.group };
        await handling(this.openTelemetry, names, first.headers, () =>
          this.handler(first as never),
        );
      } else if (first) {
        await this.handler(first as never);
      }
      return undefined;
    } catch (thrown) {
      return asError(thrown);
    }
  }
}
