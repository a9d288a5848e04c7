/** Payloads as bytes: JSON, checked by a schema if there is one, or a codec of the user's. */

import { RespoolError, invalidSetting, textOf } from "./errors.js";
import { parse, stringify } from "./json.js";

/** Turns payloads into bytes and back, for a format such as Protobuf. */
export interface Codec<T> {
  encode(payload: T): Uint8Array;
  decode(data: Uint8Array): T;
}

/** Payloads as they are. */
export const bytes: Codec<Uint8Array> = { encode: (payload) => payload, decode: (data) => data };

const utf8 = new TextDecoder("utf-8", { fatal: true });
const json: Codec<unknown> = {
  encode: (payload) => Buffer.from(stringify(payload)),
  decode: (data) => parse(utf8.decode(data)),
};

type Validation<T> = { value: T; issues?: undefined } | { issues: readonly Issue[] };

interface Issue {
  message: string;
  path?: readonly (PropertyKey | { key: PropertyKey })[] | undefined;
}

/** A schema of Zod, Valibot, ArkType or any other library that follows Standard Schema. */
interface StandardSchema<Input, Output> {
  "~standard": {
    validate: (value: unknown) => Validation<Output> | Promise<Validation<Output>>;
    types?: { input: Input; output: Output } | undefined;
  };
}

export interface PayloadOptions<T, Input = T> {
  /** Checks each payload that is produced or read. A handler gets its output. */
  schema?: StandardSchema<Input, T>;
  /** Default: JSON, in which a large number is a `bigint` or an `ExactNumber`. */
  codec?: Codec<Input>;
  /** The payload version that it produces, and the newest that it reads. */
  version?: number;
  /** For each older version, what makes today's payload of its JSON, or else of its bytes. */
  upcasters?: Record<number, (old: never) => Input>;
}

/** A stream's codec, with the versions that it knows. */
export class Payloads<T, Input = never> {
  readonly version?: number;
  readonly maxVersion: number | null;
  readonly #options: PayloadOptions<T, unknown>;
  readonly #codec: Codec<unknown>;

  constructor(options: PayloadOptions<T, Input>) {
    const { schema, codec, version, upcasters = {} } = options;
    const isOlder = (old: string) => Number(old) >= 1 && Number(old) < (version ?? 1);
    if ((version ?? 1) < 1 || !Object.keys(upcasters).every(isOlder)) {
      throw invalidSetting(
        "versions count from 1, and an upcaster is for one below the stream's own",
        "Give the stream its `version`.",
      );
    }
    this.#options = options;
    this.#codec = codec ?? json;
    this.version = version;
    const isTyped = schema ?? (codec && (codec as Codec<unknown>) !== bytes);
    this.maxVersion = version ?? (isTyped ? 1 : null);
  }

  async encode(payload: Input): Promise<Buffer> {
    try {
      await this.#validate(payload);
      return Buffer.from(this.#codec.encode(payload));
    } catch (error) {
      const reason = `the payload cannot be encoded: ${textOf(error)}`;
      throw new RespoolError("invalid_message", reason, "Mend it.", undefined, error);
    }
  }

  /** Throws whatever the codec, an upcaster or the schema does. Only a schema makes it a promise. */
  decode(data: Uint8Array, version: number): T | Promise<T> {
    const upcast = this.#options.upcasters?.[version];
    if (!upcast) {
      return this.#validate(this.#codec.decode(data));
    }
    return this.#validate(upcast((this.#codec === json ? json.decode(data) : data) as never));
  }

  #validate(value: unknown): T | Promise<T> {
    const result = this.#options.schema?.["~standard"].validate(value);
    if (!result) {
      return value as T;
    }
    return result instanceof Promise ? result.then(validated) : validated(result);
  }
}

function validated<T>(result: Validation<T>): T {
  if (!result.issues) {
    return result.value;
  }
  const describe = ({ path = [], message }: Issue) => {
    const names = path.map((step) => String(typeof step === "object" ? step.key : step));
    return names.length > 0 ? `${names.join(".")}: ${message}` : message;
  };
  throw new TypeError(result.issues.map(describe).join("; "));
}
