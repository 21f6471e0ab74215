"""The safety rules that bound every write. docs/safety.md numbers them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from engine.ledger import DRIFT_MIB, Ledger
from engine.lifecycle import held_for_departed_mib
from engine.limits import Authority, Limit, Refusal, frozen, no_less, no_more
from engine.observation import Observation, VmObservation
from engine.profile import Profile
from engine.records import VmRecord
from engine.samples import Counter, Resource, Role, VmState
from engine.scoring import Scoreboard

LETHAL_MEMORY_MIB = 128  # Xen accepts 48 MiB with exit 0, and the guest dies
USE_MARGIN = 1.1
SMALLEST_STEP_LIMIT_MIB = 256

AGENT, ADMIN, RESTORE, EVERYONE = Authority
MEMORY, VCPUS, WEIGHT = Resource


@dataclass(frozen=True, slots=True)
class Range:
    low: int
    high: int


class Guard:
    """The rules, applied to one observation."""

    def __init__(
        self,
        profile: Profile,
        ledger: Ledger,
        observation: Observation,
        board: Scoreboard,
        now_s: float,
    ) -> None:
        self._profile, self._ledger, self._board, self._now_s = profile, ledger, board, now_s
        self._host, self._span_s = observation.sample, observation.span_s
        self.vms = {vm.name: vm for vm in observation.vms}
        self._misnamed = {name.casefold(): name for name in profile.vm.keys() - self.vms.keys()}
        self._weight_room = self._count_weight_room()

    @cached_property
    def holds(self) -> Mapping[str, Mapping[Resource, list[Limit]]]:
        """For ranges and the screen. A write is judged afresh, since pins and requests change."""
        return {name: self._holds(vm) for name, vm in self.vms.items()}

    @property
    def unpromised_mib(self) -> int:
        host, records = self._host, self._ledger.records
        # A figure that leaves too little for the VMs, as last seen running, is wrong.
        held_mib = sum(
            records[vm.name].held_memory_mib if vm.state is VmState.UNRESPONSIVE else vm.memory_mib
            for vm in host.vms
        )
        free_mib = min(host.free_memory_mib, host.memory_mib - held_mib)
        return max(free_mib, 0) - sum(map(self._ledger.promised_mib, host.vms))

    @property
    def spendable_mib(self) -> int:
        """Rule 4. Negative while the reserve is short."""
        held_mib = held_for_departed_mib(self._ledger.records, self._host.vms, self._now_s)
        return self.unpromised_mib - self._profile.reserve_mib(self._host.memory_mib) - held_mib

    @property
    def returning_mib(self) -> int:
        return sum(map(self._ledger.returning_mib, self._host.vms))

    def agent_range(self, name: str, resource: Resource) -> Range:
        """The sizes an agent may ask for, free memory aside."""
        vm, low, high = self.vms[name], 0.0, math.inf
        for limit in (*self.holds[name][resource], *self._bounds(vm, resource)):
            low = limit.low if limit.low > low else low
            high = limit.high if limit.high < high else high
        size = vm.sample.size(resource) or 0
        return Range(math.ceil(min(low, size)), max(math.floor(high), size))

    def refusal(
        self, name: str, resource: Resource, value: int, authority: Authority, paying: bool = True
    ) -> Refusal | None:
        """Without `paying`, free memory is left out of account."""
        vm = self.vms[name]
        size = vm.sample.size(resource) or 0
        limits = [*self._holds(vm)[resource], *self._bounds(vm, resource)]
        if paying and resource is MEMORY and value > size:
            limits += self._host_memory_limits(size + self._ledger.promised_mib(vm.sample))
        broken = [each for each in limits if each.binds >= authority and each.forbids(size, value)]
        if not broken:
            return None
        absolute = [limit for limit in broken if limit.binds is EVERYONE]
        reasons = "; ".join(limit.reason for limit in absolute or broken)
        return Refusal(reasons, confirmable=authority > AGENT and not absolute)

    def measured(self, vm: VmObservation) -> bool:
        """Whether its rates describe a guest that ran all through the span."""
        disturbed_s = self._ledger.records[vm.name].disturbed_s
        # The span is by the host's clock, which differs a little from vconf's.
        undisturbed = disturbed_s is None or self._now_s - disturbed_s > 1.05 * self._span_s
        return undisturbed and Counter.CPU in vm.rates

    def note_request(self, resource: Resource) -> None:
        if resource is WEIGHT:
            self._weight_room = self._count_weight_room()

    def _holds(self, vm: VmObservation) -> dict[Resource, list[Limit]]:
        """What stops a resource from moving at all, in one direction or both."""
        record = self._ledger.records[vm.name]
        common = [*self._hands_off(vm, record), *self._take_nothing(vm, record)]
        return {
            MEMORY: [*common, *self._outstanding(record, MEMORY), *self._memory_holds(vm, record)],
            VCPUS: [*common, *self._outstanding(record, VCPUS), *_vcpu_holds(vm, record)],
            WEIGHT: [*common, *self._outstanding(record, WEIGHT), *_weight_holds(vm)],
        }

    def _bounds(self, vm: VmObservation, resource: Resource) -> Iterator[Limit]:
        """How far a resource may move."""
        if resource is MEMORY:
            return self._memory_bounds(vm)
        return self._vcpu_bounds(vm) if resource is VCPUS else self._weight_bounds(vm)

    def _hands_off(self, vm: VmObservation, record: VmRecord) -> Iterator[Limit]:
        """Rule 1."""
        sample = vm.sample
        if self._host.read_only_reason:
            yield frozen(self._host.read_only_reason, EVERYONE)
        if sample.role is Role.SERVICE:
            yield frozen("a service domain", EVERYONE)
        if sample.role is Role.CONTROL:
            yield frozen("the control domain", RESTORE, notable=True)
        if sample.state is not VmState.RUNNING:
            yield frozen(f"it is {sample.state}", EVERYONE)
        if not self._profile.settings_for(vm.name).managed:
            yield frozen("managed = false in the profile", EVERYONE)
        if (table := self._misnamed.get(vm.name.casefold())) and vm.name not in self._profile.vm:
            yield frozen(f"left alone: the profile's [vm.{table}] may mean it", notable=True)
        if self._ledger.booting(record, self._now_s):
            yield frozen("left alone: it has just booted", notable=True)

    def _take_nothing(self, vm: VmObservation, record: VmRecord) -> Iterator[Limit]:
        """Rules 2, 7 and 8: from a guest in trouble, or out of sight."""
        standing = self._board.standings.get(vm.name)
        has_probe = record.probed or self._profile.settings_for(vm.name).has_probe
        own_probe_down = has_probe and not vm.sample.reports_performance
        if own_probe_down or (standing and standing.probe_down):
            yield no_less("nothing is taken: its probe is silent", notable=True)
        if vm.swapping:
            yield no_less("nothing is taken: the guest is swapping", RESTORE, notable=True)
        swap_unknown = Counter.SWAP_IN in vm.sample.counters and Counter.SWAP_IN not in vm.rates
        if swap_unknown or not self.measured(vm):
            yield no_less("nothing is taken: it has not been measured for a whole interval")

    def _outstanding(self, record: VmRecord, resource: Resource) -> Iterator[Limit]:
        """Rules 5 and 6."""
        if resource in record.pins:
            yield frozen(f"{resource.label} pinned")
        request = record.requests.get(resource)
        if request and not request.overdue:
            # Memory can always be given back, even while the balloon is moving.
            wait = no_less if resource is MEMORY else frozen
            yield wait("the last change is not confirmed yet")
        backoff = record.grow_backoffs.get(resource)
        if backoff and backoff.until_s > self._now_s:
            yield no_more(f"backing off: a rise in {resource.label} failed", notable=True)
        backoff = record.shrink_backoffs.get(resource)
        if backoff and backoff.until_s > self._now_s:
            reason = f"backing off: a cut in {resource.label} failed"
            yield Limit(reason, backoff.floor or math.inf, notable=True)

    def _memory_holds(self, vm: VmObservation, record: VmRecord) -> Iterator[Limit]:
        """Rule 2."""
        sample, shrunk_s, before = vm.sample, record.memory_shrunk_s, record.report_before_shrink
        if sample.obstacles.memory:
            yield frozen(sample.obstacles.memory, EVERYONE)
        if sample.used_memory_mib is None:
            yield no_less("memory kept: the guest does not report its use", RESTORE, notable=True)
        elif shrunk_s is not None and self._now_s - sample.memory_report_age_s <= shrunk_s:
            yield no_less("the guest has not reported since its last shrink", ADMIN)
        elif before and sample.memory_mib < before[0] - DRIFT_MIB:
            yield no_less("memory kept: the guest's report is frozen", ADMIN, notable=True)

    def _memory_bounds(self, vm: VmObservation) -> Iterator[Limit]:
        """Rule 2."""
        sample, settings = vm.sample, self._profile.settings_for(vm.name)
        most_mib, least_mib = sample.max_memory_mib, LETHAL_MEMORY_MIB
        yield Limit(f"its maximum is {most_mib} MiB", high=most_mib, binds=EVERYONE)
        yield Limit(f"a guest dies with less than {least_mib} MiB", least_mib, binds=EVERYONE)
        if allowed_mib := settings.max_memory_mib:
            yield Limit(f"max_memory_mib is {allowed_mib}", high=allowed_mib, binds=ADMIN)
        floor_mib = settings.min_memory_mib
        yield Limit(f"its floor is {floor_mib} MiB", floor_mib, binds=ADMIN)
        step_mib = max(sample.memory_mib // 4, SMALLEST_STEP_LIMIT_MIB)
        after_step_mib = sample.memory_mib - step_mib
        yield Limit(f"one step takes at most {step_mib} MiB", after_step_mib, binds=ADMIN)
        if used_mib := sample.used_memory_mib:
            yield Limit(f"the guest uses {used_mib:.0f} MiB", USE_MARGIN * used_mib, binds=RESTORE)
        standing = self._board.standings.get(vm.name)
        if not (standing and standing.probed):
            half_mib = self._ledger.records[vm.name].found.get(MEMORY, sample.memory_mib) / 2
            yield Limit("with no probe, it keeps half of its found memory", half_mib, binds=ADMIN)

    def _host_memory_limits(self, own_mib: int) -> Iterator[Limit]:
        """Rule 4."""
        free_mib, spendable_mib = max(self.unpromised_mib, 0), max(self.spendable_mib, 0)
        yield Limit(f"the host has {free_mib} MiB free", high=own_mib + free_mib, binds=EVERYONE)
        reason = "the rest of the free memory is the host's reserve"
        yield Limit(reason, high=own_mib + spendable_mib, binds=ADMIN)

    def _vcpu_bounds(self, vm: VmObservation) -> Iterator[Limit]:
        """Rule 3."""
        sample = vm.sample
        fewest, most = max(sample.obstacles.min_vcpus, 1), sample.max_vcpus
        yield Limit(f"it can have {fewest} to {most} vCPUs", fewest, most, EVERYONE)
        pool_cpus = self._host.pool_cpus.get(sample.cpu_pool, self._host.cpus)
        cpus = min(pool_cpus, sample.usable_cpus or pool_cpus)
        yield Limit(f"it can run on {cpus} CPUs", high=cpus, binds=ADMIN)
        if allowed := self._profile.settings_for(vm.name).max_vcpus:
            yield Limit(f"max_vcpus is {allowed}", high=allowed, binds=ADMIN)

    def _weight_bounds(self, vm: VmObservation) -> Iterator[Limit]:
        """Rule 3."""
        sample, scale = vm.sample, self._host.weight_scale
        reason = f"weights run from {scale.lowest} to {scale.highest}"
        yield Limit(reason, scale.lowest, scale.highest, EVERYONE)
        if sample.weight and sample.role is Role.GUEST and self._weight_room < math.inf:
            high = sample.weight + self._weight_room / max(sample.vcpus * scale.per_vcpu, 1)
            yield Limit("dom0 would lose its share of the CPUs", high=high, binds=ADMIN)

    def _count_weight_room(self) -> float:
        """Guests' weights may add up to twice what was found: dom0 keeps over half its share."""
        if not any(vm.role is Role.CONTROL for vm in self._host.vms):
            return math.inf
        room, per_vcpu = 0.0, self._host.weight_scale.per_vcpu
        for vm in self._host.vms:
            if vm.role is Role.GUEST and vm.weight is not None:
                record = self._ledger.records[vm.name]
                request = record.requests.get(WEIGHT)
                weight = max(vm.weight, request.value if request else 0)
                found = record.found.get(WEIGHT, vm.weight)
                room += (2 * found - weight) * max(vm.vcpus * per_vcpu, 1)
        return room


def _vcpu_holds(vm: VmObservation, record: VmRecord) -> Iterator[Limit]:
    """Rule 3."""
    obstacles = vm.sample.obstacles
    if obstacles.vcpu_add:
        yield no_more(obstacles.vcpu_add, EVERYONE, notable=True)
    if obstacles.vcpu_remove:
        yield no_less(obstacles.vcpu_remove, EVERYONE, notable=True)
    elif doubt := obstacles.vcpu_return or obstacles.vcpu_add:
        yield no_less(f"vCPUs kept: {doubt}", ADMIN, notable=True)
    if VCPUS in record.grow_backoffs:
        yield no_less("vCPUs kept: an added one did not come up", ADMIN, notable=True)


def _weight_holds(vm: VmObservation) -> Iterator[Limit]:
    if vm.sample.obstacles.weight or vm.sample.weight is None:
        yield frozen(vm.sample.obstacles.weight or "its weight is unknown", EVERYONE)
