"""What a snapshot says about a VM, in the terms that the panes use."""

from enum import IntEnum

from engine.snapshot import VmView
from engine.store.figures import VmFigure, is_late

AT_RISK_SHARE = 0.85  # of the SLA


class Health(IntEnum):
    UNKNOWN = 0  # no SLA, or no response time
    FINE = 1
    AT_RISK = 2
    LATE = 3


def health(vm: VmView) -> Health:
    if is_late(vm):
        return Health.LATE
    if vm.sla_ms is None or vm.response_ms is None:
        return Health.UNKNOWN
    return Health.AT_RISK if vm.response_ms > AT_RISK_SHARE * vm.sla_ms else Health.FINE


def load_figure(vm: VmView | None) -> VmFigure:
    """Response time or, for a VM with no probe, CPU use."""
    probed = vm is None or vm.response_ms is not None or vm.sla_ms is not None
    return VmFigure.RESPONSE if probed else VmFigure.CPU_USE
