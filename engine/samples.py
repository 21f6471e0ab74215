"""What a host shows at one instant. `None` and a missing counter mean unknown, never zero."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

MAX_VMS = 2000
MAX_THROUGHPUT = 1e9
MAX_RESPONSE_MS = 86_400_000.0


class Resource(StrEnum):
    MEMORY = "memory_mib"
    VCPUS = "vcpus"
    WEIGHT = "weight"

    @property
    def label(self) -> str:
        return {"memory_mib": "memory", "vcpus": "vCPUs", "weight": "weight"}[self]


class Counter(StrEnum):
    """Cumulative figures, under their names in the plug-in protocol."""

    CPU = "cpu_seconds"
    CPU_WAIT = "cpu_wait_seconds"
    DISK_READS = "disk_reads"
    DISK_WRITES = "disk_writes"
    DISK_BYTES = "disk_bytes"
    NETWORK_BYTES = "network_bytes"
    SWAP_IN = "swap_in_mib"
    CYCLES = "cycles"
    INSTRUCTIONS = "instructions"
    LLC_MISSES = "llc_misses"
    DRAM_ACCESSES = "dram_accesses"


class VmState(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    MIGRATING = "migrating"
    STOPPING = "stopping"
    UNRESPONSIVE = "unresponsive"


class Role(StrEnum):
    GUEST = "guest"
    CONTROL = "control"  # dom0
    SERVICE = "service"  # stub, nameless and xenstore domains


@dataclass(frozen=True, slots=True)
class Obstacles:
    """What cannot be changed on a VM. Each text says why, in a clause such as "no balloon"."""

    memory: str | None = None
    weight: str | None = None
    vcpu_add: str | None = None
    vcpu_remove: str | None = None
    vcpu_return: str | None = None  # a removed vCPU may not come back: binds agents only
    min_vcpus: int = 1  # vCPUs that cannot be unplugged


@dataclass(frozen=True, slots=True)
class VmSample:
    id: str  # how the backend addresses the VM
    name: str  # unique on the host; stored state is keyed by it
    memory_mib: int  # held now, on the scale that `Host.set` takes
    max_memory_mib: int
    vcpus: int  # online now
    max_vcpus: int
    weight: int | None  # as the host's own tool shows it
    counters: Mapping[Counter, float] = field(default_factory=dict)
    state: VmState = VmState.RUNNING
    role: Role = Role.GUEST
    obstacles: Obstacles = Obstacles()
    boot_id: str | None = None
    uptime_s: float | None = None
    target_memory_mib: int | None = None  # the balloon target, whoever set it
    available_memory_mib: float | None = None  # the guest's MemAvailable; None once stale
    memory_report_age_s: float = 0.0  # an upper bound on the age of that figure
    throughput: float | None = None  # requests a second over the last interval
    response_ms: float | None = None
    cpu_pool: str = ""
    usable_cpus: int | None = None  # physical CPUs that its affinity allows
    cap_cpus: float | None = None  # the scheduler's cap

    def size(self, resource: Resource) -> int | None:
        size: int | None = getattr(self, resource)
        return size

    @property
    def reports_performance(self) -> bool:
        return self.throughput is not None or self.response_ms is not None

    @property
    def used_memory_mib(self) -> float | None:
        """What the guest could not give up. An impossible report counts as none."""
        available = self.available_memory_mib
        if available is None or not 0 <= available < self.memory_mib:
            return None
        return self.memory_mib - available


@dataclass(frozen=True, slots=True)
class WeightScale:
    default: int = 256
    lowest: int = 1
    highest: int = 65535
    per_vcpu: bool = False  # Xen: a VM's share is its weight times its vCPUs


@dataclass(frozen=True, slots=True)
class HostSample:
    time_s: float
    cpus: int
    memory_mib: int
    free_memory_mib: int  # held by no VM, before the reserve is taken off
    vms: tuple[VmSample, ...]  # dom0 and service domains included
    weight_scale: WeightScale = WeightScale()
    pool_cpus: Mapping[str, int] = field(default_factory=dict)  # a pool not named has every CPU
    other_counters: Mapping[Counter, float] = field(default_factory=dict)  # work outside any VM
    watts: float | None = None  # measured by the host itself over the last interval
    virtual_clock: bool = False
    read_only_reason: str | None = None  # another balancer owns the host
    warnings: tuple[str, ...] = ()


def figure(value: object, highest: float) -> float | None:
    """An optional figure: unknown unless it is a number from 0 to `highest`."""
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= highest:
        return float(value)
    return None
