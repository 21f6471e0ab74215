"""Serves a simulated profile over the plug-in protocol: `simulated_plugin.py PROFILE SEED`."""

import json
import sys

import anyio

from engine.errors import HostError
from engine.profile import load_profile
from engine.samples import Resource
from engine.simulator.host import SimulatedHost
from engine.simulator.profiles import simulated_profile

VM_KEYS = (
    *("id", "name", "memory_mib", "max_memory_mib", "vcpus", "max_vcpus", "weight"),
    *("available_memory_mib", "throughput", "response_ms"),
)


async def answer(host, request):
    sample = await host.observe()
    if request["op"] == "observe":
        vms = [{key: getattr(vm, key) for key in VM_KEYS} | dict(vm.counters) for vm in sample.vms]
        keys = ("cpus", "memory_mib", "free_memory_mib", "virtual_clock")
        return {"time": sample.time_s, "vms": vms} | {key: getattr(sample, key) for key in keys}
    if request["op"] == "wait":
        await host.advance(request["seconds"])
        return {"ok": True}
    vm = next(vm for vm in sample.vms if vm.id == request["id"])
    resource = next(each for each in Resource if each in request)
    try:
        await host.set(vm, resource, request[resource])
    except HostError as error:
        return {"ok": False, "error": str(error)}
    return {"ok": True}


async def serve():
    seed = int(sys.argv[2])
    host = SimulatedHost(simulated_profile(load_profile(sys.argv[1]), seed), seed)
    for line in sys.stdin:
        print(json.dumps(await answer(host, json.loads(line))), flush=True)


if __name__ == "__main__":
    anyio.run(serve)
