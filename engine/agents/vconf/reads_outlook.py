"""The chances of each change in a VM's I/O, for each memory size that it might get."""

from dataclasses import dataclass

import numpy as np

from engine.agents.interface import Guest
from engine.agents.vconf.features import squash, unsquash
from engine.agents.vconf.member import Member
from engine.agents.vconf.reading import IO_FLOOR, Reading
from engine.agents.vconf.tuning import Tuning
from engine.arrays import Floats

_SPACING, _BELOW, _ABOVE = 0.125, 20, 24
LOG_IO_LEVELS = unsquash(
    _SPACING * np.arange(-_BELOW, _ABOVE + 1, dtype=np.float64)
)  # ratios from 1/70 to 1100
SWAP_DEFICITS = np.geomspace(0.02, 0.7, 32)  # how much more a swapping guest may need, by its size


@dataclass(frozen=True, slots=True)
class ReadsOutlook:
    """One VM's, by size. The first size is the present one."""

    sizes_mib: Floats
    log_cache: Floats
    io_chances: Floats  # of each of LOG_IO_LEVELS
    mean_change: Floats  # in log reads, once the cache is warm
    doubt: Floats  # the spread of that


def reads_outlook(member: Member, sizes_mib: Floats, span_s: float, tuning: Tuning) -> ReadsOutlook:
    guest, reading, known = member.guest, member.reading, member.knowledge
    room_mib = sizes_mib - known.used_mib(guest)
    if guest.observation.swapping:
        left = swap_left(guest, sizes_mib)
        warm = np.log(reading.reads * (0.95 * left + 0.05) + IO_FLOOR)
        weights = np.full(left.shape[1], 1 / left.shape[1])
        chances = _histogram(reading, warm, weights)
    else:
        belief = known.workloads[0].belief()
        warm, weights = belief.log_reads(known.log_warm_cache(room_mib)), belief.weights
        soon = belief.log_reads(known.log_cache(known.warmed_mib(room_mib, span_s)))
        chances = (1 - tuning.impatience) * _histogram(reading, warm, weights)
        chances += tuning.impatience * _histogram(reading, soon, weights)
    change = warm.reshape(len(sizes_mib), -1) - reading.log_reads
    mean = change @ weights.ravel()
    doubt = np.sqrt(np.maximum(change**2 @ weights.ravel() - mean**2, 0))
    return ReadsOutlook(sizes_mib, known.log_cache(room_mib), chances, mean, doubt)


def swap_left(guest: Guest, sizes_mib: Floats) -> Floats:
    """The share of a guest's swapping that remains, by size and by deficit."""
    growth = sizes_mib[:, None] / guest.sample.memory_mib - 1
    return np.clip(1 - growth / SWAP_DEFICITS, 0, 1)


def _histogram(reading: Reading, log_reads: Floats, weights: Floats) -> Floats:
    sizes, levels = len(log_reads), len(LOG_IO_LEVELS)
    ratio = (np.exp(log_reads) + reading.writes) / (reading.reads + reading.writes + IO_FLOOR)
    level = np.rint(squash(np.log(ratio)) / _SPACING).clip(-_BELOW, _ABOVE).astype(int) + _BELOW
    cells = level.reshape(sizes, -1) + levels * np.arange(sizes)[:, None]
    counts = np.bincount(cells.ravel(), np.tile(weights.ravel(), sizes), sizes * levels)
    return counts.reshape(sizes, levels).astype(np.float64)
