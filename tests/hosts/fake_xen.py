"""A Xen host in memory that prints what the real tools print, on a clock that tests move."""

from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio

from engine.hosts.runner import CommandError, Runner
from engine.hosts.xen.host import open_xen_host

EPOCH_S = 1_800_000_000


@dataclass
class Domain:
    domid: int
    name: str
    memory_mib: int = 1024
    max_memory_mib: int = 2048
    vcpus: int = 2
    max_vcpus: int = 4
    weight: int = 256
    cap: int = 0
    state: str = "-b----"
    kind: str = "pv"
    pool: str = "Pool-0"
    affinity: str = "all"
    started_s: float = -1000.0
    reporting: bool = False
    available_mib: int = 600
    cpu_s: float = 10.0
    uuid: str = ""
    keys: dict = field(default_factory=dict)

    def __post_init__(self):
        self.uuid = self.uuid or f"00000000-0000-0000-0000-{self.domid:012d}"
        self.keys.setdefault("memory/target", self.memory_mib * 1024)


class FakeXen(Runner):
    def __init__(self, *guests, pools=None, files=None):
        super().__init__(timeout_s=30)
        self.domains = [Domain(0, "Domain-0", max_memory_mib=16_777_215), *guests]
        self.pools = pools or {"Pool-0": (8, "credit2")}
        self.files = {"/proc/sys/kernel/hostname": "alpha", **(files or {})}
        self.command_line = "dom0_mem=1024M"
        self.xl_processes = ""
        self.now_s = 0.0
        self.seconds_per_look = 2.0
        self.commands = []

    def open(self):
        return open_xen_host(self, lambda: self.now_s)

    @property
    def writes(self):
        return [
            argv for argv in self.commands if argv[0] == "xl" and ("-w" in argv or "set" in argv[1])
        ]

    async def run_all(self, commands):
        self.now_s += self.seconds_per_look
        for domain in self.domains:
            domain.cpu_s += 0.5 * self.seconds_per_look
            if domain.reporting:
                report = f"1 {self.now_s + 500:.2f} {domain.available_mib * 1024} 2048 1"
                domain.keys["data/vconf"] = report
        return await super().run_all(commands)

    async def run(self, argv, *, timeout_s=None):
        self.commands.append(tuple(argv))
        await anyio.lowlevel.checkpoint()
        try:
            return "".join(f"{line}\n" for line in self._answer(list(argv)))
        except (LookupError, ValueError) as error:
            raise CommandError(argv[0], str(error), "") from error

    @asynccontextmanager
    async def lines(self, argv):
        raise CommandError("`xentop`", "not installed", "")
        yield

    def _answer(self, argv):
        match argv:
            case ["xl", "list", "-v"]:
                yield "Name                  ID   Mem VCPUs\tState\tTime(s)   UUID   Reason-Code"
                for d in self.domains:
                    sizes = f"{d.domid:5} {d.memory_mib:5} {d.vcpus:5}"
                    yield f"{d.name:40} {sizes}     {d.state}  {d.cpu_s:8.1f} {d.uuid}    -     -"
            case ["xl", "info"]:
                free_mib = 1_000_000 - sum(d.memory_mib for d in self.domains)
                yield from ("nr_cpus : 8", "total_memory : 1000000", f"free_memory : {free_mib}")
                yield from ("xen_major : 4", "xen_minor : 17")
                yield f"xen_commandline : {self.command_line}"
            case ["xl", "vcpu-list"]:
                for d in self.domains:
                    for vcpu in range(d.max_vcpus):
                        yield f"{d.name} {d.domid} {vcpu} 0 -b- 1.0  {d.affinity} / all"
            case ["xl", "cpupool-list"]:
                for name, (cpus, scheduler) in self.pools.items():
                    yield f"{name:19} {cpus:3} {scheduler:>9}       y          1"
            case ["xl", command]:
                for name, (_, scheduler) in self.pools.items():
                    if command == f"sched-{scheduler}":
                        yield f"Cpupool {name}: ratelimit=1000us"
                        members = (d for d in self.domains if d.pool == name)
                        yield from (f"{d.name} {d.domid} {d.weight} {d.cap}" for d in members)
            case ["xl", command, "-d", domid, "-w", value] | ["xl", command, domid, value]:
                self._set(command, {str(d.domid): d for d in self.domains}[domid], value)
            case ["xenstore-ls", *_]:
                yield from (f'{path} = "{value}"' for path, value in self._store().items())
            case ["xenstore-read", *paths]:
                store = self._store()
                yield from (store[path] for path in paths)
            case ["date", _]:
                yield int(EPOCH_S + self.now_s)
            case ["sh", _, _, _, *paths]:
                yield from (f"{path}:{self.files[path]}" for path in paths if path in self.files)
            case _:
                yield self.xl_processes

    def _set(self, command, domain, value):
        number = int(value.removesuffix("m"))
        if command == "mem-set" and number <= domain.max_memory_mib:
            domain.memory_mib = number
            domain.keys["memory/target"] = number * 1024 - domain.keys.get("memory/videoram", 0)
        elif command == "vcpu-set" and number <= domain.max_vcpus:
            domain.vcpus = number
        elif command == f"sched-{self.pools[domain.pool][1]}":
            domain.weight = number
        else:
            raise ValueError("Invalid argument")

    def _store(self):
        store = {}
        for d in self.domains:
            keys = {"memory/static-max": d.max_memory_mib * 1024, "vm": f"/vm/{d.uuid}", **d.keys}
            store |= {f"/local/domain/{d.domid}/{key}": value for key, value in keys.items()}
            store[f"/libxl/{d.domid}/type"] = d.kind
            store[f"/vm/{d.uuid}/start_time"] = f"{EPOCH_S + d.started_s:.2f}"
        return store
