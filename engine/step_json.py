"""The JSON of `vconf run --json` and `vconf status --json`. Unknown is null."""

import json
from typing import Any

from pydantic_core import from_json, to_json

from engine.changes import Change
from engine.reward import Basis
from engine.samples import Role
from engine.snapshot import Snapshot, StepReport, VmView

_MEASUREMENTS = ("throughput", "response_ms", "score", "penalty", "watts", "cpu_use")


def step_line(report: StepReport) -> str:
    fields = {
        "step": report.snapshot.step,
        **_host_fields(report.snapshot),
        "decide_ms": None if report.decide_ms is None else round(report.decide_ms, 3),
        "changes": [_change_fields(change) for change in report.changes],
    }
    return _dumps(fields)


def status_line(snapshot: Snapshot) -> str:
    return _dumps(_host_fields(snapshot))


def _dumps(fields: dict[str, Any]) -> str:
    """pydantic writes NaN as null, and `json` escapes what a terminal would obey."""
    return json.dumps(from_json(to_json(fields, inf_nan_mode="null")))


def _host_fields(snapshot: Snapshot) -> dict[str, Any]:
    power = None if snapshot.error else snapshot.power
    return {
        "time": snapshot.time_s,
        "simulated": snapshot.simulated,
        "mode": snapshot.mode,
        "reward": snapshot.reward,
        "watts": power and power.watts,
        "idle_watts": power and power.idle_watts,
        "other_watts": power and power.other_watts,
        "watts_calibrated": power and power.calibrated,
        "vms": [_vm_fields(vm, snapshot) for vm in snapshot.vms if vm.role is Role.GUEST],
        "alerts": [alert.message for alert in snapshot.alerts],
        "error": snapshot.error,
    }


def _vm_fields(vm: VmView, snapshot: Snapshot) -> dict[str, Any]:
    power = snapshot.power.vms.get(vm.name) if snapshot.power else None
    fields = {
        "name": vm.name,
        "memory_mib": vm.memory_mib,
        "vcpus": vm.vcpus,
        "weight": vm.weight,
        "throughput": vm.throughput,
        "response_ms": vm.response_ms,
        "score": vm.score.value,
        "penalty": vm.score.penalty,
        "watts": power and power.watts,
        "cpu_use": vm.cpu_use,
        "score_estimated": vm.score.basis is Basis.ESTIMATED,
        "state": vm.state,
        "pinned": list(vm.pins),
        "notes": vm.notes,
    }
    return fields | dict.fromkeys(_MEASUREMENTS) if snapshot.error else fields


def _change_fields(change: Change) -> dict[str, Any]:
    predicted = change.predicted
    return {
        "vm": change.vm,
        "resource": change.resource,
        "from": change.old,
        "to": change.new,
        "applied": change.applied,
        "reason": change.reason,
        "by": change.actor,
        "refused": change.refusal,
        "predicted_response_ms": predicted and predicted.response_ms,
        "predicted_throughput": predicted and predicted.throughput,
    }
