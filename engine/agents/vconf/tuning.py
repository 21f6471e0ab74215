"""The default agent's tunables, chosen on the validation hosts.

Costs are in units of one VM missing its SLA for good.
"""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Tuning:
    move_cost: float = 0.008  # of any change: the dead band
    reweighing_cost: float = 1.2  # in moves, of each e-fold in a weight
    fatigue_cost: float = 0.5  # moves cost more by this times the square of the recent ones
    fatigue_fade: float = 0.85  # for each step
    calm_factor: float = 1.5  # on the cost of a move, while all are on time
    relapse_factor: float = 4  # added to that, for each relapse
    strain_factor: float = 4  # on the cost of a move, once a VM has stayed late
    guess_stake: float = 0.2  # of an SLA that is only assumed
    patience_steps: int = 2  # after these, a late VM's SLA counts once more for each step
    lateness_cost: float = 0.12  # of each e-fold over the SLA, so that near misses beat far ones
    solidarity: float = 0.5  # one late VM costs the host its reward: how far that is priced in
    throughput_value: float = 4.0  # of an e-fold in every VM's throughput
    idle_vcpu_cost: float = 0.001  # of each unused vCPU on an overcommitted host
    below_first_cost: float = 0.2  # of outgrowing vCPUs, for each halving of the admin's count
    next_use_spread: float = 0.2  # logistic, in log: of a VM's CPU use under its next workload
    odd_weight_cost: float = 0.002  # of each doubling away from the default weight
    thin_memory_cost: float = 0.06  # of a guest with no memory to spare
    optimism: float = 0.65  # share of a bad surprise that undoing it would save, while one is late
    calm_optimism: float = 0.4  # the same, while all are on time
    next_reads_stake: float = 0.4  # of what the predicted reads do to the next intervals
    # Of an e-fold in the chance of being on time: under the present workload, and under another.
    late_memory_stakes: tuple[float, float] = (10, 1)  # while a VM is late
    calm_memory_stakes: tuple[float, float] = (3, 3)
    calm_memory_risk: float = 0.03  # the most that a cut may add, while all are on time
    cpu_stakes: tuple[float, float] = (0.5, 1)  # the first replaces as much of the plain risk
    trust_after_relapse: float = 0.2  # on the stakes in headroom, for each relapse
    leap_trust: float = 0.5  # added to a tight ration or proven sizes, while a VM is late
    impatience: float = 0.45  # weight of the next interval, when a new cache is still cold
    assumed_stretch: float = 2.0  # with no SLA or no probe: response allowed, over its best
    points_kept: int = 8  # measurements of reads against memory, for each workload
    workloads_kept: int = 4  # for each VM, and scenes for the host
    peak_fade: float = 0.002  # in log, for each step: of the most CPU and memory that it has used
    taboo_steps: int = 12  # for which an undone change is not tried again
