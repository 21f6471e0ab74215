"""Plans for a whole pool at once: single moves cannot always get there from here."""

import numpy as np

from engine.agents.vconf.cpu_fences import HEAVIEST, Fence, late_for_the_disk
from engine.agents.vconf.knowledge import RETURNING_STEPS
from engine.agents.vconf.think_time import throughput_change
from engine.agents.vconf.valuation import Valuer
from engine.arrays import Floats, total
from engine.samples import Resource, WeightScale

BUSY_SHARES = np.array([[0.9], [0.75], [0.55]])  # of a VM's vCPUs
SLA_SHARES = np.array([[0.3], [0.6], [0.9]])
TIGHT_SHARES = (1.15, 0.97)  # of a rationed VM's vCPUs; fewer vCPUs lose less to preemption
ROOMY_SHARE = 0.75
LIGHTEST_RATION = 1 / 16  # of the default weight

Plan = tuple[Floats, Floats]  # vCPUs and weights, with a row for each variant


def by_appetite(valuer: Valuer, scale: WeightScale, cpus: Fence, weights: Fence) -> list[Plan]:
    """Sizes in proportion to appetite, and everything for each priority and those above it."""
    appetite = valuer.signals.appetite
    vcpus = np.clip(np.ceil(appetite / BUSY_SHARES), *cpus.bounds)
    need = appetite / (vcpus if scale.per_vcpu else np.ones_like(vcpus))
    steps = np.round(np.log2(need / np.median(need, axis=1, keepdims=True)))
    weight = np.clip(scale.default * 2**steps, *weights.bounds).round()
    plans = [(vcpus, np.broadcast_to(weights.start, vcpus.shape)), (vcpus, weight)]
    importance, (lightest, heaviest) = valuer.importance, weights.bounds
    for level in np.unique(importance)[1:][-3:]:
        served = importance >= level
        heavy = np.maximum(heaviest * (importance / importance.max()) ** 0.5 // 1, lightest)
        ranked = np.broadcast_to(np.where(served, heavy, lightest), vcpus.shape)
        plans += [(vcpus, ranked), (np.where(served, vcpus, cpus.bounds[0]), ranked)]
    return plans


def by_ration(
    valuer: Valuer, scale: WeightScale, cpus: Fence, weights: Fence
) -> tuple[list[Plan], list[Plan]]:
    """For full CPUs: each VM is guaranteed the time that keeps it at one share of its SLA.

    Raising one weight after another only starves the next VM, and ends at the highest weight.
    Returns the plans with vCPUs to spare, and the tight ones.
    """
    now = valuer.signals
    aimed_s = SLA_SHARES * now.response_s / np.exp(valuer.outlook.lateness)
    change = throughput_change(now.think_chances, now.response_s, aimed_s)
    need = np.where(now.probed, now.cpu_use * np.exp(change), now.appetite)
    need = np.minimum(need, np.minimum(cpus.allowed[1], now.cpu_limit))
    ration = need * now.cpus / total(need)
    tight_shares = () if late_for_the_disk(valuer) else TIGHT_SHARES
    fitted = [np.ceil(ration / share) for share in (ROOMY_SHARE, *tight_shares)]
    # The fences are worth their caution only while there is something to lose.
    vcpu_bounds = cpus.allowed if (valuer.outlook.lateness > 0).any() else cpus.bounds
    plans = []
    for wanted in (np.maximum(cpus.start, np.ceil(ration)), *fitted):
        vcpus = np.clip(wanted, *vcpu_bounds)
        weighted = vcpus if scale.per_vcpu else np.ones_like(vcpus)
        relative = ration / weighted * total(weighted) / now.cpus
        weight = np.round(scale.default * relative.clip(LIGHTEST_RATION, HEAVIEST))
        plans.append((vcpus, np.clip(weight, *weights.allowed)))
    return plans[:2], plans[2:]


def as_proven(valuer: Valuer, cpus: Fence, weights: Fence) -> list[Plan]:
    """For a scene that has just returned: the sizes with which it last met every SLA."""
    proven = [member.proven for member in valuer.members if member.proven]
    returned = min(member.knowledge.scene_steps for member in valuer.members) < RETURNING_STEPS
    if not returned or len(proven) < len(valuer.members):
        return []
    vcpus, weight = (
        np.clip(np.array([[sizes[resource] for sizes in proven]], float), *fence.allowed)
        for resource, fence in ((Resource.VCPUS, cpus), (Resource.WEIGHT, weights))
    )
    return [(vcpus, weight)]
