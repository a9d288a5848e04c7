"""The fault run's erratic member of a one-way group, in Python: see src/actor/member.rs."""

import json
import os
import random
import sys
import time

import respool

options = json.loads(os.environ["OPTIONS"])
ledger = os.open(options["ledger"], os.O_WRONLY | os.O_APPEND)


def note(event: str, delivery: respool.Delivery[int]) -> None:
    entry = {
        "actor": options["name"],
        "event": event,
        "group": delivery.group,
        "id": delivery.id,
        "share": delivery.share,
        "payload": delivery.payload // options["factor"],
        "repeat": delivery.is_repeat,
        "effects": delivery.effects_allowed,
        "uncertain": delivery.is_uncertain,
        "effect_only": delivery.is_effect_only,
    }
    os.write(ledger, f"\n{json.dumps(entry)}\n".encode())


def handle(delivery: respool.Delivery[int]) -> None:
    note("started", delivery)
    if delivery.effects_allowed:
        if random.randrange(300) == 0:
            note("gave-up", delivery)
            raise respool.GiveUp("the provider refuses")
        if random.randrange(30) == 0:
            note("failed", delivery)
            raise RuntimeError("the provider is busy")
        note("acted", delivery)
        time.sleep(1.2 if random.randrange(300) == 0 else 0.005)
    note("succeeded", delivery)


try:
    client = respool.connect(options["url"], standby=options["standby"])
    group = client.stream(options["stream"]).group(options["group"])
    group.consume(handle, concurrency=8, name=options["name"])
except respool.Error as error:
    print(options["name"], error, file=sys.stderr)
    sys.exit(3 if error.code in options["excused"] else 4)
except Exception as error:
    print(options["name"], repr(error), file=sys.stderr)
    raise SystemExit(4) from error
