"""Reads `virsh domstats`. Any figure may be missing, which means unknown."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from engine.errors import HostError
from engine.samples import MAX_VMS, Counter

COMMAND = (
    *("domstats", "--raw", "--nowait", "--list-active", "--state", "--cpu-total"),
    *("--balloon", "--vcpu", "--interface", "--block", "--perf"),
)
NANOSECOND = 1e-9

_DOMAIN = re.compile(r"Domain: '(.*)'")
_NUMBER = re.compile(r"  ([\w.-]+)=([0-9]{1,20})")
_SUMS = {
    Counter.CPU: (NANOSECOND, "cpu.time"),
    Counter.CPU_WAIT: (NANOSECOND, "vcpu.N.delay"),
    Counter.DISK_READS: (1, "block.N.rd.reqs"),
    Counter.DISK_WRITES: (1, "block.N.wr.reqs"),
    Counter.DISK_BYTES: (1, "block.N.rd.bytes block.N.wr.bytes"),
    Counter.NETWORK_BYTES: (1, "net.N.rx.bytes net.N.tx.bytes"),
    Counter.SWAP_IN: (1 / 1024, "balloon.swap_in"),
    Counter.CYCLES: (1, "perf.cpu_cycles"),
    Counter.INSTRUCTIONS: (1, "perf.instructions"),
    Counter.LLC_MISSES: (1, "perf.cache_misses"),
}
_COUNTER_OF = {
    key: (counter, unit) for counter, (unit, keys) in _SUMS.items() for key in keys.split()
}


@dataclass(frozen=True, slots=True)
class Stats:
    name: str
    numbers: Mapping[str, int]

    def mib(self, key: str) -> float | None:
        return self.numbers[key] / 1024 if key in self.numbers else None

    def per_vcpu_s(self, figure: str) -> dict[int, float]:
        found = ((re.fullmatch(rf"vcpu\.(\d+)\.{figure}", key), key) for key in self.numbers)
        return {int(match[1]): self.numbers[key] * NANOSECOND for match, key in found if match}

    @property
    def counters(self) -> dict[Counter, float]:
        totals: dict[Counter, float] = {}
        for key, value in self.numbers.items():
            if summed := _COUNTER_OF.get(re.sub(r"\.\d+\.", ".N.", key)):
                counter, unit = summed
                totals[counter] = totals.get(counter, 0.0) + value * unit
        return totals


def parse_stats(output: str) -> list[Stats]:
    domains: list[tuple[str, dict[str, int]]] = []
    for line in output.split("\n"):
        if title := _DOMAIN.fullmatch(line):
            domains.append((title[1], {}))
        elif line and not (domains and line.startswith("  ")):
            raise HostError(
                f"`virsh domstats` printed a line that vconf cannot read: {line!r:.100}"
            )
        elif number := _NUMBER.fullmatch(line):
            domains[-1][1][number[1]] = int(number[2])
    if len(domains) > MAX_VMS:
        raise HostError(f"this host has {len(domains)} VMs; vconf handles {MAX_VMS}")
    return [Stats(name, numbers) for name, numbers in domains]
