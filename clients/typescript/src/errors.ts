/** respool's error, and how a driver's becomes one. */

const OURS = "RS000";

/** Something that respool refused or could not do. */
export class RespoolError extends Error {
  override name = "RespoolError";

  constructor(
    /** One of the stable codes that every language shares, such as `unknown_stream`. */
    readonly code: string,
    /** What is wrong. */
    readonly reason: string,
    readonly nextStep: string,
    readonly sqlstate?: string,
    cause?: unknown,
  ) {
    super(`${reason} (${code}). ${nextStep}`, cause === undefined ? {} : { cause });
  }

  /** Whether the same call may succeed shortly. */
  get isTransient(): boolean {
    return this.code === "unavailable";
  }
}

/** The call was sent, and may or may not have been committed. */
export class Unanswered extends RespoolError {
  constructor(reason: string, cause?: unknown) {
    super("unavailable", reason, "Try again.", undefined, cause);
  }
}

export function invalidSetting(reason: string, nextStep = "Choose a value within that range.") {
  return new RespoolError("invalid_setting", reason, nextStep);
}

export function textOf(error: unknown): string {
  return error instanceof Error ? error.message || error.name : String(error);
}

interface Wrapped {
  code?: string;
  message?: string;
  detail?: string;
  hint?: string;
  cause?: Wrapped;
  meta?: { driverAdapterError?: Wrapped };
}

/** The error that respool's SQL raised, however many libraries have wrapped it. */
export function ownError(error: unknown): RespoolError | undefined {
  let inner = error as Wrapped | undefined;
  for (let depth = 0; inner && depth < 5; depth++) {
    if (inner.code === OURS && inner.detail) {
      return new RespoolError(inner.detail, inner.message ?? "", inner.hint ?? "", OURS, error);
    }
    inner = inner.meta?.driverAdapterError ?? inner.cause;
  }
  return undefined;
}

export function fromServer(state: string, error: Error): RespoolError {
  const said = `PostgreSQL said: ${error.message} (SQLSTATE ${state})`;
  const as = (code: string, nextStep: string, reason = said) =>
    new RespoolError(code, reason, nextStep, state, error);
  if (state === "3F000" || (state === "42883" && error.message.startsWith("procedure "))) {
    const reason = "this database has no respool schema, and so no streams";
    return as("not_installed", "Check the URL, or register a stream.", reason);
  } else if (state === "42501") {
    return as("permission_denied", "Have the schema's owner give this role a grant.");
  } else if (/^(28|3D000)/.test(state)) {
    return as("login_failed", "Check the user, password and database in the URL.");
  } else if (/^(08|40|53|57|25006|55P03|25P0[34])/.test(state)) {
    return as("unavailable", "Try again.");
  } else if (state.startsWith("22")) {
    return as("invalid_setting", "Check the names, times and numbers that were given.");
  }
  return as("database", "See the server's log.");
}
