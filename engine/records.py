"""What the safety rules remember about each VM, across restarts."""

from dataclasses import dataclass, field

from engine.changes import Pin
from engine.samples import Counter, Resource

CUT_SUSPECT_INTERVALS = 3.5  # trouble this soon after a reduction is blamed on it
BLAME_INTERVALS = 30.0  # how long vconf keeps trying to undo a reduction that it has blamed
FIRST_BACKOFF_INTERVALS = {True: 2, False: 5}  # by `growing`: a guest in need cannot wait long
LONGEST_BACKOFF_INTERVALS = 320


@dataclass(slots=True)
class Request:
    """A size that was asked for and that the guest has not reached yet."""

    old: int
    value: int
    at_s: float
    overdue: bool = False
    failed: bool = False  # the command failed, but one that timed out may still take effect
    offset_mib: int = 0  # how far from its last target the guest had settled
    pin: Pin | None = None  # the admin's, should a failed command take effect

    @property
    def growing(self) -> bool:
        return self.value > self.old


@dataclass(slots=True)
class Backoff:
    until_s: float
    length_s: float
    floor: int | None = None  # after a cut that hurt: what it has gained above this may still go


@dataclass(frozen=True, slots=True)
class Promise:
    """An agent foresaw that a VM would stay within its SLA after a cut, under this load."""

    at_s: float
    response_ms: float  # before the cut or foreseen, whichever is longer
    throughput: float
    cpu_use: float
    fetched: dict[Counter, float] = field(default_factory=dict)  # for each request


@dataclass(slots=True)
class Cut:
    """The latest reduction that no person chose, kept so that it can be undone."""

    old: int
    at_s: float
    first: int = 0  # the size before a run of cuts
    was_serving: bool = True
    blamed: bool = False
    promise: Promise | None = None


@dataclass(slots=True)
class VmRecord:
    found: dict[Resource, int] = field(default_factory=dict)
    found_is_final: bool = False  # not while the VM is first booting
    pins: dict[Resource, Pin] = field(default_factory=dict)
    # A size outside this band is somebody else's doing.
    expected: dict[Resource, tuple[int, int]] = field(default_factory=dict)
    requests: dict[Resource, Request] = field(default_factory=dict)
    grow_backoffs: dict[Resource, Backoff] = field(default_factory=dict)
    shrink_backoffs: dict[Resource, Backoff] = field(default_factory=dict)
    cuts: dict[Resource, Cut] = field(default_factory=dict)
    asked_mib: int | None = None  # the latest memory request that the host took
    memory_shrunk_s: float | None = None
    memory_reported_s: float | None = None
    # Size and available memory when a shrink was asked for, until the report changes.
    report_before_shrink: tuple[int, float] | None = None
    held_memory_mib: int = 0
    gone_s: float | None = None
    booted_s: float | None = None
    disturbed_s: float | None = None  # when it was last seen not running
    host_id: str | None = None
    boot_id: str | None = None
    cpu_seconds: float | None = None
    probed: bool = False  # the host itself has reported its performance at least once
    last_throughput: float = 0.0
    best_throughput: float = 0.0

    @property
    def pending(self) -> dict[Resource, int]:
        """The sizes that were requested and are still on their way."""
        return {each: ask.value for each, ask in self.requests.items() if not ask.overdue}

    def backoffs(self, growing: bool) -> dict[Resource, Backoff]:
        return self.grow_backoffs if growing else self.shrink_backoffs

    def back_off(
        self,
        resource: Resource,
        growing: bool,
        now_s: float,
        interval_s: float,
        floor: int | None = None,
    ) -> None:
        last = self.backoffs(growing).get(resource)
        length_s = 2 * last.length_s if last else FIRST_BACKOFF_INTERVALS[growing] * interval_s
        length_s = min(length_s, LONGEST_BACKOFF_INTERVALS * interval_s)
        if floor and last and last.until_s > now_s:
            floor = last.floor and max(last.floor, floor)  # a wait that is running is not eased
        self.backoffs(growing)[resource] = Backoff(now_s + length_s, length_s, floor)

    def recent_cuts(self, now_s: float, interval_s: float) -> dict[Resource, Cut]:
        return {
            resource: cut
            for resource, cut in self.cuts.items()
            if (now_s - cut.at_s) / interval_s
            <= (BLAME_INTERVALS if cut.blamed else CUT_SUSPECT_INTERVALS)
        }

    def forget_sizes(self, resource: Resource) -> None:
        """Whatever was asked for no longer stands."""
        for stale in (self.expected, self.requests, self.cuts):
            stale.pop(resource, None)
        if resource is Resource.MEMORY:
            self.asked_mib = None
