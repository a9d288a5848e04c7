"""Running a statement in a transaction of the caller's, whichever library that belongs to.

Each library is known by its methods, so that none has to be installed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import psycopg
from psycopg.pq import TransactionStatus

from respool._errors import Error, invalid_setting, own_error

Transaction: TypeAlias = Any
"""A psycopg connection or cursor, a SQLAlchemy session or connection, or a Django connection."""


@dataclass(frozen=True)
class Statement:
    """`sql` has `{}` for each of the `values`. They travel as text, as every driver can do."""

    sql: str
    values: tuple[str | None, ...]

    def with_percents(self) -> str:
        return self.sql.format(*["CAST(%s AS text)"] * len(self.values))

    def for_sqlalchemy(self) -> tuple[Any, dict[str, str | None]]:
        from sqlalchemy import text

        values = {f"p{n}": value for n, value in enumerate(self.values)}
        return text(self.sql.format(*(f"CAST(:{name} AS text)" for name in values))), values


def run(within: Transaction, statement: Statement) -> None:
    with _own_errors():
        if isinstance(within, psycopg.Cursor):
            within = within.connection
        if isinstance(within, psycopg.Connection):
            _require_transaction(_is_in_transaction(within))
            within.execute(statement.with_percents().encode(), statement.values)
        elif hasattr(within, "in_atomic_block"):
            _require_transaction(not within.get_autocommit())
            with within.cursor() as cursor:
                cursor.execute(statement.with_percents(), statement.values)
        elif hasattr(within, "scalars") and not hasattr(within, "stream"):
            connection = within if hasattr(within, "dialect") else within.connection()
            _require_transaction(not connection.connection.dbapi_connection.autocommit)
            within.execute(*statement.for_sqlalchemy())
        else:
            raise _unknown(within, "respool.asyncio is for those of asyncio.")


async def run_async(within: Transaction, statement: Statement) -> None:
    with _own_errors():
        if isinstance(within, psycopg.AsyncCursor):
            within = within.connection
        if isinstance(within, psycopg.AsyncConnection):
            _require_transaction(_is_in_transaction(within))
            await within.execute(statement.with_percents().encode(), statement.values)
        elif hasattr(within, "scalars") and hasattr(within, "stream"):
            connection = within if hasattr(within, "dialect") else await within.connection()
            raw = await connection.get_raw_connection()
            _require_transaction(not raw.dbapi_connection.autocommit)
            await within.execute(*statement.for_sqlalchemy())
        else:
            raise _unknown(within, "Here it has to be one for asyncio.")


def run_script(connection: Transaction, script: str) -> None:
    """With no parameters, so that no library takes a % or a : in it for one."""
    with _own_errors():
        if hasattr(connection, "exec_driver_sql"):
            connection.exec_driver_sql(script, execution_options={"no_parameters": True})
        elif hasattr(connection, "cursor"):
            with connection.cursor() as cursor:
                cursor.execute(script)
        else:
            raise _unknown(connection, "A session will not do here.")


def _is_in_transaction(connection: psycopg.Connection[Any] | psycopg.AsyncConnection[Any]) -> bool:
    return not connection.autocommit or connection.info.transaction_status != TransactionStatus.IDLE


def _require_transaction(is_open: bool) -> None:
    if not is_open:
        raise invalid_setting(
            "the connection is in no transaction, so this would commit apart from your own work",
            "Begin one first, as with `connection.transaction()` or `transaction.atomic()`.",
        )


def _unknown(within: object, hint: str) -> Error:
    return invalid_setting(
        f"respool cannot work within a {type(within).__name__}",
        f"Pass a connection of psycopg 3, SQLAlchemy or Django. {hint}",
    )


@contextmanager
def _own_errors() -> Iterator[None]:
    """The library's other errors stay as they are, for the caller's own handling."""
    try:
        yield
    except Exception as error:
        if ours := own_error(error):
            raise ours from error
        raise
