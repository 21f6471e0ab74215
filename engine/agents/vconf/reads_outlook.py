"""The chances of each change in a VM's I/O, for each memory size that it might get."""

import numpy as np

from engine.agents.interface import Guest
from engine.agents.vconf.features import squash, unsquash
from engine.agents.vconf.knowledge import Knowledge
from engine.agents.vconf.miss_curves import Belief
from engine.agents.vconf.reading import IO_FLOOR, Reading
from engine.agents.vconf.tuning import Tuning
from engine.arrays import Floats

_SPACING, _BELOW, _ABOVE = 0.125, 20, 24
LOG_IO_LEVELS = unsquash(
    _SPACING * np.arange(-_BELOW, _ABOVE + 1, dtype=np.float64)
)  # ratios from 1/70 to 1100
SWAP_DEFICITS = np.geomspace(0.02, 0.7, 32)  # how much more a swapping guest may need, by its size


def io_chances(
    guest: Guest,
    reading: Reading,
    knowledge: Knowledge,
    sizes_mib: Floats,
    span_s: float,
    tuning: Tuning,
) -> tuple[Floats, Floats]:
    """Two tables of sizes by LOG_IO_LEVELS: for its present workload, and for other ones."""
    if guest.observation.swapping:
        left = swap_left(guest, sizes_mib)
        log_reads = np.log(reading.reads * (0.95 * left + 0.05) + IO_FLOOR)
        present = _histogram(reading, log_reads, np.full(left.shape[1], 1 / left.shape[1]))
        return present, np.zeros_like(present)
    workload, *others = knowledge.workloads
    belief = workload.belief()
    room_mib = sizes_mib - knowledge.used_mib(guest)
    log_warm = knowledge.log_warm_cache(room_mib)
    log_next = knowledge.log_cache(knowledge.warmed_mib(room_mib, span_s))

    def chances(belief: Belief, log_cache: Floats) -> Floats:
        return _histogram(reading, belief.log_reads(log_cache), belief.weights)

    present = (1 - tuning.impatience) * chances(belief, log_warm)
    present += tuning.impatience * chances(belief, log_next)
    later = tuning.growth_chance * chances(belief, log_warm - np.log(2))
    for other in others:
        log_cache = knowledge.log_warm_cache(sizes_mib - other.used_mib)
        later += tuning.return_chance * chances(other.belief(), log_cache)
    return present, later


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
