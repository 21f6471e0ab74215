"""What the memory Q network makes of each size: the chance that it is enough, now and later.

On a jammed disk everyone is far past the SLA, so the risk of the next interval shows nothing left
to lose and little to gain. The host is on time only when every VM has enough, so the logs of these
chances add.
"""

import math
from collections.abc import Sequence

import numpy as np

from engine.agents.vconf.features import Rows
from engine.agents.vconf.member import Member
from engine.agents.vconf.networks import log_chance_on_time
from engine.agents.vconf.reads_outlook import ReadsOutlook
from engine.agents.vconf.tuning import Tuning
from engine.agents.vconf.valuation import Valuer
from engine.arrays import Floats

MOST_URGENCY = 4
FORBIDDING_COST = 100
RANK_POWER = 0.75  # keeps a step in priority above MOST_URGENCY


def worth_of_enough(valuer: Valuer, rows: Rows, outlooks: Sequence[ReadsOutlook]) -> list[Floats]:
    """`rows` has one for each size of each VM in turn."""
    tuning = valuer.tuning
    present, later = tuning.calm_memory_stakes if valuer.calm else tuning.late_memory_stakes
    log_chances = log_chance_on_time(valuer.networks.memory_q(rows))
    # After so long, no split seems to give every VM enough, and aiming at one only moves memory.
    worth = log_chances @ np.array([present, later * valuer.trust]) * (not valuer.strained)
    ends = np.cumsum([len(outlook.sizes_mib) for outlook in outlooks])
    parts = (np.split(each, ends[:-1]) for each in (worth, log_chances[:, 0]))
    worths = []
    for member, by_size, log_chance in zip(valuer.members, *parts, strict=True):
        # While all are on time, no headroom is worth more than a small risk to an SLA.
        too_risky = valuer.calm & (log_chance < log_chance[0] - tuning.calm_memory_risk)
        worths.append(_stake(member, tuning) * (by_size - FORBIDDING_COST * too_risky))
    return worths


def _stake(member: Member, tuning: Tuning) -> float:
    if member.guest.observation.swapping or member.long_late:
        return 0  # its reads say nothing of its cache, or its cache nothing of its lateness
    # While a VM stays late, holding still has failed: donors must take more risk.
    overdue_steps = max(member.knowledge.late_steps - tuning.patience_steps, 0)
    urgency = min(1 + overdue_steps / 2, MOST_URGENCY)
    certainty = tuning.guess_stake if math.isnan(member.reading.lateness) else 1
    return float(urgency * certainty * member.importance**RANK_POWER)
