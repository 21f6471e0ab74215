"""Follows an access log on this machine, across rotation."""

import os
import stat
import threading
from pathlib import Path

import anyio

from engine.clock import steady_time_s
from engine.probes.log_lines import LineAssembler, LogTally
from engine.probes.reading import ProbeError, Reading, Source

MAX_BACKLOG_BYTES = 256 * 2**20
RENAMED_QUIET_S = 300.0  # nginx writes to a renamed log until it is told to reopen it
_CHUNK_BYTES = 2**18  # small enough that matching one never holds up the console
_LANDMARK_BYTES = 256


class _OpenLog:
    def __init__(self, path: Path, from_start: bool) -> None:
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.status = os.fstat(self._descriptor)
        if not stat.S_ISREG(self.status.st_mode):
            self.close()
            raise ProbeError(f"{path} is not a plain file")
        self.active_s = steady_time_s()
        self._seek(0 if from_start else self.status.st_size)

    def _seek(self, offset: int) -> None:
        self._offset = offset
        self._landmark = self._bytes_before(offset)
        self._mid_line = self._landmark[-1:] not in (b"", b"\n")
        self._assembler = LineAssembler()

    def feed(self, tally: LogTally) -> bool:
        """Count its new lines. False if some were lost."""
        size = os.fstat(self._descriptor).st_size
        # After copytruncate, a busy log may already be longer than it was.
        intact = self._bytes_before(self._offset) == self._landmark
        if not intact or size - self._offset > MAX_BACKLOG_BYTES:
            self._seek(size)
            return False
        while self._offset < size:
            wanted = min(_CHUNK_BYTES, size - self._offset)
            if not (chunk := os.pread(self._descriptor, wanted, self._offset)):
                break
            self._offset += len(chunk)
            self._landmark = (self._landmark + chunk[-_LANDMARK_BYTES:])[-_LANDMARK_BYTES:]
            self.active_s = steady_time_s()
            lines = self._assembler.whole_lines(chunk)
            if self._mid_line and lines:
                self._mid_line, lines = False, lines.partition(b"\n")[2]
            tally.count(lines)
        return True

    def close(self) -> None:
        os.close(self._descriptor)

    def _bytes_before(self, offset: int) -> bytes:
        length = min(offset, _LANDMARK_BYTES)
        return os.pread(self._descriptor, length, offset - length)


class LogFile(Source):
    def __init__(self, path: Path, tally: LogTally) -> None:
        self._path = path
        self._tally = tally
        self._logs: list[_OpenLog] = []  # the one at the path, and those renamed of late
        self._reading = threading.Lock()

    async def read(self) -> Reading:
        # A read from a hung network mount cannot be cancelled, only left behind.
        return await anyio.to_thread.run_sync(self._read_alone, abandon_on_cancel=True)

    async def aclose(self) -> None:
        if self._reading.acquire(blocking=False):
            for log in self._logs:
                log.close()

    def _read_alone(self) -> Reading:
        if not self._reading.acquire(blocking=False):
            raise ProbeError(f"{self._path} is slow to read")
        try:
            self._follow_rotation()
            intact = [log.feed(self._tally) for log in self._logs]
            requests = self._tally.take()
            return Reading(requests if all(intact) else None)
        except OSError as error:
            raise ProbeError(f"cannot read {self._path}: {error.strerror}") from error
        finally:
            self._reading.release()

    def _follow_rotation(self) -> None:
        try:
            current = self._path.stat()
        except FileNotFoundError:
            current = None
        named = [log for log in self._logs if current and os.path.samestat(log.status, current)]
        for log in list(self._logs):
            if log in named:
                log.active_s = steady_time_s()
            elif steady_time_s() - log.active_s > RENAMED_QUIET_S:
                self._logs.remove(log)
                log.close()
        if not named and (current or not self._logs):
            self._logs.append(_OpenLog(self._path, from_start=bool(self._logs)))
