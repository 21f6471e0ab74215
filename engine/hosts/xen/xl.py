"""Reads what `xl` prints. Names may hold spaces and digits, so rows are matched from the right."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from engine.errors import HostError
from engine.hosts.cpu_list import parse_cpu_list
from engine.samples import MAX_VMS

MAX_ROW_CHARS = 2000
WEIGHTED_SCHEDULERS = ("credit", "credit2")

_NAME = r"(.*?[^ ]) +"
_NUMBER = r"(\d{1,12}) +"
_SECONDS = r"(\d{1,15}\.\d)"
_DOMAIN = re.compile(
    rf"{_NAME}{_NUMBER * 3}([r-][b-][p-][s-][-rscwS?][d-]) +{_SECONDS}(?: ([0-9a-f-]{{36}}) .*)?",
    re.ASCII,
)
_VCPU = re.compile(
    rf"{_NAME}{_NUMBER * 2}(\d+|-) +[r-][b-][p-] +{_SECONDS} +(any cpu|\S+)(?: / \S+)?", re.ASCII
)
_SHARE = re.compile(rf"{_NAME}{_NUMBER * 2}(\d{{1,12}})", re.ASCII)
_POOL = re.compile(rf"{_NAME}{_NUMBER}(\S+) +[yn] +\d+", re.ASCII)
_POOL_TITLE = re.compile(r"Cpupool (.*): .*")


@dataclass(frozen=True, slots=True)
class Domain:
    name: str | None  # None: dying, or not yet named
    domid: int
    memory_mib: int
    vcpus: int  # online
    state: str  # running, blocked, paused, shut down, why, dying: "r-----"
    cpu_s: float  # a 32-bit float, so it moves in steps of a second after 100 days
    uuid: str | None


@dataclass(frozen=True, slots=True)
class Vcpu:
    domid: int
    affinity: frozenset[int] | None  # the hard one; None: any CPU


@dataclass(frozen=True, slots=True)
class Share:
    pool: str
    weight: int
    cap_percent: int  # of one CPU; 0: none


@dataclass(frozen=True, slots=True)
class Pool:
    name: str
    cpus: int
    scheduler: str


@dataclass(frozen=True, slots=True)
class Info:
    cpus: int
    memory_mib: int
    free_memory_mib: int
    version: str
    command_line: str


def parse_domains(output: str) -> list[Domain]:
    """`xl list`, with or without `-v`."""
    domains = []
    for row in _rows(output, "xl list"):
        name, domid, memory, vcpus, state, cpu_s, uuid = _cells(_DOMAIN, row, "xl list")
        named = None if name == "(null)" else name
        domains.append(
            Domain(named, int(domid), int(memory), int(vcpus), state, float(cpu_s), uuid)
        )
    if not any(domain.domid == 0 for domain in domains):
        raise HostError("`xl list` does not show dom0; run it by hand to see why")
    if len(domains) > MAX_VMS:
        raise HostError(f"this host has {len(domains)} domains; vconf handles {MAX_VMS}")
    return domains


def parse_vcpus(output: str) -> list[Vcpu]:
    """`xl vcpu-list`: a row for each vCPU that a domain can have, online or not."""
    rows = (_cells(_VCPU, row, "xl vcpu-list") for row in _rows(output, "xl vcpu-list"))
    return [Vcpu(int(domid), _cpu_set(affinity)) for _, domid, _, _, _, affinity in rows]


def parse_shares(output: str) -> dict[int, Share]:
    """`xl sched-credit` or `xl sched-credit2`, by domid. Pools of other schedulers are absent."""
    shares, pool = {}, ""
    for row in _rows(output, "xl sched-credit"):
        if not _SHARE.fullmatch(row) and (title := _POOL_TITLE.fullmatch(row)):
            pool = title[1]
        else:
            _, domid, weight, cap = _cells(_SHARE, row, "xl sched-credit")
            shares[int(domid)] = Share(pool, int(weight), int(cap))
    return shares


def parse_pools(output: str) -> list[Pool]:
    rows = (_cells(_POOL, row, "xl cpupool-list") for row in _rows(output, "xl cpupool-list"))
    return [Pool(name, int(cpus), scheduler) for name, cpus, scheduler in rows]


def parse_info(output: str) -> Info:
    pairs = (line.partition(":") for line in output.split("\n"))
    values = {key.strip(): value.strip() for key, _, value in pairs}

    def number(key: str) -> int:
        # `xl info` exits with 0 even when a part of it failed.
        if not re.fullmatch(r"[0-9]{1,12}", values.get(key, "")):
            raise HostError(f"`xl info` gave no {key}; run it by hand to see why")
        return int(values[key])

    return Info(
        cpus=number("nr_cpus"),
        memory_mib=number("total_memory"),
        free_memory_mib=number("free_memory"),
        version=f"{number('xen_major')}.{number('xen_minor')}",
        command_line=values.get("xen_commandline", ""),
    )


def _rows(output: str, command: str) -> Iterator[str]:
    for line in output.split("\n"):
        if len(line) > MAX_ROW_CHARS:
            raise _unreadable(line, command)
        if line.strip() and not re.match(r"Name +(ID +(Mem|VCPU|Weight)|CPUs) ", line):
            yield line.rstrip()


def _cells(pattern: re.Pattern[str], row: str, command: str) -> tuple[str, ...]:
    if match := pattern.fullmatch(row):
        return match.groups()
    raise _unreadable(row, command)


def _unreadable(row: str, command: str) -> HostError:
    return HostError(f"`{command}` printed a line that vconf cannot read: {row[:100]!r}")


def _cpu_set(text: str) -> frozenset[int] | None:
    return None if text in ("all", "any cpu") else parse_cpu_list(text)
