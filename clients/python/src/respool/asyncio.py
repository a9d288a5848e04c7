"""respool for asyncio. Each class has the methods of its namesake, which documents them.

respool's own calls run in threads, and your handlers in your event loop.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, Self, TypeVar, Unpack, overload

from respool import _client, _group, _stream, _transactions
from respool._client import Upcasters
from respool._codec import Codec, Payloads
from respool._delivery import Batch, Delivery
from respool._draft import Draft, Envelope, Outgoing, outgoing, tombstone
from respool._group import GroupStatus
from respool._member.options import Consumed, ConsumeOptions, Options
from respool._member.runners import Tasks
from respool._message import Message
from respool._schema import DEFAULT_NAME
from respool._settings import GroupChanges, GroupSettings, StreamSettings
from respool._transactions import Transaction

__all__ = ["Client", "Group", "Stream", "connect", "migrate"]

T = TypeVar("T")


class Group(Generic[T]):
    def __init__(self, group: _group.Group[T]) -> None:
        self._group = group
        self.stream, self.name = group.stream, group.name

    async def register(self, **settings: Unpack[GroupSettings]) -> bool:
        return await asyncio.to_thread(self._group.register, **settings)

    async def configure(self, **changes: Unpack[GroupChanges]) -> None:
        await asyncio.to_thread(self._group.configure, **changes)

    async def status(self) -> GroupStatus:
        return await asyncio.to_thread(self._group.status)

    async def consume(
        self, handler: Callable[[Delivery[T]], Awaitable[object]], **options: Unpack[ConsumeOptions]
    ) -> Consumed:
        """If it is cancelled, it lets the calls in hand finish first."""
        return await self._run(handler, Options(options, None))

    async def consume_batches(
        self,
        size: int,
        handler: Callable[[Batch[T]], Awaitable[object]],
        **options: Unpack[ConsumeOptions],
    ) -> Consumed:
        return await self._run(handler, Options(options, size))

    async def _run(self, handler: Callable[[Any], object], options: Options) -> Consumed:
        member, signals = self._group._member(options, Tasks(handler, self._group._payloads))
        # Not one of the loop's own threads, of which it would hold one for good.
        thread = ThreadPoolExecutor(1, "respool-member")
        with signals:
            ended = asyncio.wrap_future(thread.submit(member.run))
            thread.shutdown(wait=False)
            try:
                return await asyncio.shield(ended)
            except asyncio.CancelledError:
                member.end()
                await asyncio.wait([ended])
                raise


class Stream(Generic[T]):
    def __init__(self, stream: _stream.Stream[T]) -> None:
        self._stream = stream
        self.name = stream.name

    async def register(self, **settings: Unpack[StreamSettings]) -> bool:
        return await asyncio.to_thread(self._stream.register, **settings)

    async def configure(self, **changes: Unpack[StreamSettings]) -> None:
        await asyncio.to_thread(self._stream.configure, **changes)

    def group(self, name: str) -> Group[T]:
        return Group(self._stream.group(name))

    async def produce(
        self, payload: T, *, within: Transaction | None = None, **envelope: Unpack[Envelope]
    ) -> None:
        await self.produce_batch([Draft(payload, **envelope)], within=within)

    async def produce_batch(
        self, messages: Iterable[Draft[T] | T], *, within: Transaction | None = None
    ) -> None:
        await self._send(outgoing(messages, self._stream._payloads), within)

    async def produce_tombstone(self, key: str, *, within: Transaction | None = None) -> None:
        await self._send(tombstone(key), within)

    async def _send(self, messages: Outgoing, within: Transaction | None) -> None:
        if within is None:
            await asyncio.to_thread(self._stream._send, messages, None)
        else:
            await _transactions.run_async(within, self._stream._producing(messages))

    async def cancel_delayed(
        self,
        *,
        key: str | None = None,
        idempotency_key: str | None = None,
        within: Transaction | None = None,
    ) -> None:
        if within is None:
            cancel = self._stream.cancel_delayed
            await asyncio.to_thread(cancel, key=key, idempotency_key=idempotency_key)
        else:
            await _transactions.run_async(within, self._stream._cancelling(key, idempotency_key))

    async def read(
        self, start: str = "earliest", *, subject: str | Sequence[str] | None = None
    ) -> AsyncIterator[Message[T]]:
        position: str | None = start
        while position:
            page, position = await asyncio.to_thread(self._stream._read_page, position, subject)
            for message in page:
                yield message

    async def latest(self, key: str) -> Message[T] | None:
        return await asyncio.to_thread(self._stream.latest, key)

    async def latest_of_each(self) -> dict[str, Message[T]]:
        return await asyncio.to_thread(self._stream.latest_of_each)


class Client:
    def __init__(self, client: _client.Client) -> None:
        self._client = client

    @overload
    def stream(
        self, name: str, *, version: int | None = None, upcasters: Upcasters[Any] | None = None
    ) -> Stream[Any]: ...

    @overload
    def stream(
        self,
        name: str,
        payload: type[T] | Codec[T],
        *,
        version: int | None = None,
        upcasters: Upcasters[T] | None = None,
    ) -> Stream[T]: ...

    def stream(
        self,
        name: str,
        payload: type[Any] | Codec[Any] | None = None,
        *,
        version: int | None = None,
        upcasters: Upcasters[Any] | None = None,
    ) -> Stream[Any]:
        payloads = Payloads(payload, version, upcasters)
        return Stream(_stream.Stream(self._client._router, name, payloads))

    async def upkeep(self) -> None:
        await asyncio.to_thread(self._client.upkeep)

    async def close(self) -> None:
        self._client.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def connect(url: str, *, standby: str | None = None, schema: str = DEFAULT_NAME) -> Client:
    return Client(await asyncio.to_thread(_client.connect, url, standby=standby, schema=schema))


async def migrate(url: str, *, schema: str = DEFAULT_NAME) -> None:
    await asyncio.to_thread(_client.migrate, url, schema=schema)
