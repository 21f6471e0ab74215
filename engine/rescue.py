"""Rule 7, whichever agent runs: give back to a guest in distress or out of sight."""

from collections.abc import Iterator, Mapping, Sequence

from engine.agents.interface import Guest
from engine.changes import Proposal
from engine.guard import USE_MARGIN, Guard
from engine.ledger import DRIFT_MIB
from engine.limits import Authority
from engine.records import Cut, Promise, VmRecord
from engine.reward import Basis
from engine.samples import Counter, Resource
from engine.watcher import Watcher

LOST_REPORT_INTERVALS = 1.5  # one missed report is a hiccup
MUCH_SLOWER = 1.5
MORE_REQUESTS = 1.1
MORE_CPU = 1.25
MORE_FETCHES = 1.2
FETCH_NOISE = {Counter.DISK_READS: 0.02, Counter.NETWORK_BYTES: 100}  # for each request
DONOR_MARGIN = 1.2  # of its use: a rescue must not leave its donor on the edge of swapping


def reports_lost(record: VmRecord, now_s: float, interval_s: float) -> bool:
    reported_s = record.memory_reported_s
    return reported_s is not None and now_s - reported_s > LOST_REPORT_INTERVALS * interval_s


def priority_served(proposals: Sequence[Proposal], guests: Mapping[str, Guest]) -> float:
    """The highest among the late guests that are to get memory, or 0."""
    resized = ((guests.get(each.vm), each) for each in proposals)
    return max(
        (
            guest.standing.priority
            for guest, each in resized
            if guest and guest.standing.late and each.resource is Resource.MEMORY
            if each.value > guest.sample.memory_mib
        ),
        default=0,
    )


def promise_in(proposal: Proposal, guest: Guest, now_s: float, served: float) -> Promise | None:
    """None where the agent foresees nothing, or stakes this SLA for a higher priority.

    `served` comes from `priority_served`: an undo would take the memory back from that guest.
    """
    standing, foreseen_ms = guest.standing, proposal.predicted and proposal.predicted.response_ms
    if proposal.resource is Resource.MEMORY and standing.priority < served:
        return None
    if not (foreseen_ms and standing.sla_ms and standing.response_ms and standing.throughput):
        return None
    response_ms = max(standing.response_ms, foreseen_ms)
    cpu_use = guest.observation.rates.get(Counter.CPU, 0.0)
    promise = Promise(now_s, response_ms, standing.throughput, cpu_use, _fetched(guest))
    return promise if response_ms <= standing.sla_ms else None


def _fetched(guest: Guest) -> dict[Counter, float]:
    """What a request brings in from outside the guest's memory."""
    rates, throughput = guest.observation.rates, guest.standing.throughput
    return {key: rates[key] / throughput for key in FETCH_NOISE if throughput and key in rates}


def _may_miss_its_cache(guest: Guest, promise: Promise) -> bool:
    before, now = promise.fetched, _fetched(guest)
    if Counter.DISK_READS not in before or before.keys() != now.keys():
        return True
    return any(now[key] > MORE_FETCHES * before[key] + FETCH_NOISE[key] for key in now)


def plan_rescue(watcher: Watcher, guard: Guard, guests: Sequence[Guest]) -> list[Proposal]:
    rescues, late_count = [], sum(guest.standing.late for guest in guests)
    for guest in guests:
        needs = list(_needs(watcher, guest, late_count > guest.standing.late))
        rescues += needs
        if not any(each.resource is Resource.MEMORY for each in needs):
            rescues += _withdrawal(watcher, guard, guest)
    return rescues + _donations(watcher, guard, guests, rescues)


def _needs(watcher: Watcher, guest: Guest, others_late: bool) -> Iterator[Proposal]:
    record, now_s = watcher.ledger.records[guest.name], watcher.now_s
    wanted: dict[Resource, tuple[int, str]] = {}
    for resource, cut in record.recent_cuts(now_s, watcher.profile.interval_s).items():
        trouble = _trouble(watcher, guest, resource, cut, others_late)
        if trouble and cut.old > (guest.sample.size(resource) or 0):
            wanted[resource] = (cut.old, f"undone: it {trouble} the cut")
            watcher.ledger.blame(guest.name, resource, now_s)
        elif cut.blamed and guest.standing.response_ms and not guest.standing.late:
            cut.promise = None  # it has recovered: later lateness has another cause
    found_mib = record.found.get(Resource.MEMORY, 0)
    undone_mib, _ = wanted.get(Resource.MEMORY, (guest.sample.memory_mib + DRIFT_MIB, ""))
    if reports_lost(record, now_s, watcher.profile.interval_s) and found_mib > undone_mib:
        wanted[Resource.MEMORY] = (found_mib, "its memory reports stopped: back to its found size")
    for resource, (value, reason) in wanted.items():
        allowed = guest.clamp(resource, value)
        if allowed > max(guest.sample.size(resource) or 0, record.pending.get(resource, 0)):
            yield Proposal(guest.name, resource, allowed, reason)


def _trouble(
    watcher: Watcher, guest: Guest, resource: Resource, cut: Cut, others_late: bool
) -> str | None:
    standing, promise = guest.standing, cut.promise
    if standing.score.basis is Basis.SILENT:
        return "went silent after"
    if resource is Resource.MEMORY and guest.observation.swapping:
        return "swaps since"
    if not (promise and standing.late and standing.response_ms and standing.throughput):
        return None
    if resource is Resource.MEMORY and others_late and not _may_miss_its_cache(guest, promise):
        return None  # a neighbour slows it, and an undo would take from the one in need
    agent_had_its_turn = watcher.now_s - promise.at_s > 1.5 * watcher.profile.interval_s
    load_rose = standing.throughput > MORE_REQUESTS * promise.throughput or (
        guest.observation.rates.get(Counter.CPU, 0.0) > MORE_CPU * promise.cpu_use + 0.05
    )
    much_slower = standing.response_ms > MUCH_SLOWER * promise.response_ms
    return "has been late since" if much_slower and agent_had_its_turn and not load_rose else None


def _withdrawal(watcher: Watcher, guard: Guard, guest: Guest) -> Iterator[Proposal]:
    """A balloon target that has not been reached could bite later, on figures that have changed."""
    vm, record = guest.sample, watcher.ledger.records[guest.name]
    request = record.requests.get(Resource.MEMORY)
    ours = request and not request.failed and Resource.MEMORY in record.cuts
    if not (request and ours and request.value < request.old):
        return
    if vm.memory_mib <= request.value or guard.refusal(
        vm.name, Resource.MEMORY, vm.memory_mib, Authority.AGENT
    ):
        return
    outgrown = USE_MARGIN * (vm.used_memory_mib or 0) > request.value + DRIFT_MIB
    unseen = reports_lost(record, watcher.now_s, watcher.profile.interval_s)
    if outgrown or unseen or guest.observation.swapping:
        reason = "the guest may need the memory after all: request withdrawn"
        yield Proposal(vm.name, Resource.MEMORY, vm.memory_mib, reason)
    elif request.overdue and request.value == vm.target_memory_mib:
        reason = "the guest did not give the memory up: request withdrawn"
        yield Proposal(vm.name, Resource.MEMORY, vm.memory_mib, reason)


def _donations(
    watcher: Watcher, guard: Guard, guests: Sequence[Guest], rescues: list[Proposal]
) -> list[Proposal]:
    """Those who gained memory pay first; a late guest pays only out of its gain."""
    growth_mib = {
        each.vm: each.value - guard.vms[each.vm].sample.memory_mib
        for each in rescues
        if each.resource is Resource.MEMORY
    }
    if not any(growth_mib.values()):
        return []

    def gained_mib(guest: Guest) -> int:
        found = watcher.ledger.records[guest.name].found
        return guest.sample.memory_mib - found.get(Resource.MEMORY, guest.sample.memory_mib)

    short_mib = sum(growth_mib.values()) - guard.spendable_mib - guard.returning_mib
    reason = f"frees memory for {max(growth_mib, key=growth_mib.__getitem__)}"
    donations = []
    for guest in sorted(guests, key=gained_mib, reverse=True):
        wanted_mib = min(short_mib, gained_mib(guest)) if guest.standing.late else short_mib
        least_mib = DONOR_MARGIN * (guest.sample.used_memory_mib or 0)
        left_mib = max(guest.sample.memory_mib - max(wanted_mib, 0), least_mib)
        value = guest.clamp(Resource.MEMORY, left_mib)
        if guest.name not in growth_mib and value < guest.sample.memory_mib:
            short_mib -= guest.sample.memory_mib - value
            donations.append(Proposal(guest.name, Resource.MEMORY, value, reason))
    return donations
