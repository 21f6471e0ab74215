"""A controller in another process."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from engine.commands import Command, Reply
from engine.encoding import decode
from engine.errors import VconfError
from engine.remote.protocol import HUNG_UP, MAX_ANSWER_BYTES, encode_request, socket_address
from engine.snapshot import Snapshot

REPLY_TIMEOUT_S = 300.0  # a command may wait behind a step on a slow host
ATTACH_TIMEOUT_S = 30.0
RETRY_S = 0.5


class NotListeningError(VconfError):
    """The controller has not opened its socket yet, or has stopped."""


class AttachedController:
    """A `Connection` that outlives restarts of the controller."""

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path)
        self.folder = self._path.parent

    async def check(self) -> None:
        """Raise `VconfError` unless the controller can be reached."""
        async with self._subscribe():
            pass

    async def send(self, command: Command) -> Reply:
        try:
            async with self._request(command, REPLY_TIMEOUT_S) as (reply, _):
                return reply
        except VconfError as error:
            return Reply(False, f"no answer from the controller: {error}")

    async def snapshots(self) -> AsyncGenerator[Snapshot, None]:
        latest = None
        while True:
            try:
                async with self._subscribe() as stream:
                    while True:
                        latest = decode(Snapshot, await _line(stream))
                        yield latest
            except VconfError:
                if latest is not None:
                    yield replace(latest, error="the controller has stopped; waiting for it")
                    latest = None
            await anyio.sleep(RETRY_S)

    @asynccontextmanager
    async def _subscribe(self) -> AsyncIterator[BufferedByteReceiveStream]:
        async with self._request(None, ATTACH_TIMEOUT_S) as (reply, stream):
            if not reply.ok:
                raise VconfError(reply.message)
            yield stream

    @asynccontextmanager
    async def _request(
        self, command: Command | None, timeout_s: float
    ) -> AsyncIterator[tuple[Reply, BufferedByteReceiveStream]]:
        try:
            with socket_address(self._path) as address:
                socket = await anyio.connect_unix(address)
            async with socket:
                stream = BufferedByteReceiveStream(socket)
                with anyio.fail_after(timeout_s):
                    await socket.send(encode_request(command))
                    reply = decode(Reply, await _line(stream))
                yield reply, stream
        except PermissionError as error:
            raise VconfError("it belongs to another user; run vconf as that user") from error
        except (FileNotFoundError, ConnectionRefusedError) as error:
            raise NotListeningError(
                f"nothing listens on {self._path}; it may have stopped, or run on another machine"
            ) from error
        except (ValueError, anyio.DelimiterNotFound) as error:
            raise VconfError("it runs another version of vconf; restart it") from error
        except HUNG_UP as error:
            raise VconfError("it hung up or did not answer in time") from error


async def _line(stream: BufferedByteReceiveStream) -> bytes:
    return await stream.receive_until(b"\n", MAX_ANSWER_BYTES)
