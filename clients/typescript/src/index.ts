/** Durable message streams with consumer groups on plain PostgreSQL. Begin with {@link connect}. */

export { connect, migrate, type Client, type ConnectOptions } from "./client.js";
export { bytes, type Codec, type PayloadOptions } from "./codec.js";
export type { Batch, Delivery } from "./delivery.js";
export type { Draft, ProduceOptions } from "./draft.js";
export { RespoolError } from "./errors.js";
export type { Group, GroupStatus } from "./group.js";
export { ExactNumber } from "./json.js";
export type { Consumed, ConsumeOptions } from "./member/options.js";
export type { Message } from "./message.js";
export { Delay, GiveUp, Stop, Uncertain } from "./outcomes.js";
export { migrationSql } from "./schema.js";
export type { GroupChanges, GroupSettings, StreamSettings } from "./settings.js";
export type { Stream, Within } from "./stream.js";
export type { Transaction } from "./transactions.js";
