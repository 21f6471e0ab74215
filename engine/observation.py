"""Rates, derived from two samples."""

from collections.abc import Mapping
from dataclasses import dataclass

from engine.samples import Counter, HostSample, Role, VmSample

Rates = Mapping[Counter, float]

SWAPPING_MIB_PER_S = 0.01  # 0.6 MiB a minute; idle guests fault a few old pages back in
SATURATED_SHARE = 0.9
ROUNDING_PER_S = 1e-6


@dataclass(frozen=True, slots=True)
class VmObservation:
    sample: VmSample  # at the end of the span
    rates: Rates  # per second: Counter.CPU is in CPUs; an unknown rate is absent

    @property
    def name(self) -> str:
        return self.sample.name

    @property
    def swapping(self) -> bool:
        return self.rates.get(Counter.SWAP_IN, 0.0) > SWAPPING_MIB_PER_S

    @property
    def runnable_cpus(self) -> float:
        """vCPUs that were running or waiting to run, on average."""
        return self.rates.get(Counter.CPU, 0.0) + self.rates.get(Counter.CPU_WAIT, 0.0)

    @property
    def saturated(self) -> bool:
        return self.runnable_cpus >= SATURATED_SHARE * max(self.sample.vcpus, 1)


@dataclass(frozen=True, slots=True)
class Observation:
    sample: HostSample  # at the end of the span
    span_s: float
    vms: tuple[VmObservation, ...]
    other_rates: Rates

    @property
    def guests(self) -> tuple[VmObservation, ...]:
        return tuple(vm for vm in self.vms if vm.sample.role is Role.GUEST)


def rebooted(before: VmSample, after: VmSample) -> bool:
    if before.id != after.id:
        return True
    if before.boot_id is not None and after.boot_id is not None:
        return before.boot_id != after.boot_id
    return after.counters.get(Counter.CPU, float("inf")) < before.counters.get(Counter.CPU, 0.0)


def rates_between(before: Rates, after: Rates, span_s: float) -> Rates:
    """Empty if any counter fell: after a reset, none of the others can be trusted."""
    if span_s <= 0:
        return {}
    rates = {key: (value - before[key]) / span_s for key, value in after.items() if key in before}
    if any(rate < -ROUNDING_PER_S for rate in rates.values()):
        return {}
    return {key: max(rate, 0.0) for key, rate in rates.items()}


def observe(before: HostSample, after: HostSample) -> Observation:
    span_s = after.time_s - before.time_s
    earlier = {vm.name: vm for vm in before.vms}
    vms = []
    for vm in after.vms:
        old = earlier.get(vm.name)
        continuous = old is not None and not rebooted(old, vm)
        rates = rates_between(old.counters, vm.counters, span_s) if old and continuous else {}
        # More CPU time than the host has can only be a jump of the counter or the clock.
        plausible = rates.get(Counter.CPU, 0.0) <= 1.5 * after.cpus
        vms.append(VmObservation(vm, rates if plausible else {}))
    other_rates = rates_between(before.other_counters, after.other_counters, span_s)
    return Observation(after, span_s, tuple(vms), other_rates)
