"""The system metrics from which section 4.3's classifier tells workloads apart."""

import math

from engine.agents.interface import Situation
from engine.samples import Counter

COUNTERS = (Counter.CPU, Counter.DISK_READS, Counter.DISK_WRITES, Counter.NETWORK_BYTES)
METRICS_PER_VM = len(COUNTERS) + 1


def system_metrics(situation: Situation) -> list[float | None]:
    """Each VM's rates and used memory, in order of name. Logs make ratios into differences."""
    figures = []
    for guest in sorted(situation.guests, key=lambda each: each.name):
        figures += [*map(guest.observation.rates.get, COUNTERS), guest.sample.used_memory_mib]
    return [None if figure is None else math.log(figure + 0.01) for figure in figures]
