"""src/scripted.rs in Python."""

import json
import os
import signal
import sys
import threading
import time
from collections import Counter

import psycopg

import respool

Delivery = respool.Delivery[list[str]]

options = json.loads(os.environ["OPTIONS"])
times: Counter[int] = Counter()
gate = threading.Event()


def say(event: str, **fields: object) -> None:
    os.write(1, f"{json.dumps({'event': event, **fields})}\n".encode())


def open_gate() -> None:
    os.read(sys.stdin.fileno(), 1)
    gate.set()


def write(step: str, delivery: Delivery) -> None:
    with psycopg.connect(options["url"]) as connection:
        connection.execute("INSERT INTO effects VALUES (%s)", [delivery.id])
        delivery.commit_within(connection)
        if step == "roll-back":
            connection.rollback()
    if step == "commit-and-fail":
        raise RuntimeError("too late")


def take(step: str, delivery: Delivery) -> None:
    match step:
        case "fail":
            raise RuntimeError("told to fail")
        case "fail-alone":
            raise LookupError("only this")
        case "give-up":
            raise respool.GiveUp("told to give up")
        case "uncertain":
            raise respool.Uncertain("no answer")
        case "delay":
            raise respool.Delay(0.05)
        case "stop":
            raise respool.Stop
        case "wait":
            gate.wait()
        case "yield":
            time.sleep(0.001)
        case "block":
            time.sleep(4.5)
        case "die" if not delivery.is_uncertain:
            os.kill(os.getpid(), signal.SIGKILL)
        case "wind-down":
            while not delivery.is_winding_down:
                time.sleep(0.01)
            raise respool.Delay(0)
        case "commit" | "commit-and-fail" | "roll-back":
            write(step, delivery)


def handle(delivery: Delivery) -> None:
    say(
        "start",
        id=delivery.id,
        attempt=delivery.attempt,
        repeat=delivery.is_repeat,
        effects=delivery.effects_allowed,
        uncertain=delivery.is_uncertain,
        last_error=delivery.last_error,
    )
    times[delivery.id] += 1
    take(delivery.payload[: times[delivery.id]][-1], delivery)
    say("end", id=delivery.id)


def handle_all(batch: respool.Batch[list[str]]) -> None:
    for delivery in batch:
        try:
            if not batch.is_held_back(delivery):
                handle(delivery)
        except LookupError as failure:
            batch.fail(delivery, failure)


threading.Thread(target=open_gate, daemon=True).start()
client = respool.connect(options["url"], standby=options["standby"])
group = client.stream("orders", version=1).group("indexer")
settings: respool.ConsumeOptions = {
    "concurrency": options["concurrency"],
    "timeout": options["timeout_ms"] / 1000,
    "until_idle": options["until_idle"],
    "max_messages": options["max_messages"],
}
try:
    if options["batch"]:
        consumed = group.consume_batches(options["batch"], handle_all, **settings)
    else:
        consumed = group.consume(handle, **settings)
    say("done", handled=consumed.handled)
except respool.Error as error:
    say("error", code=error.code)
