"""Hardware counters from `perf stat` on each VM's process, for hosts that give none themselves."""

import re
from dataclasses import dataclass, field, replace

import anyio
from anyio.abc import TaskGroup

from engine.errors import HostError
from engine.hosts.runner import Runner
from engine.samples import Counter, HostSample, Role, VmSample

EVENTS = {
    "cycles": Counter.CYCLES,
    "instructions": Counter.INSTRUCTIONS,
    "LLC-load-misses": Counter.LLC_MISSES,
    "node-loads": Counter.DRAM_ACCESSES,
}
MAX_PROCESSES = 64
PERIOD_MS = 500
STALE_S = 5.0
RETRY_S = 30.0
# Without G, perf leaves out the time spent in the guest.
_SCRIPT = (
    f'pid=$(cat "$1") && exec perf stat -x ";" -I {PERIOD_MS} --log-fd 1 -p "$pid" '
    f"-e {','.join(f'{event}:GH' for event in EVENTS)}"
)
# Hybrid CPUs print a line for each kind of core, such as cpu_atom/cycles/.
_LINE = re.compile(
    r" *(\d{1,12}\.\d+)[,;](<not \w+>|\d{1,20}(?:[.,]\d+)?)[,;][a-zA-Z]*[,;](?:\w+/)?([\w-]+)"
)


@dataclass(frozen=True, slots=True)
class PerfCount:
    time_s: float
    event: str
    value: float | None  # None if the CPU cannot count it


def parse_perf_line(line: str) -> PerfCount | None:
    fields = _LINE.match(line)
    if fields is None:
        return None
    time_s, value, event = fields.groups()
    if value.startswith("<"):  # "not counted" is a process that slept throughout
        return PerfCount(float(time_s), event, 0.0 if value == "<not counted>" else None)
    return PerfCount(float(time_s), event, float(value.replace(",", ".")))


@dataclass
class _Process:
    """perf's periods and the host's samples do not line up, so counts pass through as rates."""

    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    problem: str | None = None
    heard_s: float = 0.0
    counts: dict[Counter, float] = field(default_factory=dict)  # since the last sample
    counted_s: float = 0.0
    rates: dict[Counter, float] = field(default_factory=dict)

    def fresh_rates(self) -> dict[Counter, float]:
        if self.counted_s > 0:
            self.rates = {key: count / self.counted_s for key, count in self.counts.items()}
            self.counts, self.counted_s = {}, 0.0
        return self.rates if anyio.current_time() - self.heard_s < STALE_S else {}


class PerfStat:
    def __init__(self, runner: Runner, pid_file: str, tasks: TaskGroup) -> None:
        self._runner = runner
        self._pid_file = pid_file
        self._tasks = tasks
        self._processes: dict[str, _Process] = {}
        self._totals: dict[str, dict[Counter, float]] = {}
        self._sampled_s: float | None = None

    @property
    def problem(self) -> str | None:
        return next((each.problem for each in self._processes.values() if each.problem), None)

    def annotate(self, sample: HostSample) -> HostSample:
        guests = [vm for vm in sample.vms if vm.role is Role.GUEST]
        wanted = [vm for vm in guests if Counter.CYCLES not in vm.counters]
        self._follow({vm.name: vm for vm in wanted[:MAX_PROCESSES]})
        span_s = 0.0 if self._sampled_s is None else max(sample.time_s - self._sampled_s, 0.0)
        self._sampled_s = sample.time_s
        return replace(sample, vms=tuple(self._annotate(vm, span_s) for vm in sample.vms))

    def _annotate(self, vm: VmSample, span_s: float) -> VmSample:
        if vm.name not in self._processes:
            return vm
        # These never fall, even when perf restarts: that would void all of the VM's rates.
        totals = self._totals.setdefault(vm.name, {})
        rates = self._processes[vm.name].fresh_rates()
        for counter, rate in rates.items():
            totals[counter] = totals.get(counter, 0.0) + rate * span_s
        return replace(vm, counters={**{key: totals[key] for key in rates}, **vm.counters})

    def _follow(self, vms: dict[str, VmSample]) -> None:
        for name in self._processes.keys() - vms.keys():
            self._processes.pop(name).scope.cancel()
            self._totals.pop(name, None)
        for name in vms.keys() - self._processes.keys():
            path = self._pid_file.replace("{id}", vms[name].id).replace("{name}", name)
            self._processes[name] = _Process()
            self._tasks.start_soon(self._keep_counting, self._processes[name], path)

    async def _keep_counting(self, process: _Process, pid_file: str) -> None:
        with process.scope:
            while True:
                try:
                    if not await self._count(process, pid_file):
                        process.problem = "this CPU offers no hardware counters"
                        return
                except HostError as error:
                    process.problem = str(error)
                await anyio.sleep(RETRY_S)

    async def _count(self, process: _Process, pid_file: str) -> bool:
        """Runs until the VM's process ends, or returns False if nothing can be counted."""
        start_s, events = 0.0, list[PerfCount]()
        async with self._runner.lines(["sh", "-c", _SCRIPT, "sh", pid_file]) as lines:
            async for line in lines:
                count = parse_perf_line(line)
                if count is None or count.event not in EVENTS:
                    continue
                if events and count.time_s != events[0].time_s:  # the period before is whole
                    known = [(EVENTS[e.event], e.value) for e in events if e.value is not None]
                    if not known:
                        return False
                    for counter, value in known:
                        process.counts[counter] = process.counts.get(counter, 0.0) + value
                    process.counted_s += events[0].time_s - start_s
                    process.heard_s, process.problem = anyio.current_time(), None
                    start_s, events = events[0].time_s, []
                events.append(count)
        return True
