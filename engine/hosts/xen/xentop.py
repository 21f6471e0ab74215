"""CPU, disk and network counters from one long-lived `xentop`."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import anyio

from engine.errors import HostError
from engine.hosts.runner import Runner
from engine.samples import Counter

COMMAND = ("xentop", "-b", "-f", "-d", "1")
STALE_S = 10.0
RESTART_S = 10.0
SECTOR_BYTES = 512

_ROW = re.compile(r"(.*) [d-][s-][b-][c-][p-][r-] +(\d.*)")
_SUMS: dict[Counter, tuple[int, *tuple[str, ...]]] = {
    Counter.DISK_READS: (1, "VBD_RD"),
    Counter.DISK_WRITES: (1, "VBD_WR"),
    Counter.DISK_BYTES: (SECTOR_BYTES, "VBD_RSECT", "VBD_WSECT"),
    Counter.NETWORK_BYTES: (1024, "NETTX(k)", "NETRX(k)"),
}


@dataclass(frozen=True, slots=True)
class Row:
    name: str
    cpus_busy: float  # since the frame before; 0 in a domain's first frame
    totals: Mapping[Counter, float]


def parse_header(line: str) -> list[str] | None:
    """The columns after NAME and STATE, which differ between versions."""
    words = line.split()
    return words[2:] if words[:3] == ["NAME", "STATE", "CPU(sec)"] else None


def parse_row(line: str, columns: list[str]) -> Row | None:
    match = _ROW.fullmatch(line)
    texts = match[2].replace("no limit", "-").split() if match else []
    if not match or len(texts) != len(columns):
        return None
    cells = {
        column: float(text)
        for column, text in zip(columns, texts, strict=True)
        if re.fullmatch(r"[0-9]{1,20}(\.[0-9])?", text)
    }
    totals = {
        counter: unit * sum(cells[part] for part in parts)
        for counter, (unit, *parts) in _SUMS.items()
        if all(part in cells for part in parts)
    }
    return Row(match[1].strip(), cells["CPU(%)"] / 100, totals) if "CPU(%)" in cells else None


class Trace:
    """One domain's counters, with CPU time counted from the trace's start.

    Samples do not fall on frames: of frames a second apart, a 2 s sample would catch one, two or
    three. So the latest frame is played out evenly over the time that it covered.
    """

    def __init__(self, row: Row, now_s: float) -> None:
        self._before = self._latest = {**row.totals, Counter.CPU: 0.0}
        self.latest_s = now_s
        self._span_s = 0.0

    def add(self, row: Row, now_s: float) -> None:
        self._span_s, self.latest_s = now_s - self.latest_s, now_s
        cpu_s = self._latest[Counter.CPU] + row.cpus_busy * self._span_s
        self._before, self._latest = self._latest, {**row.totals, Counter.CPU: cpu_s}

    @property
    def has_cpu_time(self) -> bool:
        """False until its second frame."""
        return self._before is not self._latest

    def at(self, now_s: float) -> dict[Counter, float]:
        to_play = max(0.0, 1 - (now_s - self.latest_s) / self._span_s) if self._span_s else 0.0
        return {
            counter: total - to_play * (total - self._before.get(counter, total))
            for counter, total in self._latest.items()
        }


class Xentop:
    def __init__(self, runner: Runner, clock: Callable[[], float]) -> None:
        self._runner = runner
        self._clock = clock
        self._columns: list[str] = []
        self._traces: dict[str, Trace] = {}
        self.problem: str | None = None
        self.warmed_up = anyio.Event()  # every domain has CPU time, or xentop has failed

    async def follow(self) -> None:
        while True:
            try:
                await self._follow_once()
            except HostError as error:
                self.problem = str(error)
            self._traces.clear()
            self.warmed_up.set()
            await anyio.sleep(RESTART_S)

    def trace(self, name: str) -> Trace | None:
        trace = self._traces.get(name)
        return trace if trace and self._clock() - trace.latest_s < STALE_S else None

    def take(self, line: str) -> None:
        if columns := parse_header(line):
            self._columns = columns
            self._traces = {name: each for name, each in self._traces.items() if self.trace(name)}
        elif row := parse_row(line, self._columns):
            self.problem = None
            if trace := self.trace(row.name):
                trace.add(row, self._clock())
                self.warmed_up.set()
            else:
                self._traces[row.name] = Trace(row, self._clock())

    async def _follow_once(self) -> None:
        with anyio.move_on_after(self._runner.timeout_s) as silence:
            async with self._runner.lines(COMMAND) as lines:
                async for line in lines:
                    self.take(line)
                    silence.deadline = anyio.current_time() + self._runner.timeout_s
                    await anyio.lowlevel.checkpoint()  # buffered lines would not yield
        raise HostError("`xentop` fell silent" if silence.cancelled_caught else "`xentop` ended")
