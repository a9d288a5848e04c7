"""Payloads as bytes: JSON with exact numbers, pydantic's types, or a codec of the user's."""

import json
import re
import secrets
from collections import deque
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, Generic, Protocol, TypeVar, runtime_checkable

from respool._errors import Error, invalid_setting

T = TypeVar("T")


@runtime_checkable
class Codec(Protocol[T]):
    """Turns payloads into bytes and back, for a format such as Protobuf."""

    def encode(self, payload: T, /) -> bytes: ...

    def decode(self, data: bytes, /) -> T: ...


def _exact_float(text: str) -> float | Decimal:
    number = float(text)
    # Any 15 digits fit, unless an exponent takes them out of range.
    if len(text) <= 15 and "e" not in text and "E" not in text:
        return number
    exact = Decimal(text)
    return number if Decimal(repr(number)) == exact else exact


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


class Json:
    """A number that no float holds is read as a Decimal, and a Decimal is written as a number."""

    _decode = json.JSONDecoder(parse_float=_exact_float, parse_constant=_refuse_constant).decode
    # The encoder cannot write a number of ours, so it writes a mark that no payload has.
    _mark = secrets.token_hex(16)
    _marked = re.compile(f'"{_mark}([^"]*)"')

    def encode(self, payload: Any, /) -> bytes:
        text = json.dumps(
            payload, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=self._other
        )
        return (self._marked.sub(r"\1", text) if self._mark in text else text).encode()

    def _other(self, value: object) -> str:
        if isinstance(value, Decimal) and value.is_finite():
            return f"{self._mark}{value}"
        raise TypeError(f"JSON has no {type(value).__name__}")

    def decode(self, data: bytes, /) -> Any:
        return self._decode(data.decode())


class Raw:
    def encode(self, payload: bytes, /) -> bytes:
        return bytes(memoryview(payload))

    def decode(self, data: bytes, /) -> bytes:
        return data


class Validated(Generic[T]):
    def __init__(self, payload_type: type[T]) -> None:
        try:
            from pydantic import TypeAdapter
        except ImportError as error:
            cause = "a payload's type is checked by pydantic, which is not installed"
            raise invalid_setting(cause, "Install it, or leave the type out.") from error
        self._adapter = TypeAdapter(payload_type)

    def encode(self, payload: T, /) -> bytes:
        valid = self._adapter.validate_python(payload)
        data = self._adapter.dump_json(valid, by_alias=True, round_trip=True)
        # pydantic writes NaN and infinity as null. This raises for them.
        if b"null" in data:
            plain = self._adapter.dump_python(valid, round_trip=True)
            json.dumps(plain, allow_nan=False, skipkeys=True, default=_members)
        return data

    def decode(self, data: bytes, /) -> T:
        # pydantic would read such a number as a float first, even for a Decimal.
        if _LONG_FRACTION.search(data):
            data = json.dumps(Json().decode(data), default=str).encode()
        return self._adapter.validate_json(data)

    def validate(self, value: object) -> T:
        return self._adapter.validate_python(value)


def _members(value: object) -> list[object]:
    return list(value) if isinstance(value, set | frozenset | deque) else []


_LONG_FRACTION = re.compile(rb"(?=[0-9.]{17})[0-9]+\.")


class Payloads(Generic[T]):
    """A stream's codec, with the versions that it knows."""

    def __init__(
        self,
        payload: type[T] | Codec[T] | None,
        version: int | None,
        upcasters: Mapping[int, Callable[[Any], T]] | None,
    ) -> None:
        self._codec: Codec[Any]
        if payload is None:
            self._codec = Json()
        elif payload is bytes:
            self._codec = Raw()
        elif isinstance(payload, Codec) and not isinstance(payload, type):
            self._codec = payload
        else:
            self._codec = Validated(payload)
        self._upcasters = dict(upcasters or {})
        self.version = version
        is_typed = not isinstance(self._codec, Json | Raw)
        self.max_version = version or (1 if is_typed else None)
        if any(not 1 <= old < (version or 1) for old in self._upcasters) or (version or 1) < 1:
            raise invalid_setting(
                "versions count from 1, and an upcaster is for one below the stream's own",
                "Give the stream its `version`.",
            )

    def encode(self, payload: T) -> bytes:
        try:
            return self._codec.encode(payload)
        except Exception as error:
            cause = f"the payload cannot be encoded: {error}"
            raise Error("invalid_message", cause, "Mend it, or give the stream a codec.") from error

    def decode(self, data: bytes, version: int | None) -> T:
        """Raises whatever the codec or an upcaster does."""
        upcast = self._upcasters.get(version or 1) if self._upcasters else None
        if upcast is None:
            return self._codec.decode(data)  # type: ignore[no-any-return]
        if isinstance(self._codec, Validated):
            return self._codec.validate(upcast(Json().decode(data)))  # type: ignore[no-any-return]
        return upcast(Json().decode(data) if isinstance(self._codec, Json) else data)
