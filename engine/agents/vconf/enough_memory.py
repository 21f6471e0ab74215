"""The chance that a memory size is enough for a VM, once its cache is warm and the disk is calm.

On a jammed disk everyone is far past the SLA, so the Q network sees nothing left to lose and
little to gain. The host recovers only when every VM has enough, so the logs of these chances add.
"""

import numpy as np

from engine.agents.vconf.tuning import Tuning
from engine.agents.vconf.valuation import Member
from engine.arrays import Floats
from engine.samples import Resource

SLOWEST_CALM_IO_S = 0.01
TOLERATED_MARGIN = 1.3  # over the reads with which it has been on time
SPARE_SHARE = 0.45  # of its SLA, and of the host's peak reads, that further reads may take
NEAR_FLOOR = 2  # times the reads that no cache would save
SOFTNESS = 0.3  # in log reads
LEAST_CHANCE = 0.02
PROVEN_TRUST = 0.6
MOST_URGENCY = 4
RANK_POWER = 0.75  # keeps a step in priority above MOST_URGENCY


def worth_of_enough(
    member: Member, sizes_mib: Floats, io_latency_s: float, peak_reads_per_s: float, tuning: Tuning
) -> Floats:
    guest, known, throughput = member.guest, member.knowledge, member.reading.throughput
    if guest.observation.swapping or not guest.standing.sla_ms or np.isnan(throughput):
        return np.zeros_like(sizes_mib)
    by_sla = guest.standing.sla_ms / 1000 / min(io_latency_s, SLOWEST_CALM_IO_S)
    spare_reads = SPARE_SHARE * min(by_sla, peak_reads_per_s / throughput)
    bearable_reads = TOLERATED_MARGIN * np.exp(known.tolerated_log_reads) + spare_reads
    belief = known.workloads[0].belief()
    floor = belief.log_reads(known.log_warm_cache(np.array([np.inf])))
    limit = np.maximum(floor + np.log(NEAR_FLOOR), np.log(bearable_reads))
    log_reads = belief.log_reads(known.log_warm_cache(sizes_mib - known.used_mib(guest)))
    chance = (belief.weights / (1 + np.exp((log_reads - limit) / SOFTNESS))).sum(axis=(1, 2))
    if guest.standing.late and known.recognised and member.proven:
        # The curve may hope that a warming cache will do. The size that served is known to.
        short_mib = member.proven[Resource.MEMORY] - sizes_mib
        if short_mib[0] > 0:
            chance *= 1 - PROVEN_TRUST * np.clip(short_mib / short_mib[0], 0, 1)
    # While a VM stays late, holding still has failed: donors must take more risk.
    urgency = min(1 + max(known.late_steps - tuning.patience_steps, 0) / 2, MOST_URGENCY)
    stake = tuning.enough_stake * urgency * member.importance**RANK_POWER
    worth: Floats = stake * np.log(LEAST_CHANCE + chance)
    return worth
