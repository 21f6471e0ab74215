"""The host's watts, shared out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

JOULES_PER_KWH = 3.6e6


@dataclass(frozen=True, slots=True)
class VmPower:
    watts: float | None  # None while the VM's rates are unknown
    parts_w: Mapping[str, float] = field(default_factory=dict)  # cpu, cache, dram, disk, network
    energy_kwh: float = 0.0


@dataclass(frozen=True, slots=True)
class PowerEstimate:
    """`watts` is `idle_watts` plus `other_watts` plus the guests' watts."""

    watts: float
    idle_watts: float
    other_watts: float
    vms: Mapping[str, VmPower]  # guests, by name
    calibrated: bool  # fitted to this host's meter
    basis: str  # the model, counters and meter in use, in a line
    measured_watts: float | None = None
    error_percent: float | None = None  # running error against the meter
