"""Probes that run a command: one prints JSON, the other follows a log somewhere else."""

import math
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import IO, Annotated

import anyio
from anyio.abc import Process
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from engine.clock import steady_time_s
from engine.hosts.runner import Runner, stderr_file
from engine.probes.log_lines import LineAssembler, LogTally
from engine.probes.reading import GuestMemory, ProbeError, Reading, Requests, Source, Timings

_MAX_JSON_CHARS = 2**20
_Figure = Annotated[float | None, Field(default=None, ge=0)]


class _Figures(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    throughput: _Figure
    response_ms: _Figure
    requests: _Figure  # this and the next two are cumulative
    total_ms: _Figure
    failed: _Figure
    available_memory_mib: _Figure


class JsonCommand(Source):
    def __init__(self, runner: Runner, command: Sequence[str]) -> None:
        self._runner = runner
        self._command = command
        self._before = _Figures.model_validate({})
        self._before_s = steady_time_s()

    async def read(self) -> Reading:
        now = _parse(await self._runner.run(self._command))
        before, self._before = self._before, now
        before_s, self._before_s = self._before_s, steady_time_s()
        if now.throughput is not None:
            count = now.throughput * (self._before_s - before_s)
            response_ms = math.nan if now.response_ms is None else now.response_ms
            requests: Requests | None = Requests(Timings(count, count and count * response_ms))
        else:
            requests = _growth(before, now)
        available_mib = now.available_memory_mib
        return Reading(requests, None if available_mib is None else GuestMemory(available_mib))

    async def aclose(self) -> None:
        """No command outlives `read`."""


def _parse(output: str) -> _Figures:
    if len(output) > _MAX_JSON_CHARS:
        raise ProbeError("the command printed over 1 MiB")
    try:
        figures = _Figures.model_validate_json(output)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        cause = "".join(f"{key}: " for key in first["loc"]) + first["msg"]
        raise ProbeError(f"the command must print one JSON object of figures; {cause}") from error
    if figures.throughput is None and figures.requests is None:
        raise ProbeError('the command printed neither "throughput" nor "requests"')
    return figures


def _growth(before: _Figures, now: _Figures) -> Requests | None:
    def grown(old: float | None, new: float | None) -> float:
        return math.nan if old is None or new is None else new - old

    count, total_ms = grown(before.requests, now.requests), grown(before.total_ms, now.total_ms)
    failed = grown(before.failed or 0, now.failed or 0)
    if math.isnan(count) or count < 0 or total_ms < 0 or failed < 0:  # its counters were reset
        return None
    return Requests(Timings(count, total_ms), Timings(failed))


class LogCommand(Source):
    """A long-lived command such as `ssh web tail -Fn0 access.log`; restarted when it ends."""

    def __init__(
        self, runner: Runner, command: Sequence[str], tally: LogTally, listens_s: float
    ) -> None:
        self.listens_s = listens_s
        self._runner = runner
        self._command = command
        self._tally = tally
        self._running = AsyncExitStack()
        self._child: tuple[Process, IO[bytes]] | None = None
        self._assembler = LineAssembler()
        self._heard = False

    async def read(self) -> Reading:
        process, errors = self._child = self._child or await self._start()
        assert process.stdout is not None
        flowing = self._heard  # what comes first may be old lines, as from `tail` without -n0
        with anyio.move_on_after(self.listens_s):
            async for chunk in process.stdout:
                self._heard = True
                self._tally.count(self._assembler.whole_lines(chunk))
            await process.wait()
        if process.returncode is not None:
            errors.seek(max(errors.seek(0, 2) - 200, 0))
            complaint = " ".join(errors.read().decode(errors="replace").split())
            await self.aclose()
            cause = complaint or f"exit status {process.returncode}"
            raise ProbeError(f"`{self._command[0]}` ended: {cause}")
        if not self._heard:  # a link that hangs must not pass for a server with no requests
            raise ProbeError(f"`{self._command[0]}` has printed no line yet")
        requests = self._tally.take()
        return Reading(requests if flowing else None)

    async def aclose(self) -> None:
        self._child = None
        await self._running.aclose()

    async def _start(self) -> tuple[Process, IO[bytes]]:
        self._assembler, self._heard = LineAssembler(), False
        errors = self._running.enter_context(stderr_file())
        spawning = self._runner.spawn(self._command, stderr=errors.fileno())
        return await self._running.enter_async_context(spawning), errors
