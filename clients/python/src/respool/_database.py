"""One database: its connections, and calls that raise only respool's errors."""

import os
import selectors
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from respool import _errors
from respool._errors import Error, log
from respool._schema import Schema, check_version

Row: TypeAlias = tuple[Any, ...]
Connection: TypeAlias = psycopg.Connection[Row]

MAX_CONNECTIONS = 10
# A server that has vanished is noticed within half a minute. The URL overrides these.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
    "fallback_application_name": "respool",
}


class Unanswered(Error):
    """The call was sent, and may or may not have been committed."""


class Database:
    def __init__(self, url: str, schema: Schema) -> None:
        # A variable that is not set would otherwise mean whatever database is on this machine.
        if not url:
            raise Error("invalid_url", "the connection string is empty", "Give one.")
        try:
            self._parameters: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        except psycopg.Error:
            # Its text may quote the password.
            raise Error(
                "invalid_url",
                "the connection string cannot be read",
                "Write it as postgres://user:password@host:5432/database.",
            ) from None
        self._parameters["client_encoding"] = "UTF8"
        self.schema = schema
        self.label = ""
        """Its address with no secret, once it has answered."""
        self._begin_pool()

    def _begin_pool(self) -> None:
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._permits = threading.Semaphore(MAX_CONNECTIONS)
        self._idle: list[Connection] = []
        self._busy: set[Connection] = set()
        self._is_closed = False

    def connect(self) -> Connection:
        """A connection outside the pool. It prepares nothing, so a pooler may be in between."""
        try:
            connection = psycopg.connect(
                autocommit=True, prepare_threshold=None, **self._parameters
            )
        except psycopg.Error as error:
            raise _errors.from_connecting(str(error)) from error
        self.label = _label_of(connection.info)
        return connection

    def query(self, sql: str, values: Sequence[Any] | None = None) -> list[Row]:
        with self._connection() as connection:
            return self._run(connection, sql, values)

    def query_alone(self, sql: str, values: Sequence[Any] | None = None) -> list[Row]:
        """Under read committed, whatever the database's default, and with no time limit."""
        with self._connection() as connection:
            connection.execute(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0"
            )
            rows = self._run(connection, sql, values)
            connection.execute("COMMIT")
            return rows

    def _run(self, connection: Connection, sql: str, values: Sequence[Any] | None) -> list[Row]:
        cursor = connection.execute(self.schema.qualify(sql).encode(), values, binary=bool(values))
        return cursor.fetchall() if cursor.rownumber is not None else []

    def is_installed(self) -> bool:
        """Fails if the schema is there, and too old or too new."""
        exists = "SELECT FROM pg_tables WHERE schemaname = %s AND tablename = 'migrations'"
        if not self.query(exists, [self.schema.name]):
            return False
        versions = "SELECT max(version), max(oldest_client) FROM respool.migrations"
        check_version(*self.query(versions)[0])
        return True

    def install(self, *, upgrade: bool) -> None:
        with self._connection() as connection:
            connection.execute(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0;"
                f"{self.schema.script(upgrade=upgrade)} COMMIT".encode()
            )

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        if self._process != os.getpid():
            # The parent of a fork goes on using its own.
            self._begin_pool()
        with self._permits:
            connection = self._take()
            was_unreplicated = False

            def note(notice: psycopg.errors.Diagnostic) -> None:
                nonlocal was_unreplicated
                if notice.source_function == "SyncRepWaitForLSN":
                    was_unreplicated = True
                elif notice.severity_nonlocalized == "WARNING":
                    log.warning("%s", notice.message_primary)

            connection.add_notice_handler(note)
            try:
                yield connection
            except psycopg.Error as error:
                raise _translate(error, connection) from error
            except UnicodeError as error:
                raise _errors.invalid_setting("a text is not valid Unicode", "Mend it.") from error
            finally:
                connection.remove_notice_handler(note)
                self._put_back(connection)
            if was_unreplicated:
                cause = "a commit's wait for a synchronous standby was cancelled"
                raise Unanswered("unavailable", cause, "Bring the standby back.")

    def _take(self) -> Connection:
        while True:
            with self._lock:
                connection = self._idle.pop() if self._idle else None
            if connection is None:
                connection = self.connect()
            elif _has_heard_something(connection):
                # The server has ended it. Using it would make the outcome of a call unknown.
                connection.close()
                continue
            with self._lock:
                self._busy.add(connection)
            return connection

    def _put_back(self, connection: Connection) -> None:
        with self._lock:
            self._busy.discard(connection)
            if connection.info.transaction_status == TransactionStatus.IDLE and not self._is_closed:
                self._idle.append(connection)
                return
        connection.close()

    def interrupt(self) -> None:
        """Ends the calls under way, for which a server that hangs would never give an answer."""
        with self._lock:
            for connection in self._busy:
                with (
                    suppress(OSError, psycopg.Error),
                    socket.socket(fileno=os.dup(connection.fileno())) as twin,
                ):
                    twin.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with self._lock:
            idle, self._idle, self._is_closed = self._idle, [], True
        for connection in idle:
            connection.close()


def _label_of(info: psycopg.ConnectionInfo) -> str:
    if info.host.startswith("/"):
        return f"{info.host.rstrip('/')}/{info.dbname}"
    host = f"[{info.host}]" if ":" in info.host else info.host
    return f"{host}:{info.port}/{info.dbname}"


def _has_heard_something(connection: Connection) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(connection.fileno(), selectors.EVENT_READ)
        return bool(selector.select(0))


def _translate(error: psycopg.Error, connection: Connection) -> Error:
    if ours := _errors.own_error(error):
        return ours
    # A procedure can be cancelled after its commit.
    if connection.broken or error.sqlstate == "57014":
        cause = f"the database did not answer: {' '.join(str(error).split())}"
        return Unanswered("unavailable", cause, "Try again.", error.sqlstate)
    if error.sqlstate is None:
        return _errors.invalid_setting(str(error), "Check the names and values that were given.")
    return _errors.from_server(error.sqlstate, error.diag.message_primary or "")
