"""Moves memory towards a rule's targets without spending more than there is."""

from collections.abc import Mapping, Sequence

from engine.agents.interface import Guest
from engine.changes import Proposal
from engine.samples import Resource


def settle_memory(
    guests: Sequence[Guest], targets: Mapping[str, tuple[float, str]], spendable_mib: int
) -> list[Proposal]:
    """`targets` gives a size and a reason. When memory is short, every growth is scaled down."""
    moves = [
        (guest, guest.clamp(Resource.MEMORY, targets[guest.name][0]) - guest.sample.memory_mib)
        for guest in guests
        if guest.name in targets
    ]
    pool_mib = spendable_mib - sum(move for _, move in moves if move < 0)
    wanted_mib = sum(move for _, move in moves if move > 0)
    granted = min(max(pool_mib, 0) / max(wanted_mib, 1), 1)
    return [
        Proposal(
            guest.name, Resource.MEMORY, guest.sample.memory_mib + move, targets[guest.name][1]
        )
        for guest, wish in moves
        if (move := int(wish * granted) if wish > 0 else wish)
    ]
