"""Gathers what the power model learns from: counters, and the watts of the same stretch of time."""

from anyio.abc import TaskGroup

from engine.hosts.runner import Runner
from engine.observation import Observation
from engine.power.alignment import Aligner, Measurement
from engine.power.features import Usage
from engine.power.meters.feed import MeterFeed, choose_meter
from engine.power.meters.meter import plausible
from engine.power.perf_stat import PerfStat
from engine.power.settings import PowerSettings
from engine.samples import Counter, HostSample


class Profiler:
    def __init__(self, feed: MeterFeed | None = None, perf: PerfStat | None = None) -> None:
        self._feed = feed
        self._perf = perf
        self._aligner = Aligner()
        self._unknown: set[str] = set()

    def annotate(self, sample: HostSample) -> HostSample:
        return self._perf.annotate(sample) if self._perf else sample

    def measured_watts(self, sample: HostSample) -> float | None:
        return self._feed.watts if self._feed else plausible(sample.watts)

    def meter_label(self, sample: HostSample) -> str:
        if self._feed:
            return f"meter: {self._feed.label}{'' if self._feed.watts else ', no reading'}"
        return "meter: the host's own" if plausible(sample.watts) else "no meter"

    def problems(self) -> list[str]:
        sources = {"power meter": self._feed, "perf stat": self._perf}
        return [
            f"{name}: {each.problem}" for name, each in sources.items() if each and each.problem
        ]

    def measure(self, observation: Observation, usage: Usage) -> list[Measurement]:
        """Call once for each consecutive pair of samples."""
        unknown = {vm.name for vm in observation.vms if Counter.CPU not in vm.rates}
        # A VM that has just booted drew power that no counter shows. One that never has
        # counters must not stop the learning for good.
        whole = unknown <= self._unknown
        self._unknown = unknown
        if not whole or observation.span_s <= 0:
            return []
        if self._feed is None:
            watts = plausible(observation.sample.watts)
            return [Measurement(usage.totals, watts, observation.span_s)] if watts else []
        now_s = self._feed.clock()
        self._aligner.add_counters(now_s - observation.span_s, now_s, usage.totals)
        return self._aligner.take(self._feed.waiting)


def start_profiler(settings: PowerSettings, runner: Runner, tasks: TaskGroup) -> Profiler:
    meter = choose_meter(settings, runner)
    feed = MeterFeed(meter, settings) if meter else None
    if feed:
        tasks.start_soon(feed.run)
    return Profiler(
        feed, PerfStat(runner, settings.pid_file, tasks) if settings.perf_stat else None
    )
