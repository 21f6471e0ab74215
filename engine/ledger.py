"""Reads every sample against what was asked for: who complied, who rebooted, who interfered."""

from engine.changes import Actor, Change, Pin
from engine.profile import Profile
from engine.records import Backoff, Cut, Request, VmRecord
from engine.samples import Counter, HostSample, Resource, Role, VmSample, VmState

GONE_HOLD_S = 3600.0
FORGET_AFTER_S = 90 * 86400.0
TARGET_SLACK_MIB = 2
DRIFT_MIB = 32
SETTLING_MIB = 96  # guests settle up to 68 MiB away from their target
FIRST_BACKOFF_INTERVALS = 5
LONGEST_BACKOFF_INTERVALS = 320


class Ledger:
    def __init__(self, profile: Profile, records: dict[str, VmRecord]) -> None:
        self.records = records
        self._interval_s = profile.interval_s
        self._boot_grace_s = profile.host.boot_grace_s
        self._watching = False

    def track(self, sample: HostSample, now_s: float) -> list[Change]:
        """Bring the records up to date, and return the changes that somebody else made."""
        outside = []
        for vm in sample.vms:
            record = self.records.setdefault(vm.name, VmRecord())
            self._track_life(vm, record, now_s)
            if vm.state is VmState.RUNNING:
                self._track_found_size(vm, record, now_s)
                changes = (self._read_back(vm, record, each, now_s) for each in Resource)
                outside += [change for change in changes if change]
            elif vm.state is VmState.MIGRATING:
                record.expected.clear()
            for resource, pin in list(record.pins.items()):
                if pin.until_s is not None and pin.until_s <= now_s:
                    del record.pins[resource]
        self._track_departures(sample, now_s)
        self._watching = True
        return outside

    def note_request(
        self, vm: VmSample, resource: Resource, value: int, actor: Actor, now_s: float
    ) -> None:
        record, old = self.records[vm.name], vm.size(resource) or 0
        record.found_is_final = True
        record.requests[resource] = Request(old, value, now_s)
        band = (*record.expected.get(resource, (old,)), value)
        record.expected[resource] = (min(band), max(band))
        record.cuts.pop(resource, None)
        if value < old and actor is Actor.AGENT:
            record.cuts[resource] = Cut(old, now_s)
        if value < old and resource is Resource.MEMORY:
            record.memory_shrunk_s = now_s

    def give_up(self, record: VmRecord, resource: Resource, now_s: float) -> None:
        """Stop waiting for a request. It is kept, since the guest may still comply later."""
        request = record.requests[resource]
        request.overdue = True
        self.back_off(record, resource, request.value > request.old, now_s)

    def back_off(self, record: VmRecord, resource: Resource, growing: bool, now_s: float) -> None:
        backoffs = record.backoffs(growing)
        last = backoffs.get(resource)
        length_s = 2 * last.length_s if last else FIRST_BACKOFF_INTERVALS * self._interval_s
        length_s = min(length_s, LONGEST_BACKOFF_INTERVALS * self._interval_s)
        backoffs[resource] = Backoff(now_s + length_s, length_s)

    def booting(self, record: VmRecord, now_s: float) -> bool:
        return record.booted_s is not None and now_s - record.booted_s < self._boot_grace_s

    def promised_mib(self, vm: VmSample) -> int:
        """Memory that looks free, but that this VM has been told to take."""
        request = self.records[vm.name].requests.get(Resource.MEMORY)
        if request:
            return max(request.value - vm.memory_mib, 0)
        owed_mib = (vm.target_memory_mib or 0) - vm.memory_mib
        return owed_mib if vm.role is Role.GUEST and owed_mib > DRIFT_MIB else 0

    def held_for_departed_mib(self, now_s: float) -> int:
        return sum(
            record.held_memory_mib
            for record in self.records.values()
            if record.gone_s is not None and now_s - record.gone_s < GONE_HOLD_S
        )

    def _track_life(self, vm: VmSample, record: VmRecord, now_s: float) -> None:
        cpu_seconds = vm.counters.get(Counter.CPU)
        if vm.boot_id is not None and record.boot_id is not None:
            restarted = vm.boot_id != record.boot_id
        else:
            restarted = cpu_seconds is not None and cpu_seconds < (record.cpu_seconds or 0.0)
        if restarted or vm.id != record.host_id:
            record.booted_s = now_s if self._watching else None
            if not self._watching and vm.uptime_s is not None:
                record.booted_s = now_s - vm.uptime_s
            for stale in (record.expected, record.requests, record.cuts):
                stale.clear()
        record.host_id, record.gone_s = vm.id, None
        record.boot_id = vm.boot_id or record.boot_id
        record.cpu_seconds = record.cpu_seconds if cpu_seconds is None else cpu_seconds
        if vm.state is not VmState.STOPPING:
            record.held_memory_mib = vm.memory_mib if vm.role is Role.GUEST else 0
        if vm.used_memory_mib is not None:
            record.memory_reported_s = now_s

    def _track_found_size(self, vm: VmSample, record: VmRecord, now_s: float) -> None:
        if not record.found_is_final:
            sizes = {resource: _watched_size(vm, resource) for resource in Resource}
            record.found = {resource: size for resource, size in sizes.items() if size}
            record.found_is_final = not self.booting(record, now_s)

    def _track_departures(self, sample: HostSample, now_s: float) -> None:
        for name in self.records.keys() - {vm.name for vm in sample.vms}:
            record = self.records[name]
            if record.gone_s is None:
                record.gone_s = now_s
            elif now_s - record.gone_s > FORGET_AFTER_S and not record.pins:
                del self.records[name]

    def _read_back(
        self, vm: VmSample, record: VmRecord, resource: Resource, now_s: float
    ) -> Change | None:
        watched = _watched_size(vm, resource)
        if watched is None:
            return None
        request = record.requests.get(resource)
        low, high = record.expected.setdefault(resource, (watched, watched))
        by_target = resource is Resource.MEMORY and vm.target_memory_mib is not None
        slack = 0
        if resource is Resource.MEMORY:
            slack = TARGET_SLACK_MIB if by_target else SETTLING_MIB if request else DRIFT_MIB
        if low - slack <= watched <= high + slack:
            if request:
                self._follow(vm, record, resource, watched, now_s)
            return None
        record.expected[resource] = (watched, watched)
        record.requests.pop(resource, None)
        record.cuts.pop(resource, None)
        # A booting guest brings up vCPUs and its balloon by itself.
        own_doing = self.booting(record, now_s) and resource is not Resource.WEIGHT
        if vm.role is not Role.GUEST or (own_doing and not by_target):
            return None
        record.pins[resource] = Pin(Actor.OUTSIDE)
        if resource is Resource.MEMORY and watched < low:
            record.memory_shrunk_s = now_s
        old = low if watched < low else high
        reason = "changed outside vconf; pinned until released"
        return Change(now_s, vm.name, resource, old, watched, Actor.OUTSIDE, reason, applied=True)

    def _follow(
        self, vm: VmSample, record: VmRecord, resource: Resource, watched: int, now_s: float
    ) -> None:
        request = record.requests[resource]
        growing = request.value > request.old
        short = (request.value - (vm.size(resource) or 0)) * (1 if growing else -1)
        tolerance = 0.0
        if resource is Resource.MEMORY:
            tolerance = min(SETTLING_MIB, abs(request.value - request.old) / 3)
            if not growing and not request.overdue:
                record.memory_shrunk_s = now_s
        if short <= tolerance:
            del record.requests[resource]
            record.expected[resource] = (min(watched, request.value), max(watched, request.value))
            backoff = record.backoffs(growing).get(resource)
            # Only a long spell without trouble resets the doubling.
            if backoff and now_s > backoff.until_s + 2 * backoff.length_s:
                del record.backoffs(growing)[resource]
        elif not request.overdue and now_s - request.at_s > max(1.5 * self._interval_s, 30.0):
            self.give_up(record, resource, now_s)


def _watched_size(vm: VmSample, resource: Resource) -> int | None:
    """The balloon target tells a person's change at once, and never drifts."""
    if resource is Resource.MEMORY and vm.target_memory_mib is not None:
        return vm.target_memory_mib
    return vm.size(resource)
