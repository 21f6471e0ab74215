"""What the safety rules remember about each VM, across restarts."""

from dataclasses import dataclass, field

from engine.changes import Pin
from engine.samples import Resource


@dataclass(slots=True)
class Request:
    """A size that the host accepted and the guest has not reached yet."""

    old: int
    value: int
    at_s: float
    overdue: bool = False


@dataclass(slots=True)
class Backoff:
    until_s: float
    length_s: float


@dataclass(slots=True)
class Cut:
    """The latest reduction by an agent, kept so that it can be undone."""

    old: int
    at_s: float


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
    memory_shrunk_s: float | None = None
    memory_reported_s: float | None = None
    held_memory_mib: int = 0
    gone_s: float | None = None
    booted_s: float | None = None
    host_id: str | None = None
    boot_id: str | None = None
    cpu_seconds: float | None = None
    probed: bool = False  # it has reported its performance at least once
    served_s: float | None = None  # when it last served requests
    last_throughput: float = 0.0
    best_throughput: float = 0.0

    def backoffs(self, growing: bool) -> dict[Resource, Backoff]:
        return self.grow_backoffs if growing else self.shrink_backoffs
