"""Reads every sample against what was asked for: who complied, and who interfered."""

from engine.changes import Actor, Change, Pin
from engine.lifecycle import track_boots, track_departures, track_presence
from engine.profile import Profile
from engine.records import Cut, Request, VmRecord
from engine.samples import HostSample, Resource, Role, VmSample, VmState

TARGET_SLACK_MIB = 2
DRIFT_MIB = 32
SETTLING_MIB = 96  # guests settle up to 68 MiB away from their target
WEIGHT_ROUNDING = 0.02  # a host may keep weights on another scale
INSTANT_S = 1e-3


def drift(resource: Resource) -> int:
    """How far a size may move with nobody changing it."""
    return DRIFT_MIB if resource is Resource.MEMORY else 0


class Ledger:
    def __init__(self, profile: Profile, records: dict[str, VmRecord]) -> None:
        self.records = records
        self._profile, self._interval_s = profile, profile.interval_s
        self._patience_s = max(1.5 * profile.interval_s, 30.0)
        self._first_sample = True

    def track(self, sample: HostSample, now_s: float) -> list[Change]:
        """Bring the records up to date, and return the changes that somebody else made."""
        outside = []
        for vm in sample.vms:
            if vm.name not in self.records:
                self.records[vm.name] = VmRecord()
            record = self.records[vm.name]
            track_boots(vm, record, now_s, self._first_sample)
            track_presence(vm, record, now_s)
            self._track_reports(vm, record)
            for resource, pin in list(record.pins.items()):
                if pin.until_s is not None and pin.until_s <= now_s:
                    del record.pins[resource]
            if vm.state is VmState.RUNNING:  # a toolstack may resize a VM just for a migration
                self._track_found_size(vm, record, now_s)
                changes = (self._read_back(vm, record, each, now_s) for each in Resource)
                outside += [change for change in changes if change]
        track_departures(self.records, {vm.name for vm in sample.vms}, now_s)
        self._first_sample = False
        return outside

    def note_request(
        self, vm: VmSample, resource: Resource, value: int, chosen_by_person: bool, now_s: float
    ) -> None:
        record, old = self.records[vm.name], vm.size(resource) or 0
        record.found_is_final = True
        request = Request(old, value, now_s)
        if resource is Resource.MEMORY:
            target_mib = vm.target_memory_mib or record.asked_mib or old
            settled = vm.target_memory_mib or resource not in record.requests
            if settled and abs(old - target_mib) <= SETTLING_MIB:
                request.offset_mib = old - target_mib
            if value < old:
                record.memory_shrunk_s = now_s
                if vm.available_memory_mib is not None:
                    record.report_before_shrink = (old, vm.available_memory_mib)
        record.requests[resource] = request
        band = (*record.expected.get(resource, (old,)), value)
        record.expected[resource] = (min(band), max(band))
        cut = record.recent_cuts(now_s, self._interval_s).get(resource)
        record.cuts.pop(resource, None)
        if chosen_by_person:
            return
        if value < old:
            first = max(cut.first, old) if cut else old
            promise = cut.promise if cut else None
            record.cuts[resource] = Cut(
                old, now_s, first, record.last_throughput > 0, False, promise
            )
        elif cut and value < (cut.first if cut.blamed else cut.old):
            # Should the trouble go on, there is more to give back.
            cut.old = cut.old if value < cut.old else cut.first
            record.cuts[resource] = cut

    def note_taken(self, name: str, resource: Resource, value: int) -> None:
        if resource is Resource.MEMORY:
            self.records[name].asked_mib = value

    def note_failure(self, name: str, resource: Resource, pin: Pin | None, now_s: float) -> None:
        record = self.records[name]
        request = record.requests[resource]
        request.failed, request.pin = True, pin
        self._give_up(record, resource, now_s)

    def blame(self, name: str, resource: Resource, now_s: float) -> None:
        """A cut has hurt: it is not to be tried again soon."""
        record = self.records[name]
        cut = record.cuts[resource]
        if not cut.blamed:
            cut.blamed = True
            record.back_off(resource, False, now_s, self._interval_s, max(cut.first, cut.old))

    def booting(self, record: VmRecord, now_s: float) -> bool:
        grace_s = self._profile.host.boot_grace_s
        return record.booted_s is not None and now_s - record.booted_s < grace_s

    def promised_mib(self, vm: VmSample) -> int:
        """Memory that looks free, but that this VM has been told to take."""
        record = self.records[vm.name]
        request = record.requests.get(Resource.MEMORY)
        most_mib = max(request.value if request else 0, record.asked_mib or 0, vm.memory_mib)
        target_mib = vm.target_memory_mib or 0
        if vm.role is Role.GUEST and target_mib > most_mib + DRIFT_MIB:
            most_mib = target_mib
        return most_mib - vm.memory_mib

    def returning_mib(self, vm: VmSample) -> int:
        """Memory that this VM is in the course of giving up."""
        request = self.records[vm.name].requests.get(Resource.MEMORY)
        return max(vm.memory_mib - request.value, 0) if request and not request.overdue else 0

    def _track_reports(self, vm: VmSample, record: VmRecord) -> None:
        before = record.report_before_shrink
        if before and vm.available_memory_mib not in (None, before[1]):
            record.report_before_shrink = None
        # A probe in the profile is not remembered, so that it can be taken out again.
        if vm.reports_performance and not record.probed:
            record.probed = not self._profile.settings_for(vm.name).has_probe

    def _track_found_size(self, vm: VmSample, record: VmRecord, now_s: float) -> None:
        if not record.found_is_final:
            sizes = {resource: _watched_size(vm, resource) for resource in Resource}
            record.found = {resource: size for resource, size in sizes.items() if size}
            record.found_is_final = not self.booting(record, now_s)

    def _read_back(
        self, vm: VmSample, record: VmRecord, resource: Resource, now_s: float
    ) -> Change | None:
        watched = _watched_size(vm, resource)
        if watched is None:
            return None
        request = record.requests.get(resource)
        low, high = record.expected.setdefault(resource, (watched, watched))
        if low == watched == high and not request:
            return None
        by_target = resource is Resource.MEMORY and vm.target_memory_mib is not None
        if _is_expected(resource, watched, (low, high), request, by_target):
            if request:
                self._follow(vm, record, resource, watched, now_s)
            return None
        record.forget_sizes(resource)
        record.expected[resource] = (watched, watched)
        # A booting guest brings up vCPUs and its balloon by itself.
        own_doing = self.booting(record, now_s) and resource is not Resource.WEIGHT
        if vm.role is not Role.GUEST or (own_doing and not by_target):
            return None
        record.pins[resource] = Pin(Actor.OUTSIDE)
        if resource is Resource.MEMORY and watched < low:
            record.memory_shrunk_s = now_s
        old = low if watched < high else high
        reason = "changed outside vconf; pinned until released"
        return Change(now_s, vm.name, resource, old, watched, Actor.OUTSIDE, reason, applied=True)

    def _follow(
        self, vm: VmSample, record: VmRecord, resource: Resource, watched: int, now_s: float
    ) -> None:
        request = record.requests[resource]
        out_of_time = now_s - request.at_s > self._patience_s
        arrived = _has_arrived(resource, vm.size(resource) or 0, request, out_of_time)
        if resource is Resource.MEMORY and request.value < request.old:
            # A report taken with the sample that confirms the shrink is the first to count.
            if arrived:
                record.memory_shrunk_s = max(now_s - INSTANT_S, request.at_s)
            elif not request.overdue:
                record.memory_shrunk_s = now_s
        if arrived:
            self._confirm(vm.name, resource, watched, now_s)
        elif out_of_time and request.failed:
            del record.requests[resource]
            still_asked = record.asked_mib if resource is Resource.MEMORY else None
            record.expected[resource] = _band(watched, still_asked or watched)
            target_mib = still_asked and (vm.target_memory_mib or still_asked)
            if target_mib and target_mib < vm.memory_mib - SETTLING_MIB:
                # The shrink that it was to replace still stands, and may have to be withdrawn.
                record.requests[resource] = Request(vm.memory_mib, target_mib, now_s, overdue=True)
        else:
            if out_of_time and not request.overdue:
                self._give_up(record, resource, now_s)
            # A guest does not go back on its own progress, so going back is somebody's doing.
            low, high = record.expected[resource]
            if request.growing and request.old <= low < watched:
                record.expected[resource] = (min(watched, request.value), high)
            elif not request.growing and watched < high <= request.old:
                record.expected[resource] = (low, max(watched, request.value))

    def _confirm(self, name: str, resource: Resource, watched: int, now_s: float) -> None:
        record = self.records[name]
        request = record.requests.pop(resource)
        record.expected[resource] = _band(watched, request.value)
        self.note_taken(name, resource, request.value)
        if request.pin:
            record.pins.setdefault(resource, request.pin)
        if request.overdue and not request.growing and resource in record.cuts:
            record.cuts[resource].at_s = now_s  # it only begins to tell now
        backoff = record.backoffs(request.growing).get(resource)
        # Only a false alarm, or a long spell without trouble, resets the doubling.
        if backoff and (request.failed or now_s > backoff.until_s + 2 * backoff.length_s):
            del record.backoffs(request.growing)[resource]

    def _give_up(self, record: VmRecord, resource: Resource, now_s: float) -> None:
        """Stop waiting for a request. It is kept, since the guest may still comply later."""
        request = record.requests[resource]
        request.overdue = True
        record.back_off(resource, request.growing, now_s, self._interval_s)


def _watched_size(vm: VmSample, resource: Resource) -> int | None:
    """The balloon target tells a person's change at once, and never drifts."""
    if resource is Resource.MEMORY and vm.target_memory_mib is not None:
        return vm.target_memory_mib
    return vm.size(resource)


def _band(one: int, other: int) -> tuple[int, int]:
    return min(one, other), max(one, other)


def _is_expected(
    resource: Resource, size: int, band: tuple[int, int], request: Request | None, by_target: bool
) -> bool:
    """A balloon and vCPUs pass through the sizes between; a weight and a target do not."""
    if resource is Resource.WEIGHT or by_target:
        slack = TARGET_SLACK_MIB if by_target else WEIGHT_ROUNDING * size if request else 0
        known = (*band, request.old - request.offset_mib, request.value) if request else band
        return any(abs(size - each) <= slack for each in known)
    slack = 0 if resource is Resource.VCPUS else SETTLING_MIB if request else DRIFT_MIB
    return band[0] - slack <= size <= band[1] + slack


def _has_arrived(resource: Resource, size: int, request: Request, out_of_time: bool) -> bool:
    if request.failed and size == request.old:
        return False  # nothing shows that it took effect, so an earlier target may still stand
    direction = 1 if request.growing else -1
    short = (request.value - size) * direction
    tolerance = abs(request.value - request.old) / 3
    if resource is Resource.VCPUS:
        return short <= 0
    if resource is Resource.WEIGHT:
        return short <= min(tolerance, WEIGHT_ROUNDING * request.value)
    if request.value == request.old or (out_of_time and abs(size - request.old) > DRIFT_MIB):
        return short <= SETTLING_MIB
    tolerance = min(tolerance, SETTLING_MIB)
    return short <= tolerance or short + request.offset_mib * direction <= tolerance
