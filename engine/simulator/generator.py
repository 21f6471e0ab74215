"""Random hosts that are tight but can be served: each is built around a good configuration.

Validation hosts are for tuning. Test hosts add mechanisms that training and validation never see.
Training hosts have the validation hosts' mechanisms, and each a style of its own.
"""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from engine.arrays import Floats
from engine.profile import Profile
from engine.simulator.settings import Scenario, SimulationSettings, Suite
from engine.simulator.traces import read_trace
from engine.simulator.world import Moment, Sizes, World

STEPS = 80
INTERVAL_S = 60.0
VM_COUNTS = (3, 4, 6, 3, 8, 5, 12, 3, 4, 20, 3, 6, 10, 4, 5, 16, 3, 8, 4, 50)
CURVES = {
    "validation": ("zipf", "exponential", "linear", "cliff", "sigmoid"),
    "test": ("zipf", "exponential", "linear", "cliff", "two-tier", "two-tier", "hyperbolic"),
}
TEST_MECHANISMS = {"scheduler": "lottery", "queue": "sharing", "disk": "knee", "warming": "steady"}
SUITES = ("validation", "test", "training")
PHASE_ORDERS = ("ABCA", "ABAC", "ABCB", "ABAB")

Table = dict[str, Any]
Rng = np.random.Generator


@dataclass(frozen=True, slots=True)
class Style:
    """How a host is run. Each pair bounds a random draw."""

    quiet_chance: float = 0.6  # that a VM is off its peak in a phase: VMs take turns
    even_demand: bool = False  # as some VMs go quiet, the others get busier
    closed_chance: float = 0.35
    uncached_chance: float = 0.35  # that memory does nothing for a VM
    quiet_load: tuple[float, float] = (0.25, 0.7)
    quiet_working_set: tuple[float, float] = (0.15, 0.5)
    working_set_mib: tuple[float, float] = (500, 5000)
    warm_s: tuple[float, float] = (30, 150)
    cpu_load: tuple[float, float] = (0.6, 0.88)  # of the host, at its peak
    most_stretch: float = 8  # of a good configuration's response, over that with ample resources
    sla_slack: tuple[float, float] = (1.25, 2.0)
    memory_slack: tuple[float, float] = (1.02, 1.15)
    guess_insight: float = 1.0  # 0: the admin gave every VM the same
    guess_error: float = 1.0
    static_late_share: float = 0.6  # at least, of the intervals


def generate_host(
    request: SimulationSettings, seed: int, vm_count: int | None = None, style: Style | None = None
) -> Profile:
    """Only training hosts are given a `style`."""
    suite = request.generate
    assert suite is not None
    stream, style = SUITES.index("training" if style else suite), style or Style()
    for attempt in itertools.count():
        rng = np.random.default_rng([stream, seed, attempt])
        count = vm_count or VM_COUNTS[seed % len(VM_COUNTS)]
        simulation = _machine(rng, suite)
        simulation["hidden"] += request.hidden
        simulation["vm"] = {f"vm{index}": _workload(rng, suite, style) for index in range(count)}
        if request.traces:
            _follow_traces(rng, simulation["vm"], request)
        simulation["phase"] = _phases(rng, simulation["vm"], request.scenario, style)
        if profile := _fit_host(rng, simulation, request.scenario, style):
            return profile
    raise AssertionError


def log_uniform(rng: Rng, low: float, high: float, size: tuple[int, ...] = ()) -> Any:
    return np.exp(rng.uniform(math.log(low), math.log(high), size or None))


def _machine(rng: Rng, suite: Suite) -> Table:
    like_xen = rng.random() < 0.3
    machine: Table = {
        "memory_mib": 1 << 30,
        "pooling": rng.choice([0, rng.random(), 1]),
        "spread": rng.random(),
        "run_queue_delay": rng.choice([0, log_uniform(rng, 0.1, 2)]),
        "overcommit_cost": rng.uniform(0, 0.3),
        "disk_latency_ms": log_uniform(rng, 0.3, 8),
        "disk_channels": rng.choice([1, 2, 4]),
        "overload": log_uniform(rng, 3, 40),
        "noise": rng.uniform(0.02, 0.07),
        "weight_per_vcpu": like_xen,
        "slow_balloon": like_xen and rng.random() < 0.3,
        "hidden": ("dom0", "wait", "counters") if like_xen else ("dom0",),
    }
    if suite == "test":
        machine |= {key: kind for key, kind in TEST_MECHANISMS.items() if rng.random() < 0.5}
    return machine


def _workload(rng: Rng, suite: Suite, style: Style) -> Table:
    cpu_ms, cpus = log_uniform(rng, 1.5, 40), log_uniform(rng, 0.3, 4)
    workload: Table = {
        "cpu_ms": cpu_ms,
        "fixed_ms": cpu_ms * log_uniform(rng, 0.05, 3),
        "variability": log_uniform(rng, 0.6, 2.5),
        "vcpu_cost": rng.uniform(0, 0.04),
        "used_memory_mib": log_uniform(rng, 250, 1500),
        "working_set_mib": log_uniform(rng, *style.working_set_mib),
        "curve": str(rng.choice(CURVES[suite])),
        "skew": log_uniform(rng, 0.6, 1.7),
        "reads": log_uniform(rng, 2, 40),
        "reads_floor": log_uniform(rng, 0.005, 0.15),
        "writes": log_uniform(rng, 0.01, 0.5),
        "io_wait_share": rng.choice([1, rng.uniform(0.4, 1)]),
        "warm": log_uniform(rng, *style.warm_s),
    }
    if rng.random() < style.uncached_chance:
        workload |= {"reads": rng.choice([0, log_uniform(rng, 0.05, 2)]), "reads_floor": 1}
    rate = 1000 * cpus / cpu_ms
    if rng.random() < style.closed_chance:
        think_s = log_uniform(rng, 0.02, 4)
        clients = max(rate * (think_s + 3 * cpu_ms / 1000), 2)
        return workload | {"think": think_s, "clients": clients}
    return workload | {"rate": rate}


def _follow_traces(rng: Rng, vms: Table, request: SimulationSettings) -> None:
    for vm in vms.values():
        path = request.traces[rng.integers(len(request.traces))]
        trace = read_trace(path)
        # Coarse traces have few requests in a row: a step averages several rows.
        speed = max(0.75, math.sqrt(trace.edges_s[1]))
        start_s, span_s = rng.uniform(0, trace.edges_s[-1]), INTERVAL_S * speed
        busiest = trace.mean_rate(start_s + span_s * np.arange(STEPS), span_s).max()
        vm["clients" if "clients" in vm else "rate"] *= trace.peak_rate(span_s) / max(busiest, 1e-6)
        vm |= {"trace": path, "trace_start": start_s, "trace_speed": speed}


def _phases(rng: Rng, vms: Table, scenario: Scenario, style: Style) -> list[Table]:
    def variant(vm: Table) -> Table:
        load = "clients" if "clients" in vm else "rate"
        changes: Table = {}
        if scenario != "traces" and rng.random() < style.quiet_chance:
            changes[load] = vm[load] * rng.uniform(*style.quiet_load)
        if scenario != "traces" and rng.random() < 0.2:
            changes["cpu_ms"] = vm["cpu_ms"] * rng.uniform(0.5, 0.8)
        if rng.random() < (0.15 if scenario == "traces" else style.quiet_chance):
            share = rng.uniform(*style.quiet_working_set)
            changes["working_set_mib"] = vm["working_set_mib"] * share
        if rng.random() < 0.1:
            changes["used_memory_mib"] = vm["used_memory_mib"] * rng.uniform(0.5, 0.9)
        return changes

    variants = {label: {name: variant(vm) for name, vm in vms.items()} for label in "ABC"}
    if style.even_demand:
        _even_out(vms, variants)
    order = "A" if scenario in ("steady", "too-small") else str(rng.choice(PHASE_ORDERS))
    duration_s = STEPS * INTERVAL_S / len(order)
    return [{"name": label, "duration": duration_s, "vm": variants[label]} for label in order]


def _even_out(vms: Table, variants: Table) -> None:
    def cpus_wanted(vm: Table) -> float:
        cpu_s = vm["cpu_ms"] / 1000
        return float(cpu_s * (vm.get("rate") or vm["clients"] / (vm["think"] + 3 * cpu_s)))

    for changes in variants.values():
        wanted = sum(cpus_wanted(vm | changes[name]) for name, vm in vms.items())
        factor = 0.7 * sum(map(cpus_wanted, vms.values())) / wanted
        for name, vm in vms.items():
            load = "clients" if "clients" in vm else "rate"
            changes[name][load] = factor * (vm | changes[name])[load]


def _fit_host(rng: Rng, simulation: Table, scenario: Scenario, style: Style) -> Profile | None:
    """Size the hardware, the SLAs and a poor starting configuration. None if it is too easy."""
    names = list(simulation["vm"])
    cached_share = rng.uniform(0.85, 1.1, len(names))
    moments = _moments({**simulation, "cpus": 4096}, scenario)
    good = [good_sizes(moment, cached_share) for moment in moments]
    ample = [
        replace(moment, machine=replace(moment.machine, disk_iops=1e12)).run(sizes)
        for moment, sizes in zip(moments, good, strict=True)
    ]
    iops = max(
        run.outcome.throughput @ (run.reads + moment.workloads["writes"])
        for run, moment in zip(ample, moments, strict=True)
    )
    cpus = math.ceil(max(run.outcome.cpu_use.sum() for run in ample) / rng.uniform(*style.cpu_load))
    simulation |= {"cpus": max(cpus, 2), "disk_iops": max(iops / rng.uniform(0.15, 0.55), 300)}
    simulation["io_cpu_ms"] = 1000 * rng.uniform(0, 0.05) * cpus / simulation["disk_iops"]
    good = [replace(sizes, vcpus=np.minimum(sizes.vcpus, simulation["cpus"])) for sizes in good]
    response_ms = _responses_ms(_moments(simulation, scenario), good).max(axis=0)
    ample_ms = 1000 * np.max([run.outcome.response_s for run in ample], axis=0)
    if (response_ms > style.most_stretch * ample_ms).any():
        return None
    sla_ms = response_ms * rng.uniform(*style.sla_slack, len(names))

    memory_mib = max(sizes.memory_mib.sum() for sizes in good) * rng.uniform(*style.memory_slack)
    priorities = np.ones(len(names))
    if scenario == "too-small":
        simulation["cpus"] = max(int(0.75 * ample[0].outcome.cpu_use.sum()), 1)
        priorities = rng.permutation(np.resize([4.0, 2.0, 1.0], len(names)))
    _deal_start(rng, simulation, good, moments, memory_mib, style)
    goals = {
        name: {"sla_ms": sla, "priority": priority}
        for name, sla, priority in zip(names, sla_ms, priorities, strict=True)
    }
    host = {"kind": "simulated", "reserve_memory_mib": 0}
    profile = Profile.model_validate({"host": host, "simulation": simulation, "vm": goals})
    moments = _moments(simulation, scenario)
    static_ms = _responses_ms(moments, [World(profile).initial] * len(moments))
    late_share = (static_ms > sla_ms).any(axis=1).mean()
    return profile if late_share > style.static_late_share else None


def _deal_start(
    rng: Rng,
    simulation: Table,
    good: list[Sizes],
    moments: list[Moment],
    memory_mib: float,
    style: Style,
) -> None:
    """An admin's guess, with all the memory handed out."""
    count = len(simulation["vm"])
    used_mib = np.max([moment.workloads["used_memory_mib"] for moment in moments], axis=0)
    least_mib = np.maximum(1.15 * used_mib, 512)
    guess = np.mean([sizes.memory_mib for sizes in good], axis=0) ** style.guess_insight
    guess *= rng.lognormal(0, 0.5 * style.guess_error, count)
    start_mib = (least_mib + guess / guess.sum() * max(memory_mib - least_mib.sum(), 0)).astype(int)
    vcpus = np.mean([sizes.vcpus for sizes in good], axis=0)
    vcpus = vcpus * style.guess_insight + vcpus.mean() * (1 - style.guess_insight)
    vcpus *= rng.lognormal(-0.1, 0.35 * style.guess_error, count)
    most_mib = np.max([sizes.memory_mib for sizes in good], axis=0)
    most_vcpus = np.max([sizes.vcpus for sizes in good], axis=0)
    simulation["memory_mib"] = int(start_mib.sum())
    for index, vm in enumerate(simulation["vm"].values()):
        vm["max_vcpus"] = min(int(max(most_vcpus[index] + 2, 8)), simulation["cpus"])
        vm["vcpus"] = min(max(round(vcpus[index]), 1), vm["max_vcpus"])
        vm["memory_mib"] = int(start_mib[index])
        vm["max_memory_mib"] = int(max(2 * most_mib[index], start_mib[index], 4096))


def _moments(simulation: Table, scenario: Scenario) -> list[Moment]:
    world = World(Profile.model_validate({"simulation": simulation}))
    every = 1 if scenario == "traces" else STEPS // len(world.phases)
    return [world.moment(step * INTERVAL_S, INTERVAL_S) for step in range(0, STEPS, every)]


def good_sizes(moment: Moment, cached_share: Floats) -> Sizes:
    work, cpu_use = moment.workloads, moment.unhindered.cpu_use
    abrupt = np.isin(work.curves, ("cliff", "two-tier"))
    cache_mib = work["working_set_mib"] * np.where(abrupt, 1.02, cached_share)
    memory_mib = work["used_memory_mib"] + np.where(work["reads_floor"] < 1, cache_mib, 0)
    vcpus = np.ceil(cpu_use / 0.6)
    weight = np.maximum(256 * cpu_use / (vcpus if moment.weight_per_vcpu else 1), 1)
    least_mib = np.maximum(1.15 * work["used_memory_mib"], 512)
    return Sizes(np.maximum(memory_mib, least_mib), np.maximum(vcpus, 1), weight)


def _responses_ms(moments: list[Moment], sizes: list[Sizes]) -> Floats:
    pairs = zip(moments, sizes, strict=True)
    return 1000 * np.array([moment.run(each).outcome.response_s for moment, each in pairs])
