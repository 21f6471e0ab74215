"""One guest's interval, in the terms that the agent reasons in. NaN is unknown."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from engine.agents.interface import Guest
from engine.samples import Counter

NOMINAL_REQUEST_S = 0.01  # with no probe, this much CPU time counts as one request
IOS_PER_SWAPPED_MIB = 32
ASSUMED_IO_S = 0.004
USUAL_SLA_SHARE = 0.5  # spent waiting for a disk that is not congested
LEAST_CPU_USE = 0.002
MANY_READS = 0.5  # for each request
IO_FLOOR = 0.02  # for each request: keeps ratios finite for a VM that never reads


@dataclass(frozen=True, slots=True)
class Reading:
    cpu_use: float
    cpu_wait: float
    throughput: float
    response_s: float
    lateness: float  # log of response over SLA
    reads: float  # for each request
    writes: float
    reads_per_s: float

    @property
    def log_reads(self) -> float:
        return math.log(self.reads + IO_FLOOR)


def read_all(guests: Sequence[Guest]) -> list[Reading]:
    """With no disk counters, a slowdown that most guests share is the disk's, not their reads'."""
    readings = [_read(guest, ASSUMED_IO_S) for guest in guests]
    slowdowns = [
        reading.reads * ASSUMED_IO_S / (USUAL_SLA_SHARE * guest.standing.sla_ms / 1000)
        for guest, reading in zip(guests, readings, strict=True)
        if guest.standing.sla_ms and Counter.DISK_READS not in guest.observation.rates
    ]
    if len(slowdowns) < 2 or (shared := statistics.median_low(slowdowns)) <= 1:
        return readings
    return [_read(guest, shared * ASSUMED_IO_S) for guest in guests]


def request_rate(cpu_use: float, throughput: float) -> float:
    # An idle guest's background I/O must not look like a storm for each of its few requests.
    return max(cpu_use, 0.05) / NOMINAL_REQUEST_S if math.isnan(throughput) else throughput


def _read(guest: Guest, io_s: float) -> Reading:
    rates, standing, vcpus = guest.observation.rates, guest.standing, max(guest.sample.vcpus, 1)
    cpu_use = min(max(rates.get(Counter.CPU, 0.0), LEAST_CPU_USE), vcpus)
    throughput = response_s = lateness = math.nan
    if standing.throughput and standing.response_ms:
        throughput = min(max(standing.throughput, 1e-3), 1e8)
        response_s = min(max(standing.response_ms / 1000, 1e-6), 1e4)
    if standing.response_ms and standing.sla_ms:
        lateness = min(max(math.log(standing.response_ms / standing.sla_ms), -8), 8)
    measured = not math.isnan(throughput)
    requests_per_s = request_rate(cpu_use, throughput)
    if Counter.DISK_READS in rates:
        reads = rates[Counter.DISK_READS] / requests_per_s
    elif measured:
        # With no disk counters, the time that CPU and its queue do not explain stands in.
        busy = min(cpu_use / vcpus, 0.99)
        on_cpu_s = cpu_use / throughput / (1 - busy**vcpus)
        reads = max(response_s - on_cpu_s, 0.1 * response_s) / io_s
    else:
        reads = 0.0
    reads = max(reads, rates.get(Counter.SWAP_IN, 0.0) * IOS_PER_SWAPPED_MIB / requests_per_s)
    writes = rates.get(Counter.DISK_WRITES, 0.0) / requests_per_s
    cpu_wait = min(rates.get(Counter.CPU_WAIT, math.nan), vcpus)
    reads_per_s = reads * requests_per_s
    reads, writes = min(reads, 1e4), min(writes, 1e4)
    return Reading(cpu_use, cpu_wait, throughput, response_s, lateness, reads, writes, reads_per_s)
