"""Hearing of new messages sooner than the next poll would."""

import threading
from collections.abc import Callable

import psycopg

from respool._errors import Error, log
from respool._router import Router

_LOOK_AROUND_EVERY = 0.25
_RECONNECT_AFTER = 1.0


class Listener:
    def __init__(self, router: Router, stream: str, wake: Callable[[], None]) -> None:
        self._router, self._stream, self._wake = router, stream, wake
        self._closed = threading.Event()
        threading.Thread(target=self._run, name="respool-listen", daemon=True).start()

    def _run(self) -> None:
        while not self._closed.is_set():
            try:
                self._listen()
            except (Error, psycopg.Error) as error:
                log.debug("cannot listen, so only polling: %s", error)
                self._closed.wait(_RECONNECT_AFTER)

    def _listen(self) -> None:
        database = self._router.database_of(self._stream)
        with database.connect() as connection:
            # Behind a pooler a LISTEN would stay in a session that others get next.
            listen = "SELECT respool.listen(%s) WHERE pg_backend_pid() = %s::bigint"
            values = [self._stream, connection.info.backend_pid]
            if not connection.execute(database.schema.qualify(listen).encode(), values).rowcount:
                self._closed.set()
            while not self._closed.is_set() and self._router.database_of(self._stream) is database:
                for _ in connection.notifies(timeout=_LOOK_AROUND_EVERY):
                    self._wake()

    def close(self) -> None:
        self._closed.set()
