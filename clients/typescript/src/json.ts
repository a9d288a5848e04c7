/** JSON in which no number loses a digit. */

import { randomUUID } from "node:crypto";

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/;
/** Any 15 digits fit into a `number`, unless an exponent takes them out of range. */
const MAY_NOT_FIT = /(^|[:,[\s])-?\d([\d.]{15}|[\d.]*[eE][-+]?\d{3})/;
// `JSON` can neither read nor write a number of ours, so they pass as a string that no payload has.
const MARK = randomUUID();
const MARKED = new RegExp(`"${MARK}([^"]*)"`, "g");

/** A number with a fraction or an exponent that no `number` holds. A whole one is a `bigint`. */
export class ExactNumber {
  constructor(readonly text: string) {
    if (!NUMBER.test(text)) {
      throw new SyntaxError("that is no number as JSON writes one");
    }
  }

  toString(): string {
    return this.text;
  }
}

export function parse(text: string): unknown {
  const parsed: unknown = JSON.parse(text);
  if (!MAY_NOT_FIT.test(text)) {
    return parsed;
  }
  const marked = markNumbers(text);
  return marked === text ? parsed : JSON.parse(marked, unmark);
}

/** `text` is valid JSON. */
function markNumbers(text: string): string {
  let isInString = false;
  return text.replace(/\\.|"|-?\d[-+.\deE]*/g, (token) => {
    isInString = isInString !== (token === '"');
    return isInString || token === '"' || fits(token) ? token : `"${MARK}${token}"`;
  });
}

function fits(token: string): boolean {
  const number = Number(token);
  if (!/[.eE]/.test(token)) {
    return Number.isSafeInteger(number);
  }
  const digits = (text: string) => text.replace(/[eE].*|[-.]/g, "").replace(/^0+|0+$/g, "");
  return Number.isFinite(number) && digits(String(number)) === digits(token);
}

function unmark(_: string, value: unknown): unknown {
  if (typeof value !== "string" || !value.startsWith(MARK)) {
    return value;
  }
  const token = value.slice(MARK.length);
  return /[.eE]/.test(token) ? new ExactNumber(token) : BigInt(token);
}

export function stringify(payload: unknown): string {
  const text = JSON.stringify(payload, (_, value: unknown) => {
    if (typeof value === "number" && !Number.isFinite(value)) {
      throw new TypeError(`JSON has no ${value}`);
    } else if (value instanceof Map || value instanceof Set) {
      throw new TypeError("JSON would write a Map or a Set as empty");
    } else if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER) {
      // As plain digits it would be read as a bigint.
      return `${MARK}${value.toExponential()}`;
    }
    const isExact = typeof value === "bigint" || value instanceof ExactNumber;
    return isExact ? `${MARK}${value.toString()}` : value;
  }) as string | undefined;
  if (text === undefined) {
    throw new TypeError(`JSON has no ${typeof payload}`);
  }
  return text.replace(MARKED, "$1");
}
