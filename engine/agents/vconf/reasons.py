"""The agent's choices, in an admin's words."""

from collections.abc import Mapping

import numpy as np

from engine.agents.vconf.cpu_search import CpuOptions
from engine.agents.vconf.member import Member
from engine.agents.vconf.memory_search import MemoryOptions
from engine.agents.vconf.valuation import Valuer
from engine.changes import Alternative
from engine.samples import Counter, Resource

RULED_OUT_VALUE = -10  # a size worth less is forbidden, and its value is no estimate
ALTERNATIVES_SHOWN = 5


def reason(
    member: Member, resource: Resource, value: int, needy: str | None, default_weight: int
) -> str:
    """`needy` is the VM that this step's cuts are for."""
    guest, reading, known = member.guest, member.reading, member.knowledge
    size, taboo = guest.sample.size(resource) or 0, known.taboos.get(resource)
    undoes = taboo and (value > size) == taboo.is_floor and size != taboo.size
    if undoes and not (resource is Resource.MEMORY and guest.observation.swapping):
        return "undone: the last change made it slower"
    if known.just_returned and member.proven and value == member.proven[resource]:
        return "a workload seen before: back to the size that served it"
    busy = reading.cpu_use / max(guest.sample.vcpus, 1)
    reads_per_s = guest.observation.rates.get(Counter.DISK_READS)
    if reads_per_s is None:
        reads = "judged by its response time"
    elif guest.standing.throughput:
        reads = f"{reading.reads:.1f} reads per request"
    else:
        reads = f"{reads_per_s:.0f} reads a second"
    if resource is Resource.WEIGHT and value == default_weight:
        return "back to the default weight"
    if value < size:
        idle = busy < 0.6 and reading.cpu_use < 0.9 * value
        cause = {
            Resource.MEMORY: f"can spare memory ({reads})",
            Resource.VCPUS: f"vCPUs only {busy:.0%} busy" if idle else "eases contention",
            Resource.WEIGHT: "can yield CPU time",
        }[resource]
        return f"{cause}; helps {needy}" if needy and needy != guest.name else cause
    if resource is Resource.MEMORY:
        full = (guest.sample.used_memory_mib or 0) > 0.8 * size
        cause = (
            "swapping" if guest.observation.swapping else "memory nearly full" if full else reads
        )
        cause += ", a workload seen before" if known.recognised else ""
    else:
        cause = f"vCPUs {busy:.0%} busy" if resource is Resource.VCPUS else "competing for CPU time"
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
    valuer: Valuer,
    index: int,
    cpu: CpuOptions,
    memory: MemoryOptions,
    chosen: Mapping[Resource, int],
) -> tuple[Alternative, ...]:
    """The chosen moves, holding, and the best other moves, each valued for this VM alone."""
    values, forecast = cpu.appraisal.value[:, index], cpu.appraisal.forecast
    vcpus, weight = cpu.vcpus[:, index], cpu.weight[:, index]
    on_cpu = {Resource.VCPUS: vcpus, Resource.WEIGHT: weight}
    found: dict[str, tuple[float, float, float]] = {}

    def add_cpu(option: int, sizes: Mapping[Resource, float], remark: str) -> None:
        parts = [
            f"{resource.label} {on_cpu[resource][0]:.0f} -> {size:.0f}"
            for resource, size in sizes.items()
            if resource in on_cpu and size != on_cpu[resource][0]
        ]
        outcome = forecast.response[option, index], forecast.throughput[option, index]
        found[(", ".join(parts) or "hold") + remark] = (values[option], *outcome)

    def add_memory(option: int, size_mib: float, remark: str) -> None:
        outcome = memory.log_response[option], memory.log_throughput[option]
        move = f"memory {memory.sizes_mib[0]:.0f} -> {size_mib:.0f}{remark}"
        found[move] = (values[0] + memory.value[option], *outcome)

    # The joint search may end between this VM's own options: the nearest one stands in.
    distance = sum(
        np.abs(np.log(sizes / chosen.get(each, sizes[0]))) for each, sizes in on_cpu.items()
    )
    cpu_choice = int(np.argmin(distance))
    memory_choice = int(
        np.abs(memory.sizes_mib - chosen.get(Resource.MEMORY, memory.sizes_mib[0])).argmin()
    )
    if chosen.keys() & on_cpu.keys():
        add_cpu(cpu_choice, chosen, " (chosen)")
    if Resource.MEMORY in chosen:
        add_memory(memory_choice, chosen[Resource.MEMORY], " (chosen)")
    add_cpu(0, {}, "" if chosen else " (chosen)")
    for option in np.argsort(-memory.value)[:2]:
        if option not in (0, memory_choice) and memory.value[option] > RULED_OUT_VALUE:
            denied = memory.value[option] > memory.value[memory_choice]
            add_memory(option, memory.sizes_mib[option], " (no room)" * bool(denied))
    for option in np.argsort(-values)[:3]:
        if (vcpus[option], weight[option]) not in {(vcpus[k], weight[k]) for k in (0, cpu_choice)}:
            add_cpu(option, {each: sizes[option] for each, sizes in on_cpu.items()}, "")
    return tuple(
        Alternative(move, float(value), valuer.effect(index, *outcome))
        for move, (value, *outcome) in sorted(
            list(found.items())[:ALTERNATIVES_SHOWN], key=lambda item: -item[1][0]
        )
    )
