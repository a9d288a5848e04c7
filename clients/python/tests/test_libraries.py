"""Producing, committing and installing within the transactions of the real libraries."""

import asyncio
from contextlib import asynccontextmanager, contextmanager, suppress

import django
import psycopg
import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from django import db
from django.conf import settings
from django.db import migrations
from django.db.migrations.state import ProjectState
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import NullPool, create_engine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

import respool

settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql"}})
django.setup()


class RollBack(Exception):
    pass


def engine_at(url, create=create_engine, driver="psycopg", **options):
    parts = conninfo_to_dict(url)
    if driver == "asyncpg":
        parts = {"database": parts.pop("dbname")} | parts
    return create(f"postgresql+{driver}://", connect_args=parts, poolclass=NullPool, **options)


@contextmanager
def django_at(url):
    parts = conninfo_to_dict(url)
    db.connection.settings_dict.update(NAME=parts.pop("dbname"), OPTIONS=parts)
    try:
        yield db.connection
    finally:
        db.connection.close()


@contextmanager
def transaction(library, url):
    match library:
        case "psycopg":
            with psycopg.connect(url) as connection:
                yield connection
        case "psycopg cursor":
            with psycopg.connect(url, autocommit=True) as connection, connection.transaction():
                yield connection.cursor()
        case "SQLAlchemy connection":
            with engine_at(url).begin() as connection:
                yield connection
        case "SQLAlchemy session":
            with Session(engine_at(url)) as session, session.begin():
                yield session
        case "Django":
            with django_at(url) as connection, db.transaction.atomic():
                yield connection


@asynccontextmanager
async def async_transaction(library, url):
    match library.split():
        case ["psycopg"]:
            async with await psycopg.AsyncConnection.connect(url) as connection:
                yield connection
        case ["connection", driver]:
            async with engine_at(url, create_async_engine, driver).begin() as connection:
                yield connection
        case ["session", driver]:
            engine = engine_at(url, create_async_engine, driver)
            async with AsyncSession(engine) as session, session.begin():
                yield session


@pytest.mark.parametrize(
    "library",
    ["psycopg", "psycopg cursor", "SQLAlchemy connection", "SQLAlchemy session", "Django"],
)
def test_a_transaction_decides(library, url, client, orders):
    for payload in ["rolled back", "100% :committed"]:
        with suppress(RollBack), transaction(library, url) as within:
            orders.produce(payload, key="%s :key", within=within)
            if payload == "rolled back":
                raise RollBack
    with pytest.raises(respool.Error) as caught, transaction(library, url) as within:
        client.stream("ordres").produce(1, within=within)
    assert caught.value.code == "unknown_stream"

    seen = []

    def handle(delivery):
        seen.append(delivery.payload)
        with suppress(RollBack), transaction(library, url) as within:
            delivery.commit_within(within)
            if delivery.attempt == 1:
                raise RollBack

    orders.group("ledger").register(backoff="1ms")
    assert orders.group("ledger").consume(handle, until_idle=True).handled == 1
    assert seen == ["100% :committed"] * 2


@pytest.mark.parametrize(
    "library", ["psycopg", "connection psycopg", "session psycopg", "session asyncpg"]
)
def test_an_async_transaction_decides(library, url, orders):
    seen = []

    async def handle(delivery):
        seen.append(delivery.payload)
        with suppress(RollBack):
            async with async_transaction(library, url) as within:
                await delivery.acommit_within(within)
                if delivery.attempt == 1:
                    raise RollBack

    async def main():
        async with await respool.asyncio.connect(url) as client:
            stream = client.stream("orders")
            for payload in ["rolled back", "committed"]:
                with suppress(RollBack):
                    async with async_transaction(library, url) as within:
                        await stream.produce(payload, within=within)
                        if payload == "rolled back":
                            raise RollBack
            with pytest.raises(respool.Error) as caught:
                async with async_transaction(library, url) as within:
                    await client.stream("ordres").produce(1, within=within)
            assert caught.value.code == "unknown_stream"
            await stream.group("ledger").register(backoff="1ms")
            return await stream.group("ledger").consume(handle, until_idle=True)

    assert asyncio.run(main()).handled == 1
    assert seen == ["committed"] * 2


def test_what_is_no_transaction_is_refused(url, orders, sql):
    engine = engine_at(url, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection, django_at(url) as outside_atomic:
        for within in [sql, connection, outside_atomic, engine, url, AsyncSession()]:
            with pytest.raises(respool.Error) as caught:
                orders.produce(1, within=within)
            assert caught.value.code == "invalid_setting"
    assert list(orders.read()) == []


def test_a_django_migration_installs_the_schema_and_creates_a_stream(url, client):
    class Migration(migrations.Migration):
        operations = (
            migrations.RunPython(lambda _, editor: respool.migrate_within(editor.connection)),
            migrations.RunSQL("SELECT respool.create_stream('orders')"),
        )

    with django_at(url) as connection, connection.schema_editor() as editor:
        Migration("0001_respool", "shop").apply(ProjectState(), editor)
    assert not client.stream("orders").register()


def test_an_alembic_migration_installs_the_schema_or_is_rolled_back(url, client):
    for is_kept in [False, True]:
        with suppress(RollBack), engine_at(url).begin() as connection:
            op = Operations(MigrationContext.configure(connection))
            respool.migrate_within(op.get_bind())
            op.execute(f"SELECT respool.create_stream('kept-{is_kept}')")
            if not is_kept:
                raise RollBack
    assert [client.stream(f"kept-{it}").register() for it in [False, True]] == [True, False]
