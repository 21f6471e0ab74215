"""Turns the engine's state into the rows of a snapshot."""

from collections.abc import Mapping

from engine.changes import Explanation
from engine.guard import Guard
from engine.limits import Authority
from engine.observation import Observation, VmObservation
from engine.records import VmRecord
from engine.reward import Basis, Score
from engine.samples import Counter, Resource
from engine.scoring import Scoreboard, Standing
from engine.snapshot import VmView

_UNSCORED = Standing(Score(Basis.UNKNOWN))


def vm_views(
    guard: Guard,
    board: Scoreboard,
    records: Mapping[str, VmRecord],
    explanations: Mapping[str, Explanation],
) -> tuple[VmView, ...]:
    return tuple(
        _view(
            guard, vm, board.standings.get(name, _UNSCORED), records[name], explanations.get(name)
        )
        for name, vm in guard.vms.items()
    )


def host_cpu_use(observation: Observation) -> float | None:
    every_rates = (observation.other_rates, *(vm.rates for vm in observation.vms))
    uses = [rates[Counter.CPU] for rates in every_rates if Counter.CPU in rates]
    return sum(uses) if uses else None


def _view(
    guard: Guard,
    vm: VmObservation,
    standing: Standing,
    record: VmRecord,
    explanation: Explanation | None,
) -> VmView:
    fixed: dict[Resource, str] = {}
    notes: dict[str, None] = {}
    for resource, limits in guard.holds[vm.name].items():
        for limit in limits:
            if limit.freezes and limit.binds is Authority.EVERYONE:
                fixed.setdefault(resource, limit.reason)
                notes[limit.reason] = None
            elif limit.notable and resource not in fixed:
                notes[limit.reason] = None
    sample, reads = vm.sample, vm.rates.get(Counter.DISK_READS)
    return VmView(
        name=sample.name,
        role=sample.role,
        state=sample.state,
        memory_mib=sample.memory_mib,
        max_memory_mib=sample.max_memory_mib,
        used_memory_mib=sample.used_memory_mib,
        vcpus=sample.vcpus,
        max_vcpus=sample.max_vcpus,
        cpu_use=vm.rates.get(Counter.CPU),
        weight=sample.weight,
        throughput=standing.throughput,
        response_ms=standing.response_ms,
        sla_ms=standing.sla_ms,
        score=standing.score,
        fixed=fixed,
        notes=tuple(notes),
        pins=dict(record.pins),
        pending=record.pending,
        explanation=explanation,
        cpu_wait=vm.rates.get(Counter.CPU_WAIT),
        disk_iops=None if reads is None else reads + vm.rates.get(Counter.DISK_WRITES, 0.0),
    )
