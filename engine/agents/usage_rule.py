"""A rival that sizes from usage alone: Qubes' memory rule with Neon's vCPU rule."""

import math

from engine.agents.interface import Agent, Decision, Situation
from engine.agents.memory_market import affordable_sizes
from engine.changes import Proposal
from engine.samples import Counter, Resource

PREFERRED_OVER_USED = 1.3
LEAST_PREFERRED_MIB = 200
DEAD_BAND_MIB = 150
NEEDY_DEAD_BAND_MIB = 15
TARGET_VCPU_LOAD = 0.9


class UsageRule(Agent):
    def decide(self, situation: Situation) -> Decision:
        return Decision((*_memory(situation), *_vcpus(situation)))


def _memory(situation: Situation) -> list[Proposal]:
    """Every VM gets 1.3 times its use, and the rest is shared in proportion to that."""
    preferred = {
        guest.name: max(PREFERRED_OVER_USED * used_mib, LEAST_PREFERRED_MIB)
        for guest in situation.guests
        if (used_mib := guest.sample.used_memory_mib) is not None
    }
    guests = [guest for guest in situation.guests if guest.name in preferred]
    pool_mib = situation.spendable_mib + sum(guest.sample.memory_mib for guest in guests)
    stretch = max(0.999 * pool_mib / max(sum(preferred.values()), 1), 1)
    moves = {
        guest.name: guest.clamp(Resource.MEMORY, preferred[guest.name] * stretch)
        - guest.sample.memory_mib
        for guest in guests
    }
    needy = any(
        guest.sample.memory_mib < preferred[guest.name] and moves[guest.name] > NEEDY_DEAD_BAND_MIB
        for guest in guests
    )
    if not needy and sum(map(abs, moves.values())) <= DEAD_BAND_MIB:
        return []
    targets = {
        name: size_mib * stretch
        for name, size_mib in preferred.items()
        if abs(moves[name]) > NEEDY_DEAD_BAND_MIB
    }
    sizes = affordable_sizes(guests, targets, situation.spendable_mib)
    return [Proposal(vm, Resource.MEMORY, mib, "in proportion to use") for vm, mib in sizes.items()]


def _vcpus(situation: Situation) -> list[Proposal]:
    proposals = []
    for guest in situation.guests:
        if Counter.CPU in guest.observation.rates:
            # Neon rounds to quarters of a vCPU; with whole ones, only rounding up can ever grow.
            load = guest.observation.runnable_cpus
            vcpus = guest.clamp(Resource.VCPUS, math.ceil(load / TARGET_VCPU_LOAD))
            if vcpus != guest.sample.vcpus:
                proposals.append(Proposal(guest.name, Resource.VCPUS, vcpus, f"load is {load:.1f}"))
    return proposals
