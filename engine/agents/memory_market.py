"""Moves memory towards a rule's targets without spending more than there is."""

from collections.abc import Mapping, Sequence

from engine.agents.interface import Guest
from engine.samples import Resource


def affordable_sizes(
    guests: Sequence[Guest], targets_mib: Mapping[str, float], spendable_mib: int
) -> dict[str, int]:
    """The sizes that change. When memory is short, every growth is scaled down."""
    wishes = [
        (guest, guest.clamp(Resource.MEMORY, targets_mib[guest.name]) - guest.sample.memory_mib)
        for guest in guests
        if guest.name in targets_mib
    ]
    pool_mib = spendable_mib - sum(wish for _, wish in wishes if wish < 0)
    wanted_mib = sum(wish for _, wish in wishes if wish > 0)
    granted = min(max(pool_mib, 0) / max(wanted_mib, 1), 1)
    return {
        guest.name: guest.sample.memory_mib + move
        for guest, wish in wishes
        if (move := int(wish * granted) if wish > 0 else wish)
    }
