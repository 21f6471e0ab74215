"""A plug-in host to start your own from: two make-believe VMs on a virtual clock.

For a real host, have `observe` and `resize` call its tools, and remove `wait` and
"virtual_clock". Only replies go to stdout. docs/plugin.md has the protocol.
"""

import json
import math
import sys
from dataclasses import dataclass
from typing import Any

HOST_CPUS = 8
HOST_MEMORY_MIB = 8192
LIMITS = {"memory_mib": 4096, "vcpus": 4, "weight": 65535}


@dataclass
class Vm:
    name: str
    demand_per_s: float
    cpu_s_per_request: float
    used_memory_mib: int
    memory_mib: int = 2048
    vcpus: int = 2
    weight: int = 256
    cpu_seconds: float = 0.0
    throughput: float | None = None
    response_ms: float | None = None

    def serve(self, seconds: float, load: float) -> None:
        capacity_per_s = self.vcpus / self.cpu_s_per_request
        self.throughput = min(self.demand_per_s * load, 0.98 * capacity_per_s)
        self.response_ms = 1000 * self.cpu_s_per_request / (1 - self.throughput / capacity_per_s)
        self.cpu_seconds += self.throughput * self.cpu_s_per_request * seconds


class Host:
    def __init__(self) -> None:
        self.time_s = 0.0
        self.vms = {"101": Vm("web", 190, 0.010, 700), "102": Vm("db", 100, 0.005, 1200)}

    def observe(self) -> dict[str, Any]:
        return {
            "time": self.time_s,
            "virtual_clock": True,
            "cpus": HOST_CPUS,
            "memory_mib": HOST_MEMORY_MIB,
            "free_memory_mib": HOST_MEMORY_MIB - sum(vm.memory_mib for vm in self.vms.values()),
            "vms": [
                {
                    "id": vm_id,
                    "name": vm.name,
                    "memory_mib": vm.memory_mib,
                    "max_memory_mib": LIMITS["memory_mib"],
                    "vcpus": vm.vcpus,
                    "max_vcpus": LIMITS["vcpus"],
                    "weight": vm.weight,
                    "cpu_seconds": vm.cpu_seconds,
                    # The rest is optional. Leave out, or send null for, what you do not know.
                    "available_memory_mib": max(vm.memory_mib - vm.used_memory_mib, 0),
                    "throughput": vm.throughput,
                    "response_ms": vm.response_ms,
                }
                for vm_id, vm in self.vms.items()
            ],
        }

    def resize(self, request: dict[str, Any]) -> dict[str, Any]:
        if request["id"] not in self.vms:
            return {"ok": False, "error": "no such VM"}
        (resource,) = LIMITS.keys() & request.keys()
        if not 1 <= request[resource] <= LIMITS[resource]:
            return {"ok": False, "error": f"{resource} goes from 1 to {LIMITS[resource]}"}
        setattr(self.vms[request["id"]], resource, request[resource])
        return {"ok": True}

    def wait(self, seconds: float) -> dict[str, Any]:
        self.time_s += seconds
        for vm in self.vms.values():
            vm.serve(seconds, load=1 + 0.2 * math.sin(self.time_s / 1800))
        return {"ok": True}

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        if request["op"] == "observe":
            return self.observe()
        if request["op"] == "set":
            return self.resize(request)
        if request["op"] == "wait":
            return self.wait(request["seconds"])
        return {"ok": False, "error": "unknown op"}


if __name__ == "__main__":
    host = Host()
    for line in sys.stdin:  # ends when vconf closes stdin
        print(json.dumps(host.answer(json.loads(line))), flush=True)
