"""Reads one source again and again, and answers from what it has read so far."""

from collections import deque
from dataclasses import dataclass, replace

import anyio

from engine.clock import steady_time_s
from engine.errors import VconfError
from engine.probes.reading import GuestMemory, Reading, Requests, Source
from engine.probes.settings import ProbeSettings
from engine.samples import MAX_RESPONSE_MS, MAX_THROUGHPUT, Counter, VmSample, figure

_FIRST_GAP_S = 0.5  # a rate takes two readings, and `vconf status` does not wait long
_MISSED_READINGS = 3


@dataclass(frozen=True, slots=True)
class _Span:
    start_s: float
    end_s: float
    requests: Requests


class Probe:
    def __init__(
        self, source: Source, settings: ProbeSettings, every_s: float, keep_s: float
    ) -> None:
        self._source = source
        self._settings = settings
        self._every_s = every_s
        self._keep_s = keep_s
        self._spans: deque[_Span] = deque()
        self._read_at_s: float | None = None  # None unless the latest reading worked
        self._memory: GuestMemory | None = None
        self._asked_at_s = 0.0
        self._read_problem: str | None = None
        self._figure_problem: str | None = None
        self.settled = anyio.Event()  # it has had figures, or knows why not

    @property
    def problem(self) -> str | None:
        return self._read_problem or self._figure_problem

    async def run(self) -> None:
        gap_s = min(_FIRST_GAP_S, self._every_s)
        try:
            while True:
                due = anyio.current_time() + gap_s
                await self.poll()
                await anyio.sleep_until(due)
                gap_s = self._every_s
        finally:
            with anyio.move_on_after(3, shield=True):
                await self._source.aclose()

    async def poll(self) -> None:
        asked_at_s = steady_time_s()
        try:
            with anyio.fail_after(self._source.listens_s + self._settings.timeout_s):
                reading = await self._source.read()
        except TimeoutError:
            self._fail(f"no answer within {self._settings.timeout_s:g} s")
        except VconfError as error:
            self._fail(str(error))
        except Exception as error:  # nothing that an application sends may end the controller
            self._fail(f"unexpected {type(error).__name__}")
        else:
            self._record(reading, asked_at_s)
        if self._spans or self._read_problem or not self._source.counts_requests:
            self.settled.set()

    def annotate(self, vm: VmSample, window_s: float) -> VmSample:
        now_s = steady_time_s()
        self._figure_problem = None
        if self._read_at_s is None:
            return vm
        if now_s - self._read_at_s > max(window_s, _MISSED_READINGS * self._every_s):
            self._figure_problem = "slow to answer"
            return vm
        return self._with_memory(self._with_requests(vm, self._read_at_s - window_s), now_s)

    def _fail(self, problem: str) -> None:
        self._read_problem = problem
        self._read_at_s = None

    def _record(self, reading: Reading, asked_at_s: float) -> None:
        now_s = steady_time_s()
        if reading.requests is not None and self._read_at_s is not None:
            self._spans.append(_Span(self._read_at_s, now_s, reading.requests))
        while self._spans and self._spans[0].end_s < now_s - self._keep_s:
            self._spans.popleft()
        self._read_at_s, self._read_problem = now_s, None
        self._memory, self._asked_at_s = reading.memory, asked_at_s

    def _with_requests(self, vm: VmSample, from_s: float) -> VmSample:
        requests, covered_s = Requests(), 0.0
        for span in reversed(self._spans):
            overlap_s = span.end_s - max(span.start_s, from_s)
            if overlap_s <= 0:
                break
            requests.add(span.requests, overlap_s / (span.end_s - span.start_s))
            covered_s += overlap_s
        if not covered_s:
            return vm
        if requests.failed.count > 0 and requests.served.count == 0:
            # Throughput 0 would pass for idle, and idle VMs give up their resources.
            self._figure_problem = "every request fails"
            return vm
        return replace(
            vm,
            throughput=figure(requests.served.count / covered_s, MAX_THROUGHPUT),
            response_ms=figure(requests.response_ms(self._settings.percentile), MAX_RESPONSE_MS),
        )

    def _with_memory(self, vm: VmSample, now_s: float) -> VmSample:
        """The hypervisor's own figures come first."""
        if self._memory is None:
            return vm
        if self._memory.swap_in_mib is not None:
            vm = replace(vm, counters={Counter.SWAP_IN: self._memory.swap_in_mib, **vm.counters})
        if vm.available_memory_mib is not None:
            return vm
        return replace(
            vm,
            available_memory_mib=figure(self._memory.available_mib, vm.memory_mib),
            memory_report_age_s=now_s - self._asked_at_s,
        )
