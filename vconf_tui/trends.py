"""The recent past of each figure, for sparklines and plots. NaN is an unknown value."""

from array import array
from collections.abc import Sequence
from itertools import pairwise
from math import nan
from typing import Protocol

from engine.snapshot import Snapshot
from engine.store.figures import HostFigure, VmFigure, vm_watts

MAX_POINTS = 400
FORGET_AFTER_POINTS = 30  # a VM that reboots keeps its past
LARGEST = 1e30  # keeps outside figures finite in 32 bits


class Trends(Protocol):
    """The last `points` values of a figure, oldest first."""

    def host(self, figure: HostFigure, points: int) -> Sequence[float]: ...

    def vm(self, name: str, figure: VmFigure, points: int) -> Sequence[float]: ...


def span_s(trends: Trends, points: int) -> float:
    times = trends.host(HostFigure.TIME, points)
    return times[-1] - times[0] if times else 0.0


def resized(trends: Trends, name: str, points: int) -> list[bool]:
    """For each point, whether the VM's size differs from the point before."""
    marks = [False] * len(trends.vm(name, VmFigure.MEMORY, points))
    for figure in (VmFigure.MEMORY, VmFigure.VCPUS, VmFigure.WEIGHT):
        for index, (old, new) in enumerate(pairwise(trends.vm(name, figure, points)), 1):
            if old != new and abs(new - old) > 0.01 * old:  # a balloon jitters by a MiB or two
                marks[index] = True
    return marks


class _Series:
    """Rows of numbers in one flat array: objects would cost ten times the memory."""

    def __init__(self, typecode: str, columns: Sequence[str]) -> None:
        self._numbers: array[float] = array(typecode)
        self._columns = columns
        self.missed = 0

    def add(self, *row: float | None) -> None:
        self._numbers.extend([x if x is not None and abs(x) < LARGEST else nan for x in row])
        if len(self._numbers) > MAX_POINTS * len(row):
            del self._numbers[: len(row)]

    def column(self, name: str, points: int) -> Sequence[float]:
        stride = len(self._columns)
        start = max(len(self._numbers) - points * stride, 0)
        return self._numbers[start + self._columns.index(name) :: stride]


class LiveTrends:
    """One point for each sample since the console opened, bounded."""

    def __init__(self) -> None:
        self._host = _Series("d", tuple(HostFigure))
        self._vms: dict[str, _Series] = {}

    def add(self, snapshot: Snapshot) -> None:
        power = snapshot.power
        self._host.add(snapshot.time_s, snapshot.reward, power.watts if power else None)
        for series in self._vms.values():
            series.missed += 1
        for vm in snapshot.vms:
            if vm.name not in self._vms:
                self._vms[vm.name] = _Series("f", tuple(VmFigure))
            series = self._vms[vm.name]
            series.missed = 0
            sizes = vm.memory_mib, vm.vcpus, vm.weight
            series.add(vm.response_ms, vm.throughput, vm_watts(snapshot, vm), vm.cpu_use, *sizes)
        for name, series in list(self._vms.items()):
            if series.missed > FORGET_AFTER_POINTS:
                del self._vms[name]
            elif series.missed:
                series.add(*[None] * len(VmFigure))

    def host(self, figure: HostFigure, points: int) -> Sequence[float]:
        return self._host.column(figure, points)

    def vm(self, name: str, figure: VmFigure, points: int) -> Sequence[float]:
        return self._vms[name].column(figure, points) if name in self._vms else ()
