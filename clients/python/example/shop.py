"""A shop that takes orders, mails receipts and keeps totals.

    python shop.py order c-17 4200    # one order, with its event
    python shop.py mail               # a worker: run as many as you like
    python shop.py total              # another, which writes to the same database

Then try `respool rewind orders mailer --to earliest --suppress-effects`.
"""

import os
import sys

import psycopg
from pydantic import BaseModel

import respool

TABLES = """
    CREATE TABLE IF NOT EXISTS orders (id serial PRIMARY KEY, customer text, cents bigint);
    CREATE TABLE IF NOT EXISTS totals (customer text PRIMARY KEY, cents bigint)"""
ADD_TO_TOTAL = """
    INSERT INTO totals VALUES (%s, %s)
    ON CONFLICT (customer) DO UPDATE SET cents = totals.cents + excluded.cents"""


class Order(BaseModel):
    customer: str
    cents: int


def send_receipt(delivery: respool.Delivery[Order]) -> None:
    order = delivery.payload
    if order.cents <= 0:
        raise respool.GiveUp("there is nothing to confirm")
    if delivery.effects_allowed:
        print(f"To {order.customer}: thank you for {order.cents} cents", flush=True)


def main(url: str, command: list[str]) -> None:
    with respool.connect(url) as client, psycopg.connect(url, autocommit=True) as connection:
        orders = client.stream("orders", Order)
        orders.register(retention="30d")
        connection.execute(TABLES)

        def add_to_totals(batch: respool.Batch[Order]) -> None:
            with connection.transaction():
                for delivery in batch:
                    if not delivery.is_repeat:
                        connection.execute(ADD_TO_TOTAL, [delivery.key, delivery.payload.cents])
                batch.commit_within(connection)

        match command:
            case ["order", customer, cents]:
                order = Order(customer=customer, cents=int(cents))
                with connection.transaction():
                    insert = "INSERT INTO orders (customer, cents) VALUES (%s, %s)"
                    connection.execute(insert, [order.customer, order.cents])
                    orders.produce(order, key=order.customer, within=connection)
            case ["mail"]:
                mailer = orders.group("mailer")
                mailer.register(start="earliest", effects="one-way")
                mailer.consume(send_receipt, concurrency=8)
            case ["total"]:
                totals = orders.group("totals")
                totals.register()
                totals.consume_batches(500, add_to_totals)
            case _:
                sys.exit(__doc__)


if __name__ == "__main__":
    main(os.environ["RESPOOL_URL"], sys.argv[1:])
