"""The figures that history keeps for each step, under their column names."""

from enum import StrEnum

from engine.reward import Basis
from engine.samples import Role
from engine.snapshot import Snapshot, VmView


class HostFigure(StrEnum):
    TIME = "time_s"
    REWARD = "reward"
    WATTS = "watts"


class VmFigure(StrEnum):
    RESPONSE = "response_ms"
    THROUGHPUT = "throughput"
    WATTS = "watts"
    CPU_USE = "cpu_use"
    MEMORY = "memory_mib"
    VCPUS = "vcpus"
    WEIGHT = "weight"


def vm_watts(snapshot: Snapshot, vm: VmView) -> float | None:
    if snapshot.power is None:
        return None
    if vm.role is Role.CONTROL:
        return snapshot.power.other_watts
    share = snapshot.power.vms.get(vm.name)
    return share.watts if share else None


def is_late(vm: VmView) -> bool:
    if vm.sla_ms is not None and vm.response_ms is not None and vm.response_ms > vm.sla_ms:
        return True
    return vm.score.basis is Basis.SILENT
