"""One run of a plug-in's program: lines in, lines out."""

import os
import signal
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import anyio
from anyio.abc import Process

from engine.errors import HostError

MAX_REPLY_BYTES = 8 * 2**20
_FLOOD_BYTES = 32 * MAX_REPLY_BYTES  # no line is coming to an end
_CHUNK_BYTES = 2**16
_MAX_COMPLAINT_BYTES = 300
_EXIT_GRACE_S = 1.0


class ProcessLostError(HostError):
    """This run of the plug-in is of no more use."""


class PluginProcess:
    def __init__(self, process: Process, stdout: int, stderr: int) -> None:
        self._process = process
        self._stdout = stdout  # a bare pipe, since only that can be emptied without waiting
        self._unread = bytearray()
        self._last_complaint: deque[bytes] = deque(maxlen=1)
        self._listener = threading.Thread(target=self._listen, args=(stderr,), daemon=True)
        os.set_blocking(stdout, False)
        self._listener.start()

    @classmethod
    async def start(cls, command: Sequence[str], folder: Path) -> Self:
        stdout, childs_stdout = os.pipe()
        stderr, childs_stderr = os.pipe()
        try:
            with anyio.CancelScope(shield=True):
                # In its own session, it has no terminal to write on and outlives a Ctrl-C.
                process = await anyio.open_process(
                    command,
                    cwd=folder,
                    stdout=childs_stdout,
                    stderr=childs_stderr,
                    start_new_session=True,
                )
        except (OSError, ValueError) as error:
            os.close(stdout)
            os.close(stderr)
            raise HostError(f"cannot start the plug-in in {folder}: {error}") from error
        finally:
            os.close(childs_stdout)
            os.close(childs_stderr)
        return cls(process, stdout, stderr)

    @property
    def alive(self) -> bool:
        return self._process.returncode is None

    async def send(self, line: bytes) -> None:
        assert self._process.stdin is not None
        try:
            await self._process.stdin.send(line + b"\n")
        except (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError) as error:
            raise await self._ended() from error

    async def receive(self) -> bytes | None:
        """The next line, or None for one that is too long."""
        searched = dropped = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            if len(self._unread) > MAX_REPLY_BYTES:
                dropped += len(self._unread)
                self._unread.clear()
            if dropped > _FLOOD_BYTES:
                raise ProcessLostError("the plug-in printed a line without end")
            searched = len(self._unread)
            await anyio.wait_readable(self._stdout)
            with suppress(BlockingIOError):
                if not (chunk := os.read(self._stdout, _CHUNK_BYTES)):
                    raise await self._ended()
                self._unread += chunk
        line = bytes(self._unread[:end])
        del self._unread[: end + 1]
        return None if dropped or end > MAX_REPLY_BYTES else line

    def discard_output(self) -> None:
        """Drop what it has printed so far."""
        self._unread.clear()
        with suppress(BlockingIOError):
            for _ in range(MAX_REPLY_BYTES // _CHUNK_BYTES):
                if not os.read(self._stdout, _CHUNK_BYTES):
                    return

    async def stop(self) -> None:
        """Close its stdin. If that does not end it, kill it and its children."""
        assert self._process.stdin is not None
        with anyio.CancelScope(shield=True):
            with anyio.move_on_after(_EXIT_GRACE_S):
                await self._process.stdin.aclose()
                await self._process.wait()
            if self.alive:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            with anyio.move_on_after(_EXIT_GRACE_S):
                await self._process.wait()
            os.close(self._stdout)

    def _listen(self, stderr: int) -> None:
        """Keep stderr empty, so that writing to it never blocks the plug-in."""
        with os.fdopen(stderr, "rb", buffering=0) as pipe:
            tail = b""
            while chunk := pipe.read(_CHUNK_BYTES):
                tail = (tail + chunk)[-_MAX_COMPLAINT_BYTES:]
                self._last_complaint.extend(tail.strip().splitlines())

    async def _ended(self) -> ProcessLostError:
        with anyio.move_on_after(_EXIT_GRACE_S):
            await self._process.wait()
        await anyio.to_thread.run_sync(self._listener.join, 0.1)
        how = "closed its pipe" if self.alive else f"ended with status {self._process.returncode}"
        words = "".join(f": {line.decode(errors='replace')}" for line in list(self._last_complaint))
        return ProcessLostError(f"the plug-in {how}{words}")
