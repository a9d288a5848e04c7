import asyncio
import math
import os
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from pydantic import BaseModel

import respool


def payloads(stream, *arguments, **options):
    return [message.payload for message in stream.read(*arguments, **options)]


def refused(code, call, *arguments, **options):
    with pytest.raises(respool.Error) as caught:
        call(*arguments, **options)
    assert caught.value.code == code, caught.value
    return str(caught.value)


def test_the_schema_is_that_of_the_command_line(command_line):
    for schema in ["respool", "other"]:
        printed = command_line("migrate", "--print", "--schema", schema)
        assert respool.migration_sql(schema).strip() == printed.strip()


def test_a_schema_that_is_too_old_or_too_new_is_refused(url, orders, sql):
    sql.execute("INSERT INTO respool.migrations VALUES (99, 99)")
    assert "Upgrade" in refused("schema_mismatch", respool.connect, url)
    refused("schema_mismatch", respool.migrate, url)
    sql.execute("DELETE FROM respool.migrations WHERE version > 1")
    assert "Migrate" in refused("schema_mismatch", respool.connect, url)


def test_a_schema_may_have_another_name(url, sql):
    with respool.connect(url, schema="events") as client:
        orders = client.stream("orders")
        refused("not_installed", orders.produce, 1)
        assert [orders.register(), orders.register()] == [True, False]
        with sql.transaction():
            orders.produce("respool.text", within=sql)
        assert payloads(orders) == ["respool.text"]
    assert sql.execute("SELECT to_regnamespace('respool')").fetchone() == (None,)


def test_no_error_shows_the_password():
    for code, url in [
        ("invalid_url", "postgres://me:secret@[nowhere/shop"),
        ("invalid_url", "password=secret nonsense"),
        ("invalid_url", ""),
        ("unavailable", "postgres://me:secret@/shop?host=/no/such/folder"),
    ]:
        assert "secret" not in refused(code, respool.connect, url)


def test_bad_settings_are_refused_by_name_and_stored_ones_win(client, orders, caplog):
    assert "retention" in refused("invalid_setting", orders.register, retention="30")
    assert "retension" in refused("invalid_setting", orders.register, retension="30d")
    refused("stream_mismatch", orders.register, shares=3)
    refused("start_required", orders.group("mailer").register, effects="one-way")
    refused("unknown_group", orders.group("mailer").consume, print)
    orders.configure(retention=timedelta(days=7))
    orders.register(retention="7d")
    assert not caplog.records
    orders.register(retention="1d")
    assert "keeps its own retention" in caplog.text


def test_a_message_keeps_all_its_parts(orders):
    options = {"key": "é'%s", "headers": {"a": "b"}, "idempotency_key": "k", "subject": "a.b"}
    for _ in range(2):
        orders.produce({"text": "\0 \N{GRINNING FACE}"}, **options)
    [message] = orders.read()
    assert {name: getattr(message, name) for name in options} == options
    assert message.payload == {"text": "\0 \N{GRINNING FACE}"}
    assert abs(message.time - datetime.now(UTC)) < timedelta(hours=1)


def test_numbers_stay_exact(client, orders):
    numbers = [2**80 + 1, 0.1 + 0.2, Decimal("0.12345678901234567890123"), Decimal("1e400"), -0.5]
    orders.produce(numbers)
    [read] = payloads(orders)
    assert read == numbers
    assert [type(number) for number in read] == [int, float, Decimal, Decimal, float]
    assert payloads(client.stream("orders", list[Decimal]))[0][2] == numbers[2]


def test_a_bad_message_produces_none_of_its_call(orders):
    naive = datetime.fromisoformat("2030-01-01")
    for bad in [
        math.nan,
        {1, 2},
        respool.Draft(1, subject="a..b"),
        respool.Draft(1, deliver_at=naive),
        respool.Draft(1, deliver_at="2030"),
        respool.Draft(1, delay=math.nan),
        respool.Draft(1, key=5),
        respool.Draft(1, key="\0"),
        respool.Draft(1, headers={"a": "\ud800"}),
    ]:
        refused("invalid_message", orders.produce_batch, [1, bad])
    refused("too_large", orders.produce_batch, [1, respool.Draft(1, key="k" * 2000)])
    with pytest.raises(TypeError):
        orders.produce(1, kye="a")
    assert payloads(orders) == []


def test_reading_goes_through_pages_and_subjects(orders):
    orders.produce_batch(respool.Draft(n, subject=f"n.{n % 2}") for n in range(1000))
    assert payloads(orders) == list(range(1000))
    assert payloads(orders, "id:401", subject="n.1") == list(range(401, 1000, 2))


def test_delays_and_latest_values(orders):
    for key, cents in [("tea", 1), ("tea", 2), ("milk", 3)]:
        orders.produce(cents, key=key)
    orders.produce_tombstone("milk")
    assert {key: it.payload for key, it in orders.latest_of_each().items()} == {"tea": 2}
    assert orders.latest("milk") is None

    group, seen = orders.group("reminders"), []
    group.register(start="head")
    orders.produce("cancelled", key="a", delay=timedelta(hours=1))
    orders.cancel_delayed(key="a")
    orders.produce("replaced", key="b", delay=3600)
    orders.produce("due", key="b", delay=0.05, replace=True)
    group.consume(lambda it: seen.append(it.payload), max_messages=1)
    assert seen == ["due"]


class Order(BaseModel):
    cents: int


def test_pydantic_validates_and_upcasters_convert(client, orders):
    orders.produce_batch([{"euros": 2}, {"neither": 1}])
    upcasters = {1: lambda old: {"cents": old["euros"] * 100}}
    typed = client.stream("orders", Order, version=2, upcasters=upcasters)
    typed.produce(Order(cents=5))
    refused("invalid_message", typed.produce, {"cents": "many"})
    refused("invalid_message", client.stream("orders", list[float | None]).produce, [math.inf])
    group, seen = typed.group("typed"), []
    group.register()
    group.consume(lambda it: seen.append(it.payload), until_idle=True)
    assert (seen, group.status().dead) == ([Order(cents=200), Order(cents=5)], 1)
    refused("version_unknown", payloads, client.stream("orders", Order), "id:3")


def test_bytes_and_a_codec_of_the_user(client, orders):
    class Hex:
        encode, decode = staticmethod(bytes.fromhex), staticmethod(bytes.hex)

    client.stream("orders", Hex()).produce("00ff")
    assert payloads(client.stream("orders", bytes)) == [b"\0\xff"]
    refused("undecodable", payloads, orders)


def test_a_handler_joins_its_producers_trace(orders):
    trace.set_tracer_provider(TracerProvider())
    with trace.get_tracer("test").start_as_current_span("request") as request:
        orders.produce(1)
    group, seen = orders.group("traced"), []
    group.register()
    group.consume(lambda _: seen.append(trace.get_current_span()), until_idle=True)
    assert seen[0].parent.span_id == request.get_span_context().span_id


def test_a_handler_that_would_never_run_handles_nothing(orders):
    async def forgotten(_):
        pass

    orders.produce(1)
    group = orders.group("indexer")
    group.register()
    assert "asyncio" in refused("invalid_setting", group.consume, forgotten)
    with pytest.raises(SystemExit):
        group.consume(lambda _: sys.exit(1))
    assert group.status().unread == 1


def test_an_event_ends_a_member(orders):
    orders.produce(1)
    group, done = orders.group("indexer"), threading.Event()
    group.register()
    assert group.consume(lambda _: done.set(), until=done).handled == 1


def test_connections_that_were_cut_or_inherited_are_not_used(orders, sql):
    orders.produce(1)
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    sql.execute(f"SELECT pg_terminate_backend(pid, 60000) {others}")
    orders.produce(2)
    if (child := os.fork()) == 0:
        orders.produce(3)
        os._exit(sql.execute(f"SELECT count(*) {others}").fetchone()[0])
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) >= 2
    assert payloads(orders) == [1, 2, 3]


def test_a_lost_answer_is_unknown_unless_a_repeat_is_safe(orders, sql):
    sql.execute("""
        CREATE SEQUENCE tries;
        CREATE FUNCTION cut() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60) WHERE nextval('tries') < 3;
            RETURN NEW;
        END $$;
        CREATE TRIGGER cut BEFORE INSERT ON respool.inbox FOR EACH ROW EXECUTE FUNCTION cut()""")
    refused("outcome_unknown", orders.produce, 1)
    orders.produce(2, idempotency_key="2")
    assert payloads(orders) == [2]


def test_an_async_member_times_out_outlasts_a_blocked_loop_and_is_cancelled_cleanly(
    url, orders, command_line
):
    seen = []

    async def main():
        has_begun = asyncio.Event()

        async def handle(delivery):
            seen.append((delivery.payload, delivery.is_uncertain))
            if delivery.payload == "hangs" and not delivery.is_uncertain:
                await asyncio.Event().wait()
            elif delivery.payload == "blocks":
                time.sleep(3)  # noqa: ASYNC251
                # This evicts a member whose lease has run out.
                command_line("group", "show", "orders", "indexer")
            elif delivery.payload == "last":
                has_begun.set()
                while not delivery.is_winding_down:
                    await asyncio.sleep(0.01)

        async with await respool.asyncio.connect(url) as client:
            stream = client.stream("orders")
            group = stream.group("indexer")
            await group.register(lease="2s", backoff="1ms")
            await stream.produce("hangs")
            await group.consume(handle, timeout=1, until_idle=True)
            await stream.produce_batch(["blocks", "last"])
            member = asyncio.create_task(group.consume(handle))
            await has_begun.wait()
            member.cancel()
            with pytest.raises(asyncio.CancelledError):
                await member
            return await group.status()

    status = asyncio.run(main())
    assert (status.unread, status.members) == (0, 0)
    assert seen == [("hangs", False), ("hangs", True), ("blocks", False), ("last", False)]


def test_a_handler_is_tested_with_no_database():
    def handle(batch):
        for delivery in batch:
            if not batch.is_held_back(delivery) and delivery.is_uncertain:
                batch.fail(delivery, respool.GiveUp("ask the provider"))
        batch.commit_within(None)

    make = respool.testing.delivery
    batch = respool.testing.batch([make(1), make(2, key="a", is_uncertain=True), make(3, key="a")])
    handle(batch)
    assert list(respool.testing.failures(batch)) == [2]
    assert [batch.is_held_back(one) for one in batch] == [False, False, True]
    assert respool.testing.has_committed_within(batch)


def test_an_error_that_cannot_be_printed_is_a_failure_like_any(orders):
    class Mute(Exception):
        def __str__(self):
            raise AttributeError("message")

    def handle(delivery):
        if delivery.attempt == 1:
            raise Mute
        errors.append(delivery.last_error)

    orders.produce(1)
    group, errors = orders.group("mailer"), []
    group.register(backoff="1ms")
    group.consume(handle, until_idle=True)
    assert len(errors) == 1
    assert "Mute" in errors[0]


def test_a_member_gets_on_beside_a_task_that_hogs_the_event_loop(url, orders):
    async def hog():
        while True:
            time.sleep(0.3)  # noqa: ASYNC251
            await asyncio.sleep(0)

    async def main():
        async with await respool.asyncio.connect(url) as client:
            group = client.stream("orders").group("mailer")
            await group.register()
            task = asyncio.create_task(hog())
            consumed = await asyncio.wait_for(group.consume(lambda _: None, max_messages=2), 60)
            task.cancel()
            return consumed.handled

    orders.produce_batch([1, 2])
    assert asyncio.run(main()) == 2
