"""What the networks know about the VMs of one CPU pool, and about a move.

Arrays have VMs on the last axis. In training the first axis holds hosts; in a search, moves.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from engine.agents.vconf.reading import IO_FLOOR, NOMINAL_REQUEST_S, Reading
from engine.agents.vconf.think_time import THINK_TIMES_S, chances, throughput_change
from engine.arrays import Floats, total
from engine.cpu_shares import available_cpus
from engine.samples import VmSample, WeightScale


@dataclass(frozen=True, slots=True)
class Move:
    """Where a VM would stand."""

    vcpus: Floats
    share: Floats  # CPUs that the scheduler would let it have
    lightness: Floats  # log of the busy VMs' mean weight over its own
    host_busy: Floats
    overcommit: Floats  # vCPUs for each CPU
    log_io: Floats | float = 0.0  # log ratio of its own I/Os for each request
    log_host_io: Floats | float = 0.0


@dataclass(frozen=True)
class Signals:
    """NaN marks what the host does not show."""

    cpus: Floats  # the pool's, less what dom0 uses
    cpu_limit: Floats  # from affinity and caps
    vcpus: Floats
    weight: Floats  # the whole VM's
    cpu_use: Floats
    cpu_wait: Floats
    throughput: Floats
    response_s: Floats
    ios: Floats  # for each request
    best_io_latency_s: Floats = field(default_factory=lambda: np.ones(1))  # the lowest remembered
    think_chances: Floats = field(default_factory=lambda: chances(np.zeros(len(THINK_TIMES_S))))
    release: Floats | float = 1.0  # how its demand will grow as it waits less for the disk
    same_app: Floats | None = None  # 1 where two different VMs are tiers of one application

    @cached_property
    def probed(self) -> Floats:
        return np.isfinite(self.throughput * self.response_s).astype(np.float64)

    @cached_property
    def requests_per_s(self) -> Floats:
        return np.where(self.probed, self.throughput, self.cpu_use / NOMINAL_REQUEST_S)

    @cached_property
    def host_use(self) -> Floats:
        """The share of the CPUs that is in use."""
        return total(self.cpu_use) / self.cpus

    @cached_property
    def host_io_share(self) -> Floats:
        iops = self.requests_per_s * (self.ios + IO_FLOOR)
        return iops / total(iops)

    @cached_property
    def own_io_latency_s(self) -> Floats:
        """An I/O cannot take longer than this, or requests would be slower than they are."""
        off_cpu_s = self.response_s - self.cpu_use / self.throughput
        latency_s = np.maximum(off_cpu_s, 0.15 * self.response_s) / (self.ios + IO_FLOOR)
        return np.clip(np.nan_to_num(latency_s, nan=1.0), 1e-5, 1.0)

    @cached_property
    def io_latency_s(self) -> Floats:
        lowest: Floats = self.own_io_latency_s.min(axis=-1, keepdims=True)
        return lowest

    @cached_property
    def io_share(self) -> Floats:
        """At most this share of the response is spent on the disk."""
        waited_s = (self.ios + IO_FLOOR) * np.minimum(self.io_latency_s, 0.03)
        return waited_s / np.where(self.probed, self.response_s, 0.05)

    @cached_property
    def appetite(self) -> Floats:
        """CPUs that it would use if nothing held it back. Saturation hides the true figure."""
        share = np.minimum(available_cpus(self.cpu_use, self.weight, self.cpus), self.cpu_limit)
        runnable = self.cpu_use + np.nan_to_num(self.cpu_wait)
        pressure = np.maximum(self.cpu_use / share, runnable / self.vcpus)
        return self.cpu_use * (1 + 0.5 * np.clip((pressure - 0.8) / 0.15, 0, 1))

    @cached_property
    def hold(self) -> Move:
        return self.together(self.vcpus, self.weight)

    def of_other_tiers(self, figure: Floats) -> Floats:
        """For each VM, the sum over the rest of its application."""
        return 0 * figure if self.same_app is None else figure @ self.same_app

    def together(self, vcpus: Floats, weight: Floats) -> Move:
        """Every VM takes its new size at once."""
        demand = self._demand(vcpus)
        share = available_cpus(demand, weight, self.cpus)
        mean_weight = total(weight * self.cpu_use) / total(self.cpu_use)
        return self._move(vcpus, weight, share, mean_weight, total(demand), total(vcpus))

    def alone(self, base: tuple[Floats, Floats], vcpus: Floats, weight: Floats) -> Move:
        """Each VM takes its new size while the others stay at the `base` vCPUs and weights."""
        base_vcpus, base_weight = base
        demand = self._demand(base_vcpus)
        share = available_cpus(demand, base_weight, self.cpus, weight)
        weighted = total(base_weight * self.cpu_use) + (weight - base_weight) * self.cpu_use
        all_demand = total(demand) - demand + self._demand(vcpus)
        all_vcpus = total(base_vcpus) - base_vcpus + vcpus
        return self._move(
            vcpus, weight, share, weighted / total(self.cpu_use), all_demand, all_vcpus
        )

    def with_ios(self, move: Move, ios: Floats) -> Move:
        """Every VM also comes to need these I/Os for each request."""
        ratio = (ios + IO_FLOOR) / (self.ios + IO_FLOOR)
        return replace(
            move, log_io=np.log(ratio), log_host_io=np.log(total(self.host_io_share * ratio))
        )

    def released(self, log_io: Floats) -> "Signals":
        """Clients that wait less for the disk come back sooner, and want more CPU time."""
        saved = np.minimum(self.io_share, 0.9) * -np.expm1(np.minimum(log_io, 0))
        gain = throughput_change(self.think_chances, self.response_s, self.response_s * (1 - saved))
        return replace(self, release=np.exp(np.nan_to_num(gain)))

    def remembering(self, io_latency_s: float | Floats, think_evidence: Floats) -> "Signals":
        best_s = np.minimum(self.io_latency_s, io_latency_s)
        return replace(self, best_io_latency_s=best_s, think_chances=chances(think_evidence))

    def _demand(self, vcpus: Floats) -> Floats:
        return np.minimum(np.minimum(self.appetite * self.release, self.cpu_limit), vcpus)

    def _move(
        self,
        vcpus: Floats,
        weight: Floats,
        share: Floats,
        mean_weight: Floats,
        all_demand: Floats,
        all_vcpus: Floats,
    ) -> Move:
        share = np.clip(share, 1e-3, self.cpu_limit)
        lightness = np.log(mean_weight / weight)
        return Move(vcpus, share, lightness, all_demand / self.cpus, all_vcpus / self.cpus)


def signals_of(
    vms: Sequence[tuple[VmSample, Reading]], cpus: int, others_use: float, scale: WeightScale
) -> Signals:
    """`others_use` is CPU time in the pool that is not these VMs', such as dom0's."""
    rows = []
    for sample, reading in vms:
        vcpus = max(sample.vcpus, 1)
        limit = min(sample.usable_cpus or np.inf, sample.cap_cpus or np.inf)
        weight = (sample.weight or scale.default) * (vcpus if scale.per_vcpu else 1)
        measured = (reading.cpu_use, reading.cpu_wait, reading.throughput, reading.response_s)
        rows.append((limit, vcpus, weight, *measured, reading.reads + reading.writes))
    columns = list(np.array(rows, dtype=np.float64).T.copy())
    return Signals(np.array([max(cpus - others_use, cpus / 4, 0.25)]), *columns)
