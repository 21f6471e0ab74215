"""The memory Q network's inputs: each size of a VM, against all that has been seen of its reads.

Sizes are logs of the room for a cache, and reads are logs for each request.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.agents.interface import Guest
from engine.agents.vconf.features import Columns
from engine.agents.vconf.knowledge import Knowledge
from engine.agents.vconf.member import Member
from engine.agents.vconf.miss_curves import WARM_TIMES_S, Point, Workload
from engine.agents.vconf.reading import Reading, request_rate
from engine.agents.vconf.reads_outlook import ReadsOutlook
from engine.observation import VmObservation
from engine.reward import Basis, Score
from engine.samples import Counter, Resource, VmSample
from engine.scoring import Standing

SLOWEST_CALM_IO_S = 0.01
ASSUMED_SLA_S = 0.05
TOLERATED_MARGIN = 1.3  # over the reads with which it has been on time
SPARE_SHARE = 0.45  # of its SLA, and of the host's peak reads, that further reads may take
NEVER_LOG_READS = -9  # below any reading
WIDEST = 5  # no input goes beyond this, so that a strange host looks like an extreme known one


@dataclass(frozen=True, slots=True)
class Disk:
    """The host's, as far as it has shown itself."""

    latency_s: float
    best_latency_s: float
    peak_reads_per_s: float


def memory_columns(
    members: Sequence[Member], outlooks: Sequence[ReadsOutlook], disk: Disk
) -> Columns:
    """A row for each size of each VM in turn."""
    reads_per_s = sum(member.reading.reads_per_s for member in members)
    limits = [_read_limits(member, disk) for member in members]
    counts = [len(outlook.sizes_mib) for outlook in outlooks]

    def by_size(tables: list[dict[str, float]]) -> Columns:
        values = np.array([list(table.values()) for table in tables]).repeat(counts, axis=0)
        return dict(zip(tables[0], values.T, strict=True))

    pairs = list(zip(members, limits, strict=True))
    landmarks = by_size([_landmarks(member, limit["bearable"]) for member, limit in pairs])
    size = np.concatenate([outlook.log_cache for outlook in outlooks])
    columns = {
        # Where there is no such landmark, every size counts as level with it.
        **{f"over_{name}": np.nan_to_num(size - mark) for name, mark in landmarks.items()},
        "growth": np.concatenate([np.log(each.sizes_mib / each.sizes_mib[0]) for each in outlooks]),
        "reads_change": np.concatenate([outlook.mean_change for outlook in outlooks]),
        "reads_doubt": np.concatenate([outlook.doubt for outlook in outlooks]),
        **by_size([_reads(member, limit, reads_per_s) for member, limit in pairs]),
        **by_size([_standing(member) for member in members]),
        "disk_load": math.log((reads_per_s + 1) / (disk.peak_reads_per_s + 1)),
        "congestion": math.log(disk.latency_s / disk.best_latency_s),
        "late_share": sum(member.guest.standing.late for member in members) / len(members),
    }
    return {name: np.minimum(np.maximum(each, -WIDEST), WIDEST) for name, each in columns.items()}


def memory_input_names() -> list[str]:
    sample, levels = VmSample("", "", 1, 1, 1, 1, None), [1.0] * len(WARM_TIMES_S)
    guest = Guest(VmObservation(sample, {}), Standing(Score(Basis.UNKNOWN)), {})
    known = Knowledge(1, levels, [Workload(1, [Point(levels, 1)])], steps=1)
    member, outlook = Member(guest, Reading(*[1.0] * 8), known), ReadsOutlook(*[np.ones(1)] * 5)
    return list(memory_columns([member], [outlook], Disk(1, 1, 1)))


def _read_limits(member: Member, disk: Disk) -> dict[str, float]:
    reading, sla_ms = member.reading, member.guest.standing.sla_ms
    sla_s = sla_ms / 1000 if sla_ms else ASSUMED_SLA_S
    by_sla = sla_s / min(disk.best_latency_s, SLOWEST_CALM_IO_S)
    by_disk = (disk.peak_reads_per_s + 1) / request_rate(reading.cpu_use, reading.throughput)
    tolerated = math.exp(member.knowledge.tolerated_log_reads)
    bearable = TOLERATED_MARGIN * tolerated + SPARE_SHARE * min(by_sla, by_disk)
    limits = {"sla": by_sla, "disk": by_disk, "tolerated": tolerated, "bearable": bearable}
    return {name: math.log(reads) for name, reads in limits.items()}


def _landmarks(member: Member, bearable_log_reads: float) -> dict[str, float]:
    known = member.knowledge
    (present, *others), used_mib = known.workloads, known.used_mib(member.guest)

    def level(cache_mib: float) -> float:
        return float(known.log_cache(cache_mib))

    def seen(workloads: Sequence[Workload], bearable: bool) -> list[float]:
        points = (point for each in workloads for point in each.points)
        return [p.log_cache[1] for p in points if (p.log_reads < bearable_log_reads) == bearable]

    sizes = [point.log_cache[1] for point in present.points]
    points = [point for each in known.workloads for point in each.points]
    proven = [level(size_mib - used_mib) for size_mib in member.proven_mib]
    needs = [min(served) for each in others if (served := seen([each], bearable=True))]
    return {
        "present": level(member.guest.sample.memory_mib - used_mib),
        "first_size": 0.0,
        "used": level(used_mib),
        "cached": level(known.cache_mib[1]),
        "cached_slowly": level(known.cache_mib[2]),
        "smallest_seen": min(sizes),
        "largest_seen": max(sizes),
        "most_too_small": max(seen([present], bearable=False), default=math.nan),
        "least_enough": min(seen([present], bearable=True), default=math.nan),
        "others_too_small": max(seen(others, bearable=False), default=math.nan),
        "others_enough": max(needs, default=math.nan),
        "worst_seen": max(points, key=lambda point: point.log_reads).log_cache[1],
        "least_ever": min(point.log_cache[1] for point in points),
        "proven": level(member.proven[Resource.MEMORY] - used_mib) if member.proven else math.nan,
        "most_proven": max(proven, default=math.nan),
        "least_proven": min(proven, default=math.nan),
    }


def _reads(member: Member, limits: dict[str, float], host_reads_per_s: float) -> dict[str, float]:
    known, reading = member.knowledge, member.reading
    by_cache = sorted(known.workloads[0].points, key=lambda point: point.log_cache[1])
    ever = [point.log_reads for each in known.workloads for point in each.points]
    against = {
        **limits,
        "smallest_seen": by_cache[0].log_reads,
        "largest_seen": by_cache[-1].log_reads,
        "worst": max(ever),
        "least": min(ever),
        "last_workload": known.workloads[:2][-1].points[-1].log_reads,
    }
    bearable = limits["bearable"]
    others = [point.log_reads for each in known.workloads[1:] for point in each.points]
    return {
        "reads": reading.log_reads,
        **{f"reads_over_{name}": reading.log_reads - level for name, level in against.items()},
        "reads_step": known.reads_step,
        "others_over_bearable": max(others, default=bearable) - bearable,
        "share_of_reads": math.log((reading.reads_per_s + 1) / (host_reads_per_s + 20)),
    }


def _standing(member: Member) -> dict[str, float]:
    known, lateness = member.knowledge, member.reading.lateness
    return {
        "probed": not math.isnan(lateness),
        "disk_counted": Counter.DISK_READS in member.guest.observation.rates,
        "lateness": 0.0 if math.isnan(lateness) else math.asinh(2 * lateness),
        "ever_on_time": known.tolerated_log_reads > NEVER_LOG_READS,
        # Training runs are short, so counts stop where they do.
        "late_steps": math.log1p(min(known.late_steps, 8)),
        "scene_steps": math.log1p(min(known.scene_steps, known.steps - 1, 4)),
        "workload_steps": math.log1p(min(known.workloads[0].steps, 5)),
        "other_workloads": min(len(known.workloads) - 1, 2),
        "proven": member.proven is not None,
        "scenes_proven": min(len(member.proven_mib), 3),
        "recognised": known.recognised,
    }
