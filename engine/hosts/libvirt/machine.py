"""The Linux machine under libvirt: its CPUs, its memory and its own work."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from engine.errors import HostError
from engine.hosts.host_files import files_command, parse_files
from engine.samples import Counter, VmSample

READ_COMMANDS = (files_command("/proc/meminfo", "/proc/stat"), ("date", "+%s"))
LIST_PROCESSES = ("sh", "-c", "ps -eww -o etimes= -o args= | grep -e ' [-]uuid '; true")
TICKS_PER_S = 100


@dataclass(frozen=True, slots=True)
class Machine:
    cpus: int
    busy_s: float  # guests included
    memory_mib: int
    available_memory_mib: int
    clock_s: int

    def free_memory_mib(self, sizes_and_resident_mib: Iterable[tuple[int, float]]) -> int:
        """A guest's pages reach the host only when first touched, yet they are promised to it."""
        promised_mib = sum(max(0.0, size - resident) for size, resident in sizes_and_resident_mib)
        return max(0, int(self.available_memory_mib - promised_mib))


class OwnWork:
    """CPU time spent outside every VM, since the first look."""

    def __init__(self) -> None:
        self._busy_s: float | None = None
        self._vm_cpu_s: dict[str, float] = {}
        self._exact_s = self._highest_s = 0.0

    def cpu_s(self, linux: Machine, vms: Sequence[VmSample]) -> float:
        vm_cpu_s = {vm.id: vm.counters[Counter.CPU] for vm in vms if Counter.CPU in vm.counters}
        if self._busy_s is not None:
            in_vms_s = sum(max(0.0, s - self._vm_cpu_s.get(vm, s)) for vm, s in vm_cpu_s.items())
            self._exact_s += max(0.0, linux.busy_s - self._busy_s) - in_vms_s
        self._busy_s, self._vm_cpu_s = linux.busy_s, vm_cpu_s
        # The two are not read at one instant, so their difference wavers; a counter must not.
        self._highest_s = max(self._highest_s, self._exact_s)
        return self._highest_s


def parse_machine(files_output: str, date_output: str) -> Machine:
    files = parse_files(files_output)
    stat = files.get("/proc/stat", "")
    memory_kib = dict(re.findall(r"(?m)^(\w+): +(\d+) kB", files.get("/proc/meminfo", "")))
    try:
        user, nice, system, _, _, irq, soft_irq = map(int, stat.split()[1:8])
        return Machine(
            cpus=len(re.findall(r"(?m)^cpu\d", stat)),
            busy_s=(user + nice + system + irq + soft_irq) / TICKS_PER_S,
            memory_mib=int(memory_kib["MemTotal"]) // 1024,
            available_memory_mib=int(memory_kib["MemAvailable"]) // 1024,
            clock_s=int(date_output),
        )
    except (KeyError, ValueError) as error:
        raise HostError("cannot read the host's /proc/stat, /proc/meminfo and date") from error


def parse_uptimes_s(output: str) -> dict[str, int]:
    """How long each QEMU process has run, by its domain's UUID."""
    return {uuid: int(age) for age, uuid in re.findall(r"(?m)^ *(\d+) .*? -uuid (\S+)", output)}
