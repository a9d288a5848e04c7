"""Takes `count` messages with a handler that does nothing, and prints the seconds that took."""

import json
import os
import time

import psycopg

import respool

options = json.loads(os.environ["OPTIONS"])


def with_respool() -> int:
    group = respool.connect(options["url"]).stream("orders").group("indexer")
    return group.consume(lambda _: None, max_messages=options["count"]).handled


def with_pgmq() -> int:
    """As lean as such a worker can be: one connection, and only the columns that it needs."""
    handled = 0
    with psycopg.connect(options["url"], autocommit=True) as connection:
        read = "SELECT msg_id, message FROM pgmq.read('orders', 600, %s::integer)"
        while rows := connection.execute(read, [options["pgmq_batch"]], binary=True).fetchall():
            ids = [row[0] for row in rows]
            connection.execute("SELECT count(*) FROM pgmq.delete('orders', %b::bigint[])", [ids])
            handled += len(rows)
    return handled


began = time.monotonic()
if (with_pgmq() if options["pgmq_batch"] else with_respool()) == options["count"]:
    print(time.monotonic() - began)
