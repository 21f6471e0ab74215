"""The safety rules that bound every write. docs/safety.md numbers them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from engine.ledger import Ledger
from engine.observation import Observation, VmObservation
from engine.profile import Profile
from engine.samples import Resource, Role, VmState
from engine.scoring import Scoreboard

LETHAL_MEMORY_MIB = 128  # Xen accepts 48 MiB with exit 0, and the guest dies
USE_MARGIN = 1.1
SMALLEST_STEP_LIMIT_MIB = 256


@dataclass(frozen=True, slots=True)
class Limit:
    """One rule's bound on one resource. Staying at the present size is always allowed."""

    reason: str
    low: float = 0
    high: float = math.inf
    binds_admin: bool = False  # no confirmation lifts it
    asks_admin: bool = False  # the admin may pass it by confirming
    notable: bool = False  # worth a line on the screen


@dataclass(frozen=True, slots=True)
class Range:
    low: int
    high: int


@dataclass(frozen=True, slots=True)
class Refusal:
    reason: str
    confirmable: bool = False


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
        self._host = observation.sample
        self.vms = {vm.name: vm for vm in observation.vms}
        self._control = next((vm for vm in self._host.vms if vm.role is Role.CONTROL), None)
        self._weight_room = self._count_weight_room()

    @property
    def unpromised_mib(self) -> int:
        return self._host.free_memory_mib - sum(map(self._ledger.promised_mib, self._host.vms))

    @property
    def spendable_mib(self) -> int:
        """Rule 4. Negative while the reserve is short."""
        reserve_mib = self._profile.reserve_mib(self._host.memory_mib)
        return self.unpromised_mib - reserve_mib - self._ledger.held_for_departed_mib(self._now_s)

    def agent_range(self, name: str, resource: Resource) -> Range:
        """The sizes an agent may ask for, free memory aside."""
        size = self.vms[name].sample.size(resource) or 0
        low, high = 0.0, math.inf
        for limit in self.limits(name, resource):
            low, high = max(low, limit.low), min(high, limit.high)
        return Range(math.ceil(min(low, size)), max(math.floor(high), size))

    def refusal(self, name: str, resource: Resource, value: int, by_admin: bool) -> Refusal | None:
        vm = self.vms[name].sample
        size = vm.size(resource) or 0
        limits = list(self.limits(name, resource))
        if resource is Resource.MEMORY and value > size:
            own_mib = size + self._ledger.promised_mib(vm)
            limits += self._host_memory_limits(own_mib)
        broken = [
            limit
            for limit in limits
            if (value < min(limit.low, size) or value > max(limit.high, size))
            and (not by_admin or limit.binds_admin or limit.asks_admin)
        ]
        if not broken:
            return None
        absolute = [limit for limit in broken if limit.binds_admin]
        reasons = "; ".join(limit.reason for limit in absolute or broken)
        return Refusal(reasons, confirmable=by_admin and not absolute)

    def note_weight_change(self, name: str, value: int) -> None:
        vm = self.vms[name].sample
        self._weight_room -= (value - (vm.weight or 0)) * vm.vcpus

    def limits(self, name: str, resource: Resource) -> Iterator[Limit]:
        vm = self.vms[name]
        yield from self._hands_off(vm)
        yield from self._outstanding(vm, resource)
        if resource is Resource.MEMORY:
            yield from self._memory_limits(vm)
        elif resource is Resource.VCPUS:
            yield from self._vcpu_limits(vm)
        else:
            yield from self._weight_limits(vm)

    def _hands_off(self, vm: VmObservation) -> Iterator[Limit]:
        """Rule 1, and rule 7's probe."""
        sample = vm.sample
        if self._host.read_only_reason:
            yield _frozen(self._host.read_only_reason, binds_admin=True)
        if sample.role is Role.SERVICE:
            yield _frozen("a service domain", binds_admin=True)
        if sample.role is Role.CONTROL:
            yield _frozen("the control domain", asks_admin=True, notable=True)
        if sample.state is not VmState.RUNNING:
            yield _frozen(f"it is {sample.state}", binds_admin=True)
        if not self._profile.settings_for(vm.name).managed:
            yield _frozen("managed = false in the profile", binds_admin=True)
        if self._ledger.booting(self._ledger.records[vm.name], self._now_s):
            yield _frozen("left alone: it has just booted", notable=True)
        standing = self._board.standings.get(vm.name)
        if standing and standing.probe_down:
            yield Limit("nothing is taken: its probe is silent", low=math.inf, notable=True)

    def _outstanding(self, vm: VmObservation, resource: Resource) -> Iterator[Limit]:
        """Rules 5 and 6."""
        record = self._ledger.records[vm.name]
        if resource in record.pins:
            yield _frozen(f"{resource.label} pinned")
        request = record.requests.get(resource)
        if request and not request.overdue:
            # Memory can always be given back, even while the balloon is moving.
            high = math.inf if resource is Resource.MEMORY else 0
            yield Limit("the last change is not confirmed yet", low=math.inf, high=high)
        for growing in (True, False):
            backoff = record.backoffs(growing).get(resource)
            if backoff and backoff.until_s > self._now_s:
                reason = f"backing off: a {'rise' if growing else 'cut'} in {resource.label} failed"
                low, high = (0, 0) if growing else (math.inf, math.inf)
                yield Limit(reason, low, high, notable=True)

    def _memory_limits(self, vm: VmObservation) -> Iterator[Limit]:
        """Rule 2."""
        sample, record = vm.sample, self._ledger.records[vm.name]
        settings = self._profile.settings_for(vm.name)
        if sample.obstacles.memory:
            yield _frozen(sample.obstacles.memory, binds_admin=True)
        ceiling_mib = sample.max_memory_mib
        yield Limit(f"its maximum is {ceiling_mib} MiB", high=ceiling_mib, binds_admin=True)
        reason = f"a guest dies with less than {LETHAL_MEMORY_MIB} MiB"
        yield Limit(reason, low=LETHAL_MEMORY_MIB, binds_admin=True)
        if most_mib := settings.max_memory_mib:
            yield Limit(f"max_memory_mib is {most_mib}", high=most_mib, asks_admin=True)

        def floor(low_mib: float, reason: str, notable: bool = False) -> Limit:
            return Limit(reason, low=low_mib, asks_admin=True, notable=notable)

        yield floor(settings.min_memory_mib, f"its floor is {settings.min_memory_mib} MiB")
        step_mib = max(sample.memory_mib // 4, SMALLEST_STEP_LIMIT_MIB)
        yield floor(sample.memory_mib - step_mib, f"one step takes at most {step_mib} MiB")
        used_mib, shrunk_s = sample.used_memory_mib, record.memory_shrunk_s
        if used_mib is None:
            yield floor(math.inf, "memory kept: the guest does not report its use", notable=True)
        else:
            yield floor(USE_MARGIN * used_mib, f"the guest uses {used_mib:.0f} MiB")
            if shrunk_s is not None and self._now_s - sample.memory_report_age_s <= shrunk_s:
                yield floor(math.inf, "the guest has not reported since its last shrink")
        if vm.swapping:
            yield floor(math.inf, "memory kept: the guest is swapping", notable=True)
        standing = self._board.standings.get(vm.name)
        if not (standing and standing.probed):
            half_mib = record.found.get(Resource.MEMORY, sample.memory_mib) / 2
            yield floor(half_mib, "with no probe, it keeps half of its found memory")

    def _host_memory_limits(self, own_mib: int) -> Iterator[Limit]:
        """Rule 4."""
        free_mib = self.unpromised_mib
        reason = f"the host has {max(free_mib, 0)} MiB free"
        yield Limit(reason, high=own_mib + max(free_mib, 0), binds_admin=True)
        reason = "the rest of the free memory is the host's reserve"
        yield Limit(reason, high=own_mib + max(self.spendable_mib, 0), asks_admin=True)

    def _vcpu_limits(self, vm: VmObservation) -> Iterator[Limit]:
        """Rule 3."""
        sample, obstacles = vm.sample, vm.sample.obstacles
        fewest, most = max(obstacles.min_vcpus, 1), sample.max_vcpus
        yield Limit(f"it can have {fewest} to {most} vCPUs", fewest, most, binds_admin=True)
        if obstacles.vcpu_add:
            yield Limit(obstacles.vcpu_add, high=0, binds_admin=True, notable=True)
        if obstacles.vcpu_remove:
            yield Limit(obstacles.vcpu_remove, low=math.inf, binds_admin=True, notable=True)
        elif doubt := obstacles.vcpu_return or obstacles.vcpu_add:
            yield Limit(f"vCPUs kept: {doubt}", low=math.inf, asks_admin=True, notable=True)
        if Resource.VCPUS in self._ledger.records[vm.name].grow_backoffs:
            yield Limit("vCPUs kept: an added one did not come up", low=math.inf, asks_admin=True)
        pool_cpus = self._host.pool_cpus.get(sample.cpu_pool, self._host.cpus)
        cpus = min(pool_cpus, sample.usable_cpus or pool_cpus)
        yield Limit(f"it can run on {cpus} CPUs", high=cpus, asks_admin=True)
        if allowed := self._profile.settings_for(vm.name).max_vcpus:
            yield Limit(f"max_vcpus is {allowed}", high=allowed, asks_admin=True)

    def _weight_limits(self, vm: VmObservation) -> Iterator[Limit]:
        """Rule 3."""
        sample, scale = vm.sample, self._host.weight_scale
        if sample.obstacles.weight or sample.weight is None:
            yield _frozen(sample.obstacles.weight or "its weight is unknown", binds_admin=True)
            return
        reason = f"weights run from {scale.lowest} to {scale.highest}"
        yield Limit(reason, scale.lowest, scale.highest, binds_admin=True)
        if sample.role is Role.GUEST:
            high = sample.weight + self._weight_room / max(sample.vcpus, 1)
            yield Limit("dom0 would lose its share of the CPUs", high=high, asks_admin=True)

    def _count_weight_room(self) -> float:
        """Guests' weights may add up to twice what was found: dom0 keeps over half its share."""
        if self._control is None or self._control.weight is None:
            return math.inf
        room = 0.0
        for vm in self._host.vms:
            if vm.role is Role.GUEST and vm.weight is not None:
                found = self._ledger.records[vm.name].found.get(Resource.WEIGHT, vm.weight)
                room += (2 * found - vm.weight) * vm.vcpus
        return room


def _frozen(
    reason: str, *, binds_admin: bool = False, asks_admin: bool = False, notable: bool = False
) -> Limit:
    return Limit(reason, math.inf, 0, binds_admin, asks_admin, notable)
