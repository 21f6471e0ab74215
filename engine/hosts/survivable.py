"""The last check before a hypervisor's tool, which obeys even a request that kills the guest."""

from engine.errors import HostError
from engine.samples import Resource, VmSample

LEAST = {Resource.MEMORY: 64, Resource.VCPUS: 1, Resource.WEIGHT: 1}


def check_survivable(vm: VmSample, resource: Resource, value: int) -> None:
    if value < LEAST[resource]:
        raise HostError(f"{vm.name} cannot run with {resource.label} {value}")
