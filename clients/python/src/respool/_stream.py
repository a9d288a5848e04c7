"""A stream."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, TypeVar, Unpack

from respool import _transactions
from respool._codec import Payloads
from respool._database import Database, Row
from respool._draft import Draft, Envelope, Outgoing, outgoing, tombstone
from respool._group import Group
from respool._message import COLUMNS, ID, Message, read_message
from respool._router import Router
from respool._settings import StreamSettings, as_json
from respool._transactions import Statement, Transaction

T = TypeVar("T")

_PAGE = 200


class Stream(Generic[T]):
    """A named log of messages, or a queue."""

    def __init__(self, router: Router, name: str, payloads: Payloads[T]) -> None:
        self._router, self._payloads = router, payloads
        self.name = name

    def register(self, **settings: Unpack[StreamSettings]) -> bool:
        """Creates the stream unless it exists, and says whether it did. Call it at every start.

        It also installs the schema if that is missing. Stored settings win over those given here.
        """

        def create(_: Database) -> bool:
            database = self._router.database_for_new(self.name)
            if not database.is_installed():
                database.install(upgrade=False)
            create = "SELECT respool.create_stream(%s, %s::jsonb)"
            return bool(database.query_alone(create, [self.name, as_json(settings)])[0][0])

        return self._router.call(self.name, create)

    def configure(self, **changes: Unpack[StreamSettings]) -> None:
        """Changes stored settings."""
        change, values = "SELECT respool.set_stream(%s, %s::jsonb)", [self.name, as_json(changes)]
        self._router.call(self.name, lambda there: there.query_alone(change, values))

    def group(self, name: str) -> Group[T]:
        return Group(self._router, self.name, name, self._payloads)

    def produce(
        self, payload: T, *, within: Transaction | None = None, **envelope: Unpack[Envelope]
    ) -> None:
        """Produces one message. `within` your transaction, it is produced if that commits."""
        self.produce_batch([Draft(payload, **envelope)], within=within)

    def produce_batch(
        self, messages: Iterable[Draft[T] | T], *, within: Transaction | None = None
    ) -> None:
        """Produces all of the drafts or plain payloads in order, or none of them."""
        self._send(outgoing(messages, self._payloads), within)

    def produce_tombstone(self, key: str, *, within: Transaction | None = None) -> None:
        """Deletes the key's latest value."""
        self._send(tombstone(key), within)

    def _send(self, messages: Outgoing, within: Transaction | None) -> None:
        if within is not None:
            _transactions.run(within, self._producing(messages))
            return
        produce, values = "CALL respool.produce_now(%s, %s::jsonb)", [self.name, messages.json]
        self._router.call(
            self.name, lambda there: there.query(produce, values), can_repeat=messages.can_repeat
        )

    def _producing(self, messages: Outgoing) -> Statement:
        sql = "SELECT respool.produce_batch({}, CAST({} AS jsonb))"
        return Statement(self._qualify(sql), (self.name, messages.json))

    def cancel_delayed(
        self,
        *,
        key: str | None = None,
        idempotency_key: str | None = None,
        within: Transaction | None = None,
    ) -> None:
        """Cancels the delayed messages with that key, or the one with that idempotency key."""
        if within is not None:
            _transactions.run(within, self._cancelling(key, idempotency_key))
            return
        cancel, values = (
            "SELECT respool.cancel_delayed(%s, %s, %s)",
            [self.name, key, idempotency_key],
        )
        self._router.call(self.name, lambda there: there.query(cancel, values))

    def _cancelling(self, key: str | None, idempotency_key: str | None) -> Statement:
        sql = self._qualify("SELECT respool.cancel_delayed({}, {}, {})")
        return Statement(sql, (self.name, key, idempotency_key))

    def _qualify(self, sql: str) -> str:
        return self._router.databases[0].schema.qualify(sql)

    def read(
        self, start: str = "earliest", *, subject: str | Sequence[str] | None = None
    ) -> Iterator[Message[T]]:
        """The messages from `start` up to the head, with no group. It stores no position."""
        position: str | None = start
        while position:
            page, position = self._read_page(position, subject)
            yield from page

    def _read_page(
        self, start: str, subject: str | Sequence[str] | None
    ) -> tuple[Iterator[Message[T]], str | None]:
        patterns = [subject] if isinstance(subject, str) else subject and list(subject)
        read = f"SELECT {COLUMNS} FROM respool.read(%s, %s, {_PAGE}, %s::text[])"
        rows = self._drain_and_query(read, [self.name, start, patterns or None])
        page = (read_message(row, self._payloads) for row in rows)
        return page, f"id:{rows[-1][ID] + 1}" if len(rows) == _PAGE else None

    def latest(self, key: str) -> Message[T] | None:
        """The key's latest message, unless it has none or that is a tombstone."""
        return self._latest(key).get(key)

    def latest_of_each(self) -> dict[str, Message[T]]:
        """The latest message of every key that has a value."""
        return self._latest(None)

    def _latest(self, key: str | None) -> dict[str, Message[T]]:
        latest = f"SELECT {COLUMNS} FROM respool.latest(%s, %s), CAST(false AS boolean) tombstone"
        rows = self._drain_and_query(latest, [self.name, key])
        messages = (read_message(row, self._payloads) for row in rows)
        return {message.key or "": message for message in messages}

    def _drain_and_query(self, sql: str, values: Sequence[object]) -> list[Row]:
        def ask(database: Database) -> list[Row]:
            database.query("CALL respool.drain(%s)", [self.name])
            return database.query(sql, values)

        return self._router.call(self.name, ask)
