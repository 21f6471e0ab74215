"""Checks a plug-in's `observe` reply and turns it into a sample."""

import collections
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from engine.errors import HostError
from engine.samples import (
    MAX_RESPONSE_MS,
    MAX_THROUGHPUT,
    MAX_VMS,
    Counter,
    HostSample,
    Obstacles,
    Role,
    VmSample,
    VmState,
    figure,
)

MAX_MEMORY_MIB = 2**30
_MAX_COUNT = 1e24
_MAX_WATTS = 1e6
_MAX_CPUS = 2**16

_Text = Annotated[str, Field(max_length=1024)]
_Mib = Annotated[float, Field(ge=0, le=MAX_MEMORY_MIB)]
_STATES = {state.value: state for state in VmState}
_COUNTERS = {counter.value: counter for counter in Counter}
_SHARED_NAME = "its name is not unique"
_ALL_FIXED = Obstacles(
    memory=_SHARED_NAME, weight=_SHARED_NAME, vcpu_add=_SHARED_NAME, vcpu_remove=_SHARED_NAME
)


class _Required(BaseModel):
    """A wrong required field fails the reply. Optional ones are read from the extras."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, extra="allow")


class VmReply(_Required):
    id: _Text | int
    name: _Text
    memory_mib: _Mib
    max_memory_mib: _Mib
    vcpus: float = Field(ge=0, le=_MAX_CPUS)
    max_vcpus: float = Field(ge=0, le=_MAX_CPUS)
    weight: float = Field(ge=1, le=65535)
    cpu_seconds: float = Field(ge=0, le=_MAX_COUNT)


class HostReply(_Required):
    time: float = Field(ge=-1e12, le=1e12)
    virtual_clock: bool | None = None
    cpus: float = Field(ge=1, le=_MAX_CPUS)
    memory_mib: float = Field(ge=1, le=MAX_MEMORY_MIB)
    free_memory_mib: float = Field(ge=-MAX_MEMORY_MIB)  # negative on an overcommitted host
    vms: list[VmReply] = Field(max_length=MAX_VMS, fail_fast=True)


def check_reply(reply: dict[str, Any]) -> HostReply:
    try:
        host = HostReply.model_validate(reply)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise _invalid(f"{'.'.join(map(str, first['loc'][:3]))}: {first['msg']}") from error
    if host.free_memory_mib > host.memory_mib:
        raise _invalid("free_memory_mib is above memory_mib")
    if len({str(vm.id) for vm in host.vms}) < len(host.vms):
        raise _invalid("two VMs have the same id")
    return host


def host_sample(host: HostReply) -> HostSample:
    name_counts = collections.Counter(vm.name for vm in host.vms)
    shared_names = [name for name, count in name_counts.items() if name and count > 1]
    vms = tuple(_vm_sample(vm, name_counts[vm.name] > 1) for vm in host.vms)
    if len({vm.name for vm in vms}) < len(vms):
        raise _invalid("its VMs cannot be told apart by name")
    return HostSample(
        time_s=host.time,
        cpus=int(host.cpus),
        memory_mib=int(host.memory_mib),
        free_memory_mib=max(int(host.free_memory_mib), 0),
        vms=vms,
        watts=figure((host.model_extra or {}).get("watts"), _MAX_WATTS) or None,
        virtual_clock=bool(host.virtual_clock),
        warnings=tuple(
            f"several VMs are named {name}; none of them is changed" for name in shared_names
        ),
    )


def _vm_sample(vm: VmReply, name_is_shared: bool) -> VmSample:
    optional = vm.model_extra or {}
    counters = {Counter.CPU: vm.cpu_seconds}
    for key, value in optional.items():
        if key in _COUNTERS and (count := figure(value, _MAX_COUNT)) is not None:
            counters[_COUNTERS[key]] = count
    throughput = figure(optional.get("throughput"), MAX_THROUGHPUT)
    response_ms = figure(optional.get("response_ms"), MAX_RESPONSE_MS)
    state, boot_id = optional.get("state"), optional.get("boot_id")
    return VmSample(
        id=str(vm.id),
        name=f"{vm.name}#{vm.id}" if name_is_shared or not vm.name else vm.name,
        memory_mib=round(vm.memory_mib),
        max_memory_mib=int(vm.max_memory_mib),
        vcpus=round(vm.vcpus),
        max_vcpus=int(vm.max_vcpus),
        weight=round(vm.weight),
        counters=counters,
        state=VmState.RUNNING if state is None else _state(state),
        role={"": Role.SERVICE, "Domain-0": Role.CONTROL}.get(vm.name, Role.GUEST),
        # Settings such as `managed = false` go by name, and could miss the VM they meant.
        obstacles=_ALL_FIXED if name_is_shared else Obstacles(),
        boot_id=str(boot_id)[:256] if isinstance(boot_id, str | int | float) else None,
        available_memory_mib=figure(optional.get("available_memory_mib"), vm.memory_mib),
        throughput=throughput,
        response_ms=None if throughput == 0 and response_ms == 0 else response_ms,
    )


def _state(state: object) -> VmState:
    """A state that vconf does not know keeps agents away."""
    return _STATES.get(str(state).lower(), VmState.UNRESPONSIVE)


def _invalid(cause: str) -> HostError:
    return HostError(f"the plug-in's reply to observe is not valid: {cause}")
