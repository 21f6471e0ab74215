"""A scriptable machine that speaks the plug-in protocol. It knows nothing of vconf.

Tests use it in their own process, or run this file as a plug-in: it then lives in machine.json,
and appends each request to requests.jsonl.
"""

import json
import sys
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

RESOURCES = ("memory_mib", "vcpus", "weight")


@dataclass
class Vm:
    name: str
    memory_mib: int = 2048
    max_memory_mib: int = 8192
    vcpus: int = 2
    max_vcpus: int = 8
    weight: int = 256
    state: str = "running"
    boot_id: str | None = "first"
    id: str = ""
    used_mib: int = 300
    cpu_use: float = 0.5
    swap_mib_per_s: float = 0.0
    throughput: float | None = 100.0
    response_ms: float | None = 20.0
    reports: bool = True
    balloon_mib_per_s: float | None = None  # None: at once
    offset_mib: int = 0  # how far from its target the balloon settles
    ignores: bool = False  # says ok and does nothing
    refuses: bool = False
    target_mib: int = 0
    cpu_seconds: float = 1000.0
    swap_in_mib: float = 0.0
    lies: dict = field(default_factory=dict)  # fields of the reply, in place of the true ones
    traits: dict = field(default_factory=dict)  # fields of a sample that only hypervisors give

    def __post_init__(self):
        self.id = self.id or f"id-{self.name}"
        self.target_mib = self.target_mib or self.memory_mib - self.offset_mib

    def resize(self, resource, value):
        """At once, as a person would with the host's own tool."""
        setattr(self, resource, value)
        if resource == "memory_mib":
            self.target_mib = value - self.offset_mib

    def reboot(self):
        self.boot_id = self.boot_id and f"{self.boot_id}+"
        self.cpu_seconds = self.swap_in_mib = 0.0

    def silence(self):
        self.throughput = self.response_ms = None

    def run(self, seconds):
        self.cpu_seconds += min(self.cpu_use, self.vcpus) * seconds
        self.swap_in_mib += self.swap_mib_per_s * seconds
        gap = self.target_mib + self.offset_mib - self.memory_mib
        reach = abs(gap) if self.balloon_mib_per_s is None else self.balloon_mib_per_s * seconds
        self.memory_mib += int(max(-reach, min(gap, reach)))

    def shown(self):
        keys = ("id", "name", *RESOURCES, "max_memory_mib", "max_vcpus", "state", "boot_id")
        keys += ("cpu_seconds", "swap_in_mib", "throughput", "response_ms")
        fields = {key: getattr(self, key) for key in keys}
        if self.reports:
            fields["available_memory_mib"] = max(self.memory_mib - self.used_mib, 0)
        return {key: value for key, value in (fields | self.lies).items() if value is not None}


@dataclass
class Machine:
    vms: list[Vm]
    memory_mib: int = 16384
    cpus: int = 8
    time_s: float = 0.0
    virtual_clock: bool = True
    lies: dict = field(default_factory=dict)
    script: dict = field(default_factory=dict)  # as a plug-in: the n-th request -> a raw line

    def __getitem__(self, name):
        return next(vm for vm in self.vms if vm.name == name)

    @property
    def free_mib(self):
        return self.memory_mib - sum(vm.memory_mib for vm in self.vms)

    def run(self, seconds):
        self.time_s += seconds
        for vm in self.vms:
            vm.run(seconds)

    def answer(self, request):
        if request["op"] == "observe":
            host = {"time": self.time_s, "virtual_clock": self.virtual_clock, "cpus": self.cpus}
            host |= {"memory_mib": self.memory_mib, "free_memory_mib": self.free_mib}
            return host | {"vms": [vm.shown() for vm in self.vms]} | self.lies
        if request["op"] == "wait":
            self.run(request["seconds"])
            return {"ok": True}
        vm = next((vm for vm in self.vms if vm.id == request["id"]), None)
        if vm is None or vm.refuses:
            return {"ok": False, "error": "no"}
        resource, value = asked_for(request)
        if not vm.ignores:
            setattr(vm, "target_mib" if resource == "memory_mib" else resource, value)
            vm.run(0)
        return {"ok": True}

    def write(self, folder):
        (folder / "next.json").write_text(json.dumps(asdict(self)))
        (folder / "next.json").replace(folder / "machine.json")

    @classmethod
    def read(cls, folder):
        fields = json.loads((folder / "machine.json").read_text())
        return cls(**fields | {"vms": [Vm(**vm) for vm in fields["vms"]]})


def asked_for(request):
    (resource,) = request.keys() & RESOURCES
    return resource, request[resource]


def serve(folder):
    log = folder / "requests.jsonl"
    count = len(log.read_text().splitlines()) if log.exists() else 0
    answered_at_s = time.monotonic()
    for line in sys.stdin:
        if not line.endswith("\n"):
            return
        with log.open("a") as file:
            file.write(line)
        count += 1
        machine = Machine.read(folder)
        if not machine.virtual_clock:
            machine.run(time.monotonic() - answered_at_s)
            answered_at_s = time.monotonic()
        reply = machine.script.get(str(count), json.dumps(machine.answer(json.loads(line))))
        machine.write(folder)
        if reply == "die":
            return
        print(reply, flush=True)


if __name__ == "__main__":
    serve(Path())
