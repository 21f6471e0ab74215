"""Serves a controller on an owner-only Unix socket."""

import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import SocketListener, SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from engine.commands import Connection, Reply
from engine.encoding import encode
from engine.errors import VconfError
from engine.remote.protocol import HUNG_UP, MAX_REQUEST_BYTES, decode_request, socket_address

REQUEST_TIMEOUT_S = 30.0

log = logging.getLogger("vconf")


@asynccontextmanager
async def serve(controller: Connection, path: Path) -> AsyncIterator[None]:
    """Call it with the host's lock held: a socket already there is a dead controller's."""
    try:
        listener = await SocketListener.from_socket(_bind(path))
    except OSError as error:
        log.warning("no console can attach: cannot listen on %s: %s", path, error.strerror)
        yield
        return
    try:
        async with listener, anyio.create_task_group() as tasks:
            tasks.start_soon(listener.serve, partial(_attend, controller))
            yield
            tasks.cancel_scope.cancel()
    finally:
        _remove(path)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _bind(path: Path) -> socket.socket:
    _remove(path)
    with socket.socket(socket.AF_UNIX) as bound, socket_address(path) as address:
        bound.bind(address)
        path.chmod(0o600)  # before it listens, so that nobody else ever gets in
        bound.listen()
        return bound.dup()


async def _attend(controller: Connection, client: SocketStream) -> None:
    async with client:
        try:
            await _answer(controller, client)
        except* HUNG_UP:
            pass
        except* Exception:  # no client may end control
            log.exception("a request on the socket failed")


async def _answer(controller: Connection, client: SocketStream) -> None:
    try:
        with anyio.fail_after(REQUEST_TIMEOUT_S):
            line = await BufferedByteReceiveStream(client).receive_until(b"\n", MAX_REQUEST_BYTES)
        command = decode_request(line)
    except (ValueError, anyio.DelimiterNotFound) as error:
        await client.send(encode(Reply(False, f"request refused: {error!s:.300}")))
        return
    if command is None:
        await client.send(encode(Reply(True, "attached")))
        async for snapshot in controller.snapshots():
            await client.send(encode(snapshot))
        return
    try:
        reply = await controller.send(command)
    except VconfError as error:
        reply = Reply(False, str(error))
    await client.send(encode(reply))
