"""Reads what a running domain's XML says can be changed."""

import re
from dataclasses import dataclass
from xml.etree import ElementTree

from engine.hosts.cpu_list import parse_cpu_list


@dataclass(frozen=True, slots=True)
class Definition:
    name: str
    uuid: str
    domid: str  # changes with each start
    is_emulated: bool  # QEMU without KVM
    has_balloon: bool
    stats_period_s: int  # 0: the guest's figures are not being collected
    memory_is_pinned: bool  # so a balloon frees nothing on the host
    fixed_vcpus: int  # cannot be unplugged
    usable_cpus: int | None


def parse_definition(xml: str) -> Definition | None:
    """None if the domain has stopped, or the text is not a whole definition."""
    try:
        domain = ElementTree.fromstring(xml)
    except ElementTree.ParseError:
        return None
    uuid, vcpu = domain.findtext("uuid", ""), domain.find("vcpu")
    if vcpu is None or not _number(domain.get("id")) or not re.fullmatch(r"[0-9a-f-]{36}", uuid):
        return None
    balloon = domain.find("devices/memballoon")
    polling = domain.find("devices/memballoon/stats")
    pinning = ("memoryBacking/hugepages", "memoryBacking/locked", "devices/hostdev[@type='pci']")
    # The vCPUs are listed one by one only once some are hot-pluggable.
    fixed = len(domain.findall("vcpus/vcpu[@enabled='yes'][@hotpluggable='no']"))
    return Definition(
        name=domain.findtext("name", ""),
        uuid=uuid,
        domid=domain.attrib["id"],
        is_emulated=domain.get("type") == "qemu",
        has_balloon=balloon is not None and balloon.get("model") != "none",
        stats_period_s=_number(polling.get("period")) if polling is not None else 0,
        memory_is_pinned=any(domain.find(path) is not None for path in pinning),
        fixed_vcpus=fixed or _number(vcpu.get("current") or vcpu.text),
        usable_cpus=_usable_cpus(domain, vcpu),
    )


def _usable_cpus(domain: ElementTree.Element, vcpu: ElementTree.Element) -> int | None:
    lists = [pin.get("cpuset", "") for pin in domain.iterfind("cputune/vcpupin")]
    if len(lists) < _number(vcpu.get("current") or vcpu.text):
        lists.append(vcpu.get("cpuset", ""))
    return len(frozenset().union(*map(parse_cpu_list, lists))) if lists and all(lists) else None


def _number(text: str | None) -> int:
    return int(text) if text and re.fullmatch(r"[0-9]{1,9}", text) else 0
