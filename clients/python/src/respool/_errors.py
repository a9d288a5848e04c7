"""respool's error, and how a driver's becomes one."""

import logging

log = logging.getLogger("respool")

OURS = "RS000"
_REFUSED_LOGIN = ("authentication failed", "no pg_hba.conf entry", "does not exist", "no password")


class Error(Exception):
    """Something that respool refused or could not do.

    `code` is one of the stable codes that every language shares, such as `unknown_stream`.
    """

    def __init__(self, code: str, cause: str, next_step: str, sqlstate: str | None = None) -> None:
        super().__init__(code, cause, next_step, sqlstate)
        self.code = code
        self.cause = cause
        self.next_step = next_step
        self.sqlstate = sqlstate

    @property
    def is_transient(self) -> bool:
        """Whether the same call may succeed shortly."""
        return self.code == "unavailable"

    def __str__(self) -> str:
        return f"{self.cause} ({self.code}). {self.next_step}"


def invalid_setting(cause: str, next_step: str = "Choose a value within that range.") -> Error:
    return Error("invalid_setting", cause, next_step)


def own_error(error: BaseException | None) -> Error | None:
    """The error that respool's SQL raised, however many libraries have wrapped it."""
    while error is not None:
        if diagnosis := getattr(error, "diag", None):  # psycopg 2 and 3
            if diagnosis.sqlstate == OURS:
                hint = diagnosis.message_hint or ""
                return Error(diagnosis.message_detail, diagnosis.message_primary, hint, OURS)
        elif getattr(error, "sqlstate", None) == OURS and hasattr(error, "hint"):  # asyncpg
            fields = vars(error)
            return Error(fields["detail"], fields["message"], fields["hint"] or "", OURS)
        error = error.__cause__
    return None


def from_server(state: str, message: str) -> Error:
    cause = f"PostgreSQL said: {message} (SQLSTATE {state})"
    if state == "3F000" or (state == "42883" and message.startswith("procedure ")):
        code, next_step = "not_installed", "Check the URL, or register a stream."
        cause = "this database has no respool schema, and so no streams"
    elif state == "42501":
        code, next_step = "permission_denied", "Have the schema's owner give this role a grant."
    elif state in ("25006", "55P03", "25P03", "25P04") or state[:2] in ("08", "40", "53", "57"):
        code, next_step = "unavailable", "Try again."
    elif state[:2] == "22":
        code, next_step = "invalid_setting", "Check the names, times and numbers that were given."
    else:
        code, next_step = "database", "See the server's log."
    return Error(code, cause, next_step, state)


def from_connecting(message: str) -> Error:
    """libpq gives no SQLSTATE for a connection that never began."""
    cause = " ".join(message.split())
    if any(words in message for words in _REFUSED_LOGIN):
        return Error("login_failed", cause, "Check the user, password and database in the URL.")
    return Error("unavailable", cause, "Check that the server runs and the URL is right.")
