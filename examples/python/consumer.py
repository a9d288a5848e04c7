"""Adds up each customer's orders exactly once, as a member of a respool group.

Usage: consumer.py STREAM GROUP MEMBER, with the database in RESPOOL_URL.
It prints a line for each message that it has committed, and ends on Ctrl-C.
"""

import json
import os
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import psycopg
from psycopg.errors import DeadlockDetected, SerializationFailure
from psycopg.rows import class_row

IDLE_SECONDS = 0.2


@dataclass
class Message:
    id: int
    payload: Any
    repeat: bool


def handle(db: psycopg.Connection, message: Message) -> None:
    # A rewind brings it again, but the total already has it.
    if not message.repeat:
        db.execute(
            """INSERT INTO totals VALUES (%s, %s) ON CONFLICT (customer)
               DO UPDATE SET cents = totals.cents + excluded.cents""",
            (message.payload["customer"], message.payload["cents"]),
        )


def work_on(db: psycopg.Connection, batch: UUID) -> list[Message]:
    """Commits the batch together with its effects, and returns what succeeded."""
    handled = []
    held_back: set[int] = set()
    with db.transaction(), db.cursor(row_factory=class_row(Message)) as cursor:
        cursor.execute("SELECT id, payload, repeat FROM respool.batch_messages(%s)", (batch,))
        for message in cursor:
            if message.id in held_back:
                continue
            try:
                with db.transaction():  # a savepoint, so that a failure undoes only its own work
                    handle(db, message)
                handled.append(message)
            except psycopg.OperationalError:
                raise  # a conflict or a lost connection is not this message's fault
            except Exception as error:  # noqa: BLE001 (it is recorded with the message)
                failure = (batch, message.id, repr(error))
                for (ids,) in db.execute("SELECT respool.fail_message(%s, %s, %s)", failure):
                    held_back.update(ids)
        db.execute("SELECT respool.commit_batch(%s)", (batch,))
    return handled


def finish(db: psycopg.Connection, batch: UUID) -> list[Message]:
    """Runs the same batch again after a conflict, since a new lease would count it as lost."""
    while True:
        with suppress(SerializationFailure, DeadlockDetected):
            return work_on(db, batch)


def is_passing(error: psycopg.Error) -> bool:
    """A lost lease or a busy group. Nothing was committed, so just go on."""
    return error.diag.message_detail == "lease_lost" or error.sqlstate == "55P03"


def consume(db: psycopg.Connection, member: list[str], stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            [(batch,)] = db.execute("CALL respool.lease_batch(%s, %s, %s)", member)
            if batch is None:
                stop.wait(IDLE_SECONDS)
                continue
            for message in finish(db, batch):
                print(json.dumps({"id": message.id, "repeat": message.repeat}), flush=True)
        except psycopg.Error as error:
            if not is_passing(error):
                raise
            print(error.diag.message_primary, file=sys.stderr)
    db.execute("CALL respool.leave_group(%s, %s, %s)", member)


def main() -> None:
    match sys.argv[1:], os.environ.get("RESPOOL_URL"):
        case [_, _, _] as member, str(url):
            stop = threading.Event()
            signal.signal(signal.SIGINT, lambda *_: stop.set())
            # The procedures commit by themselves, so they need autocommit.
            with psycopg.connect(url, autocommit=True) as db:
                db.execute(
                    """CREATE TABLE IF NOT EXISTS totals (
                           customer text PRIMARY KEY, cents bigint NOT NULL)"""
                )
                consume(db, member, stop)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
