"""The agent's choices, in an admin's words."""

import numpy as np

from engine.agents.vconf.cpu_search import CpuOptions
from engine.agents.vconf.memory_search import MemoryOptions
from engine.agents.vconf.valuation import Member, Valuer
from engine.changes import Alternative
from engine.samples import Resource

ALTERNATIVES_SHOWN = 5


def reason(member: Member, resource: Resource, value: int, needy: str | None) -> str:
    """`needy` is the VM that this step's cuts are for."""
    guest, reading, known = member.guest, member.reading, member.knowledge
    size, taboo = guest.sample.size(resource) or 0, known.taboos.get(resource)
    if taboo and (value > size) == taboo.is_floor and size != taboo.size:
        return "undone: the last change made it slower"
    busy = f"{reading.cpu_use / max(guest.sample.vcpus, 1):.0%}"
    reads = f"{reading.reads:.2g} reads per request"
    if value < size:
        cause = {
            Resource.MEMORY: f"can spare memory, at {reads}",
            Resource.VCPUS: f"its vCPUs are only {busy} busy",
            Resource.WEIGHT: "can yield CPU time",
        }[resource]
        return f"{cause}; helps {needy}" if needy and needy != guest.name else cause
    if resource is Resource.MEMORY:
        cause = "swapping" if guest.observation.swapping else reads
        cause += ", a workload seen before" if known.recognised else ""
    else:
        cause = f"vCPUs {busy} busy" if resource is Resource.VCPUS else "competing for CPU time"
    return f"{'late' if guest.standing.late else 'headroom'}: {cause}"


def reason_to_hold(member: Member, risk: float, host_too_small: bool) -> str:
    standing = member.guest.standing
    if all(each.low == each.high for each in member.guest.ranges.values()):
        return "holding: the guard allows no change"
    if standing.late and host_too_small:
        return "holding: the host is too small, and more for this VM would cost others more"
    if standing.late:
        return "holding: late, but no move is predicted to help yet"
    if standing.response_ms is None or standing.sla_ms is None:
        return "holding: its usage shows no need for a change"
    return f"holding: {risk:.0%} risk of missing its SLA, and no move is worth its cost"


def alternatives(
    valuer: Valuer, index: int, cpu: CpuOptions, memory: MemoryOptions
) -> tuple[Alternative, ...]:
    """Holding, and the best moves of this VM alone."""
    values, forecast = cpu.appraisal.value[:, index], cpu.appraisal.forecast
    vcpus, weight = cpu.vcpus[:, index].tolist(), cpu.weight[:, index].tolist()
    found: dict[str, tuple[float, float, float]] = {}
    for option in (0, *np.argsort(-values)[:3]):
        parts = [
            f"{label} {sizes[0]:.0f} -> {sizes[option]:.0f}"
            for label, sizes in (("vCPUs", vcpus), ("weight", weight))
            if sizes[option] != sizes[0]
        ]
        outcome = forecast.response[option, index], forecast.throughput[option, index]
        found[", ".join(parts) or "hold"] = (values[option], *outcome)
    for option in 1 + np.argsort(-memory.value[1:])[:2]:
        move = f"memory {memory.sizes_mib[0]:.0f} -> {memory.sizes_mib[option]:.0f}"
        outcome = memory.log_response[option], memory.log_throughput[option]
        found[move] = (values[0] + memory.value[option], *outcome)
    ranked = sorted(found, key=lambda move: (move != "hold", -found[move][0]))[:ALTERNATIVES_SHOWN]
    return tuple(
        Alternative(move, float(found[move][0]), valuer.effect(index, *found[move][1:]))
        for move in sorted(ranked, key=lambda move: -found[move][0])
    )
