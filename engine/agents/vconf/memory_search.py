"""The best split of the host's memory: each VM's options are valued, then packed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from engine.agents.vconf.member import Member
from engine.agents.vconf.reads_outlook import LOG_IO_LEVELS, ReadsOutlook, swap_left
from engine.agents.vconf.signals import Move
from engine.agents.vconf.valuation import Valuer
from engine.arrays import Floats
from engine.guard import USE_MARGIN
from engine.samples import Counter, Resource

SMALLEST_UNIT_MIB = 32
FEW_READS_PER_S = 2
FULL_SHARE = 0.65
TABOO_COST = 2.0  # of staying as far below a taboo as the VM is now
SMALLEST_MOVE_MIB = 64
MOST_UNITS = 2048
SETTLING_FROM_STEPS, MOST_SETTLING_STEPS = 4, 12
GROWTHS = np.array([0.04, 0.09, 0.16, 0.25, 0.37, 0.55, 0.85, 1.3, 2.2])
CUTS = np.array([0.12, 0.25, 0.45, 0.7, 1.0])  # of the most that the guard allows in a step
LATER_CUTS = np.array([0.85, 0.72, 0.55])  # of the size after the first step
LOG_HOST_IO_LEVELS = np.array([-2.0, -0.7, -0.2, 0.0, 0.2, 0.5, 1.2, 3.0])


@dataclass(frozen=True, slots=True)
class MemoryOptions:
    """One VM's. The first option is to stay."""

    sizes_mib: Floats
    value: Floats  # over staying
    log_response: Floats
    log_throughput: Floats

    def plus(self, worth: Floats) -> "MemoryOptions":
        return replace(self, value=self.value + worth - worth[0])


def unit_mib(members: Sequence[Member]) -> int:
    pool_mib = sum(each.guest.sample.memory_mib for each in members) * 0.6
    return SMALLEST_UNIT_MIB * math.ceil(max(pool_mib, 1) / SMALLEST_UNIT_MIB / MOST_UNITS)


def candidate_sizes(member: Member, floor_mib: int, unit: int, late_steps: int) -> Floats:
    """Cuts reach past this step's limit, since a cliff may need more than one step can free.

    `late_steps` is the whole host's, from `trouble_steps`.
    """
    sample, allowed = member.guest.sample, member.guest.ranges[Resource.MEMORY]
    size = sample.memory_mib
    lowest = max(floor_mib, USE_MARGIN * (sample.used_memory_mib or size))
    lowest = lowest if allowed.low < size and member.guest.standing.probed else allowed.low
    cuts = np.concatenate(
        [CUTS * (size - allowed.low), size - np.maximum(LATER_CUTS * allowed.low, lowest)]
    )
    growths = np.minimum(np.maximum(GROWTHS * size, SMALLEST_MOVE_MIB), allowed.high - size)
    cuts = np.minimum(cuts, size - _kept_mib(member, late_steps))
    growths *= _could_use_more(member)
    units = {*(-np.floor(cuts.clip(0) / unit)), *np.floor(growths / unit)}
    if taboo := member.knowledge.taboos.get(Resource.MEMORY):
        units.add(min(max(taboo.size - size, 0), allowed.high - size) // unit)
    if member.proven:
        back_mib = np.clip(
            member.proven[Resource.MEMORY] - size, -max(cuts.max(), 0), growths.max()
        )
        units.add(np.trunc(back_mib / unit))
    moves = sorted(each * unit for each in units if abs(each) * unit >= SMALLEST_MOVE_MIB)
    return np.array([size + move for move in (0, *moves)], dtype=np.float64)


def _kept_mib(member: Member, late_steps: int) -> float:
    known = member.knowledge
    if not late_steps:  # a neighbour's headroom is no reason to repeat a cut that hurt
        return known.hurt_below_mib
    # With too little for all, memory would go to and fro, and no cache would ever be warm.
    if known.steps_since_growth < min((late_steps - SETTLING_FROM_STEPS) / 2, MOST_SETTLING_STEPS):
        return member.guest.sample.memory_mib
    return known.starved_below_mib(member.guest) if member.above_the_late else 0


def _could_use_more(member: Member) -> bool:
    """It reads from its disk, or has under another workload, is nearly full, or lacked memory."""
    guest, known = member.guest, member.knowledge
    reads_per_s = guest.observation.rates.get(Counter.DISK_READS)
    reading = member.reading.reads > 0 if reads_per_s is None else reads_per_s > FEW_READS_PER_S
    points = (point for workload in known.workloads for point in workload.points)
    has_read = guest.standing.probed and any(point.log_reads > 0 for point in points)
    full = known.peak_used_mib > FULL_SHARE * guest.sample.memory_mib
    return reading or has_read or full or Resource.MEMORY in known.taboos


def value_memory(
    valuer: Valuer,
    base: Move,
    outlooks: Sequence[ReadsOutlook],
    optimism: float,
) -> list[MemoryOptions]:
    share = valuer.signals.host_io_share
    log_io = LOG_IO_LEVELS[:, None] + 0 * share
    log_host_io = np.log1p(share * np.expm1(log_io))
    own = valuer(replace(base, log_io=log_io, log_host_io=log_host_io))
    # What one VM's I/O does to the others, through the disk that they share.
    felt = valuer(replace(base, log_host_io=LOG_HOST_IO_LEVELS[:, None] + 0 * share)).value
    felt_by_others = felt.sum(axis=1, keepdims=True) - felt
    options = []
    for index, member in enumerate(valuer.members):
        others = np.interp(log_host_io[:, index], LOG_HOST_IO_LEVELS, felt_by_others[:, index])
        # More I/O is never better, whatever the networks say.
        worth = _falling(own.value[:, index] + others)
        sizes_mib, present = outlooks[index].sizes_mib, outlooks[index].io_chances
        staying = present[0] @ worth
        value = present @ (worth + optimism * np.maximum(staying - worth, 0))
        # Memory has an insistence of its own: see enough_memory.
        value *= valuer.tuning.next_reads_stake / valuer.insistence[index]
        value -= _costs(valuer, member, sizes_mib, valuer.move_cost[index])
        forecast = own.forecast
        options.append(
            MemoryOptions(
                sizes_mib,
                value - value[0],
                present @ forecast.response[:, index],
                present @ forecast.throughput[:, index],
            )
        )
    return options


def pack(options: Sequence[MemoryOptions], spendable_mib: int, unit: int) -> list[int]:
    """The option of each VM that gives the most in all: a multiple-choice knapsack."""
    staying = [0] * len(options)
    if all(each.value.max() <= 0 for each in options):
        return staying
    spends = [
        ((each.sizes_mib - each.sizes_mib.min()) / unit).round().astype(int) for each in options
    ]
    wished = sum(spend[each.value.argmax()] for spend, each in zip(spends, options, strict=True))
    capacity = min(spendable_mib // unit + sum(spend[0] for spend in spends), wished)
    if capacity < 0:
        return staying
    best, choices = np.zeros(capacity + 1), []
    for spend, each in zip(spends, options, strict=True):
        totals = np.full((len(spend), capacity + 1), -np.inf)
        for option in np.flatnonzero(spend <= capacity):
            totals[option, spend[option] :] = (
                best[: capacity + 1 - spend[option]] + each.value[option]
            )
        choices.append(totals.argmax(axis=0))
        best = totals.max(axis=0)
    if best[capacity] <= 0:
        return staying
    chosen = []
    for spend, choice in zip(spends[::-1], choices[::-1], strict=True):
        chosen.append(int(choice[capacity]))
        capacity -= spend[chosen[-1]]
    return chosen[::-1]


def _falling(worth: Floats) -> Floats:
    still = int(np.abs(LOG_IO_LEVELS).argmin())
    less_io = np.maximum.accumulate(worth[still::-1])[:0:-1]
    return np.concatenate([less_io, np.minimum.accumulate(worth[still:])])


def _costs(valuer: Valuer, member: Member, sizes_mib: Floats, move_cost: float) -> Floats:
    guest, known = member.guest, member.knowledge
    size_mib, allowed = sizes_mib[0], guest.ranges[Resource.MEMORY]
    steps = (sizes_mib != size_mib) * 1.0 + (sizes_mib < allowed.low)
    used_mib = guest.sample.used_memory_mib
    if used_mib is None:
        # With no report from the guest, memory given can never be taken back.
        danger = 0.1 * (sizes_mib / size_mib - 1)
    else:
        spare = sizes_mib / max(known.peak_used_mib, used_mib, 64) - 1
        danger = valuer.tuning.thin_memory_cost * np.exp(-np.maximum(spare, -0.1) / 0.15)
    if guest.observation.swapping:
        danger = danger + 0.5 * (swap_left(guest, sizes_mib) > 0).mean(axis=1)
    if taboo := known.taboos.get(Resource.MEMORY):
        short_mib = np.maximum(taboo.size - sizes_mib - SMALLEST_MOVE_MIB, 0)
        danger = danger + TABOO_COST * short_mib / max(short_mib[0], SMALLEST_MOVE_MIB)
    if guest.standing.late:  # distress comes before the dead band that recent moves have widened
        steps = np.where(sizes_mib > size_mib, valuer.tuning.move_cost / move_cost, steps)
    # Of two sizes that serve alike, the nearer one leaves more for later.
    effort = steps + np.abs(sizes_mib / size_mib - 1) / 2
    costs: Floats = move_cost * effort + danger
    return costs
