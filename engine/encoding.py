"""Frozen dataclasses as JSON lines, for the socket and for history."""

from functools import cache
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter

T = TypeVar("T")


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    # A bare dataclass takes no config, and by default NaN becomes a null that is not read back.
    optional: Any = kind | None
    return TypeAdapter(optional, config=ConfigDict(ser_json_inf_nan="constants"))


def encode(message: object) -> bytes:
    kind: type = type(message)
    return _adapter(kind).dump_json(message, warnings=False, fallback=float) + b"\n"


def decode(kind: type[T], line: bytes) -> T:
    """Raises ValueError."""
    any_kind: type = kind  # mypy does not take type[T] for hashable
    message = _adapter(any_kind).validate_json(line)
    if not isinstance(message, kind):
        raise ValueError(f"expected a {kind.__name__}")
    return message
