"""Takes samples, and keeps the latest picture of the host."""

import logging
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from engine.errors import HostError
from engine.guard import Guard
from engine.hosts.interface import Host
from engine.ledger import Ledger
from engine.observation import Observation, observe
from engine.profile import Profile
from engine.records import VmRecord
from engine.samples import HostSample, Resource, VmSample, VmState
from engine.scoring import Scoreboard, Scorer
from engine.store.state import StateStore, StoreError
from engine.timeline import Timeline

log = logging.getLogger("vconf")

RECENT_CHANGES = 200
BASELINE_TRIES = 3

Annotator = Callable[[HostSample], HostSample]


class Watcher:
    def __init__(
        self,
        profile: Profile,
        host: Host,
        store: StateStore,
        annotate: Annotator = lambda sample: sample,
        on_span: Callable[[Observation], None] = lambda observation: None,
    ) -> None:
        """`on_span` gets observations that cover the run without gap or overlap."""
        self.profile, self.host, self.store = profile, host, store
        self._annotate, self._on_span = annotate, on_span
        self.ledger = Ledger(profile, store.records)
        self.scorer = Scorer(profile, store.records)
        self.timeline = Timeline(store.last_time_s())
        self.recent_changes = deque(store.latest_changes(RECENT_CHANGES), RECENT_CHANGES)
        self.error: str | None = None
        self.sample: HostSample
        self.live: Observation  # the last few seconds, for the panes
        self._live_starts: deque[HostSample] = deque(maxlen=2)
        self._interval_starts: deque[HostSample] = deque(maxlen=2)

    @property
    def now_s(self) -> float:
        return self.timeline.now_s

    @property
    def sample_age_s(self) -> float:
        return 0.0 if self.sample.virtual_clock else self.timeline.since_reading_s

    async def start(self) -> None:
        """Take the baseline, or raise the reason why there is none."""
        for _ in range(BASELINE_TRIES):
            if await self.refresh():
                return
        raise HostError(self.error)

    async def refresh(self) -> bool:
        try:
            sample = self._annotate(_believable(await self.host.observe()))
        except Exception as error:  # output that trips a parser costs a sample, not the run
            self.error = str(error) if isinstance(error, HostError) else f"{error!r:.200}"
            return False
        self.sample, self.error = sample, None
        if self.timeline.advance_to(sample.time_s, sample.virtual_clock):
            self._live_starts.clear()
            self._interval_starts.clear()
        self._track(sample)
        if not self._live_starts:
            self._live_starts.append(sample)
            self._interval_starts.append(sample)
        span_s = sample.time_s - self._live_starts[-1].time_s
        # A read-back right after a write is too short a span to take rates from.
        long_enough = span_s >= min(self.profile.sample_interval_s, self.profile.interval_s) / 2
        if long_enough:
            self._live_starts.append(sample)
        self.live = observe(self._live_starts[0], sample)
        if long_enough:
            self._on_span(self.live)
        return True

    def _track(self, sample: HostSample) -> None:
        records = self.ledger.records
        before = list(map(_must_outlive_a_crash, records.values()))
        changes = self.ledger.track(sample, self.now_s)
        self.recent_changes += changes
        for change in changes:
            log.info("%s: %s %s", change.vm, change.resource.label, change.reason)
            with suppress(StoreError):  # shown as an alert; the pin holds in memory meanwhile
                self.store.journal(change, records[change.vm])
        if before != list(map(_must_outlive_a_crash, records.values())):
            with suppress(StoreError):
                self.save({})

    def save(self, items: Mapping[str, bytes]) -> None:
        """Write the records with the time that their deadlines refer to."""
        self.store.save({**items, "time": repr(self.now_s).encode()})

    def close_interval(self) -> tuple[Observation, Scoreboard]:
        """Measure from the last call, or from the baseline, to the latest sample."""
        start = self._interval_starts[-1]
        self._interval_starts.append(self.sample)
        observation = self.live if start is self._live_starts[0] else observe(start, self.sample)
        board = self.scorer.score(observation, self.now_s)
        self.scorer.learn(board, observation.span_s)
        return observation, board

    def guard(self) -> Guard:
        """The rules for the latest sizes. Rates span a whole interval, so no swapping is missed."""
        observation = observe(self._interval_starts[0], self.sample)
        return self.guard_for(observation, self.scorer.score(observation, self.now_s))

    def guard_for(self, observation: Observation, board: Scoreboard) -> Guard:
        return Guard(self.profile, self.ledger, observation, board, self.now_s)


def _must_outlive_a_crash(record: VmRecord) -> object:
    heard = record.probed, record.memory_reported_s is not None
    # A moving balloon would cost a write at every sample, and its request is stored already.
    settled_mib = None if Resource.MEMORY in record.requests else record.held_memory_mib
    sizes = record.found_is_final, settled_mib, set(record.requests)
    return record.booted_s, record.gone_s, heard, sizes


def _believable(sample: HostSample) -> HostSample:
    """A size that no live VM can have is not somebody's change, and is no basis for one."""

    def absurd(vm: VmSample) -> bool:
        possible = 0 < vm.memory_mib <= max(sample.memory_mib, vm.max_memory_mib)
        if vm.state is VmState.RUNNING:
            return not (possible and vm.vcpus > 0)
        return not possible and vm.state is not VmState.STOPPING

    if not any(map(absurd, sample.vms)):
        return sample
    vms = (replace(vm, state=VmState.UNRESPONSIVE) if absurd(vm) else vm for vm in sample.vms)
    return replace(sample, vms=tuple(vms))
