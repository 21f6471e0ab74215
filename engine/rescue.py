"""Rule 7, whichever agent runs: give back to a guest in distress or out of sight."""

from collections.abc import Iterator, Mapping

from engine.agents.interface import Guest
from engine.changes import Proposal
from engine.records import VmRecord
from engine.reward import Basis
from engine.samples import Resource
from engine.scoring import recent_cuts

LOST_REPORT_INTERVALS = 1.5  # one missed report is a hiccup


def reports_lost(record: VmRecord, now_s: float, interval_s: float) -> bool:
    reported_s = record.memory_reported_s
    return reported_s is not None and now_s - reported_s > LOST_REPORT_INTERVALS * interval_s


def plan_rescue(
    guests: tuple[Guest, ...],
    records: Mapping[str, VmRecord],
    spendable_mib: int,
    now_s: float,
    interval_s: float,
) -> list[Proposal]:
    rescues = [
        proposal
        for guest in guests
        for proposal in _needs(guest, records[guest.name], now_s, interval_s)
    ]
    memory_mib = {guest.name: guest.sample.memory_mib for guest in guests}
    grown = {each.vm: each.value for each in rescues if each.resource is Resource.MEMORY}
    if not grown:
        return rescues
    short_mib = sum(value - memory_mib[name] for name, value in grown.items()) - spendable_mib

    def gained_mib(guest: Guest) -> int:
        found = records[guest.name].found
        return guest.sample.memory_mib - found.get(Resource.MEMORY, guest.sample.memory_mib)

    # Those who gained memory pay first; a late guest pays only out of its gain.
    for guest in sorted(guests, key=gained_mib, reverse=True):
        wanted_mib = min(short_mib, gained_mib(guest)) if guest.standing.late else short_mib
        value = guest.clamp(Resource.MEMORY, guest.sample.memory_mib - max(wanted_mib, 0))
        if guest.name not in grown and value < guest.sample.memory_mib:
            short_mib -= guest.sample.memory_mib - value
            reason = f"frees memory for {next(iter(grown))}"
            rescues.append(Proposal(guest.name, Resource.MEMORY, value, reason))
    return rescues


def _needs(guest: Guest, record: VmRecord, now_s: float, interval_s: float) -> Iterator[Proposal]:
    wanted: dict[Resource, tuple[int, str]] = {}
    for resource in recent_cuts(record, now_s, interval_s):
        if guest.standing.score.basis is Basis.SILENT:
            wanted[resource] = (record.cuts[resource].old, "undone: it went silent after the cut")
        elif resource is Resource.MEMORY and guest.observation.swapping:
            wanted[resource] = (record.cuts[resource].old, "undone: it swaps since the cut")
    found_mib = record.found.get(Resource.MEMORY, 0)
    if reports_lost(record, now_s, interval_s) and found_mib > guest.sample.memory_mib + 32:
        wanted[Resource.MEMORY] = (found_mib, "its memory reports stopped: back to its found size")
    for resource, (value, reason) in wanted.items():
        allowed = guest.clamp(resource, value)
        request = record.requests.get(resource)
        if allowed > max(guest.sample.size(resource) or 0, request.value if request else 0):
            yield Proposal(guest.name, resource, allowed, reason)
