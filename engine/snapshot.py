"""What the engine publishes. Names and messages hold outside text: show them with `printable`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from engine.changes import Change, Explanation, Pin
from engine.modes import Mode
from engine.power.estimate import PowerEstimate
from engine.reward import Score
from engine.samples import Resource, Role, VmState


@dataclass(frozen=True, slots=True)
class VmView:
    name: str
    role: Role
    state: VmState
    memory_mib: int
    max_memory_mib: int
    used_memory_mib: float | None
    vcpus: int
    max_vcpus: int
    cpu_use: float | None  # in CPUs
    weight: int | None
    throughput: float | None
    response_ms: float | None
    sla_ms: float | None
    score: Score
    fixed: Mapping[Resource, str] = field(default_factory=dict)  # nobody can change these, and why
    notes: tuple[str, ...] = ()  # what holds the agent back, pins aside
    pins: Mapping[Resource, Pin] = field(default_factory=dict)
    pending: Mapping[Resource, int] = field(default_factory=dict)  # requested, not yet confirmed
    explanation: Explanation | None = None
    cpu_wait: float | None = None  # in CPUs
    disk_iops: float | None = None

    def size(self, resource: Resource) -> int:
        """0 for an unknown weight."""
        return getattr(self, resource) or 0


@dataclass(frozen=True, slots=True)
class Alert:
    kind: str  # docs/safety.md lists them
    vm: str | None
    message: str
    since_s: float


@dataclass(frozen=True, slots=True)
class Snapshot:
    time_s: float  # never goes back; epoch seconds unless `virtual_clock`
    step: int  # steps finished in this run
    host_label: str
    simulated: bool
    virtual_clock: bool
    mode: Mode
    agent: str
    paused: bool
    next_step_in_s: float  # of real time
    cpus: int
    cpu_use: float | None
    memory_mib: int
    free_memory_mib: int
    reward: float | None
    power: PowerEstimate | None
    vms: tuple[VmView, ...]
    advice: tuple[Change, ...] = ()  # waiting for the admin, in advise mode
    recent_changes: tuple[Change, ...] = ()  # oldest first, bounded
    alerts: tuple[Alert, ...] = ()  # those that hold now
    error: str | None = None  # the latest observation failed: the figures are stale
    weight_per_vcpu: bool = False  # Xen: a VM's share is its weight times its vCPUs


@dataclass(frozen=True, slots=True)
class StepReport:
    """One finished step: what its interval measured, and what was decided from that."""

    snapshot: Snapshot
    changes: tuple[Change, ...]
    decide_ms: float | None
