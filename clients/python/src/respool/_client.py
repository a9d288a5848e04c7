"""Connecting."""

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, Self, TypeAlias, TypeVar, overload

from respool._codec import Codec, Payloads
from respool._database import Database
from respool._router import Router
from respool._schema import DEFAULT_NAME, Schema
from respool._stream import Stream

T = TypeVar("T")

Upcasters: TypeAlias = Mapping[int, Callable[[Any], T]]


class Client:
    """Up to ten connections to each database, which all threads share. Make one for a process."""

    def __init__(self, router: Router) -> None:
        self._router = router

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
        """A handle for a stream. Nothing is asked of the database yet.

        Its payloads are any JSON, unless `payload` is `bytes`, a `Codec`, or a type for pydantic
        to validate. It produces the payload `version`, and reads older ones through `upcasters`.
        """
        return Stream(self._router, name, Payloads(payload, version, upcasters))

    def upkeep(self) -> None:
        """Applies retention and fires what is due. Only needed where no member runs."""
        for database in self._router.databases:
            database.query("CALL respool.upkeep()")

    def close(self) -> None:
        self._router.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(url: str, *, standby: str | None = None, schema: str = DEFAULT_NAME) -> Client:
    """Connects as libpq does, and checks the schema's version if it is installed.

    With the URL of a `standby`, producers and members follow a failover by themselves.
    """
    urls = [url] if standby is None else [url, standby]
    return Client(Router([Database(one, Schema(schema)) for one in urls]))


def migrate(url: str, *, schema: str = DEFAULT_NAME) -> None:
    """Installs the schema, or brings it up to date. It is safe to run at every deploy."""
    with closing(Database(url, Schema(schema))) as database:
        database.install(upgrade=True)
        database.is_installed()
