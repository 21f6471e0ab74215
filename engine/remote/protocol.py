"""The socket's messages: one JSON line each.

A client sends one request. A command gets one `Reply`; a request without one gets a `Reply`
and then snapshots until either side closes.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import anyio
from pydantic import BaseModel, ConfigDict

from engine.commands import Command
from engine.encoding import decode, encode

VERSION = 1
MAX_REQUEST_BYTES = 64 * 1024
MAX_ANSWER_BYTES = 64 * 1024 * 1024
MAX_ADDRESS_BYTES = 100  # the kernel's limit is 108
HUNG_UP = (anyio.BrokenResourceError, anyio.IncompleteRead, anyio.EndOfStream, OSError)

_COMMANDS: dict[str, type[Command]] = {kind.__name__: kind for kind in get_args(Command)}


class _Request(BaseModel):
    model_config = ConfigDict(defer_build=True)

    version: int
    command: str | None = None
    fields: dict[str, Any] = {}


def encode_request(command: Command | None) -> bytes:
    request = _Request(version=VERSION)
    if command is not None:
        request.command, request.fields = type(command).__name__, json.loads(encode(command))
    return request.model_dump_json().encode() + b"\n"


def decode_request(line: bytes) -> Command | None:
    """Raises ValueError."""
    request = _Request.model_validate_json(line)
    if request.version != VERSION:
        raise ValueError("the controller runs another version of vconf; restart it")
    if request.command is None:
        return None
    if request.command not in _COMMANDS:
        raise ValueError(f"the controller does not know {request.command!r:.40}; restart it")
    return decode(_COMMANDS[request.command], json.dumps(request.fields, allow_nan=False).encode())


@contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A name for the socket that fits the kernel's limit, however deep its folder is."""
    if len(os.fsencode(path)) <= MAX_ADDRESS_BYTES:
        yield str(path)
        return
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
