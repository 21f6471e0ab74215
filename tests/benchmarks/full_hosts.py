"""Hosts whose VMs could use some 80 to 100% of the CPUs, in shares that change twice.

The generator's hosts always have CPU time to spare. Here it must be rationed.
"""

import itertools

import numpy as np

from engine.evaluation.comparison import run_trial
from engine.evaluation.oracle import oracle_rewards
from engine.profile import Profile
from engine.simulator.generator import log_uniform
from engine.simulator.world import World

STREAMS = {"validation": 77, "test": 78}
TIERED_STREAMS = {"validation": 79, "test": 80}
PHASES = "ABC"
STEPS = 60


def full_host_trial(suite, tiered, agents, seed):
    stream = (TIERED_STREAMS if tiered else STREAMS)[suite]
    for attempt in itertools.count():
        rng = np.random.default_rng([stream, seed, attempt])
        profile = tiered_host(rng, 1 + seed % 3) if tiered else random_host(rng)
        if min(oracle_rewards(World(profile), STEPS)) > 0:
            return run_trial(profile, agents, STEPS, seed)
    raise AssertionError


def random_host(rng):
    """2 to 5 VMs that each serve their own clients."""
    count, cpus = int(rng.integers(2, 6)), int(rng.choice([4, 6, 8, 12]))
    demands = rng.dirichlet([3] * count, len(PHASES)) * cpus * rng.uniform(0.8, 1, (len(PHASES), 1))
    vms, goals = {}, {}
    phases = [{"name": name, "duration": 1200, "vm": {}} for name in PHASES]
    for index, demand in enumerate(demands.T):
        name, usual = f"vm{index}", demand.mean()
        cpu_ms, think_s = log_uniform(rng, 3, 30), log_uniform(rng, 0.1, 5)
        max_vcpus = int(min(cpus, max(4, np.ceil(demand.max()) + 2)))
        vms[name] = {
            "cpu_ms": cpu_ms,
            "fixed_ms": cpu_ms * log_uniform(rng, 0.1, 2),
            "think": think_s,
            "clients": max(usual * (1000 * think_s / cpu_ms + 3), 2),
            "vcpus": int(np.clip(round(usual * log_uniform(rng, 0.7, 2.5)), 1, max_vcpus)),
            "max_vcpus": max_vcpus,
            "vcpu_cost": rng.uniform(0, 0.03),
        }
        for phase, wanted in zip(phases, demand, strict=True):
            phase["vm"][name] = {"cpu_ms": cpu_ms * wanted / usual}
        goals[name] = {"sla_ms": cpu_ms * log_uniform(rng, 10, 40) + think_s * rng.uniform(0, 150)}
    return with_machine(rng, cpus, vms, goals, phases)


def tiered_host(rng, apps):
    """Applications of 2 or 3 tiers, between which their work shifts."""
    cpus, usual_shares = int(rng.choice([4, 4, 6, 8, 12])), rng.dirichlet([6] * apps)
    demands = rng.dirichlet(usual_shares * log_uniform(rng, 15, 300), len(PHASES))
    demands = demands * cpus * rng.uniform(0.78, 1) * rng.uniform(0.95, 1.03, (len(PHASES), 1))
    vms, goals = {}, {}
    phases = [{"name": name, "duration": 1200, "vm": {}} for name in PHASES]
    for app, app_demand in enumerate(demands.T):
        tiers, usual = int(rng.choice([2, 2, 3])), app_demand.mean()
        cpu_ms, think_s = log_uniform(rng, 5, 40), log_uniform(rng, 0.2, 7)
        likeness = rng.dirichlet([4] * tiers) * log_uniform(rng, 5, 60) + 0.5
        for tier, demand in enumerate(app_demand * rng.dirichlet(likeness, len(PHASES)).T):
            name = f"app{app}-tier{tier}"
            max_vcpus = int(min(cpus, max(3, np.ceil(demand.max()) + rng.integers(0, 3))))
            vms[name] = {
                "fixed_ms": cpu_ms / tiers * log_uniform(rng, 0.1, 2),
                "think": think_s,
                "clients": max(usual * (1000 * think_s / cpu_ms + 3), 2),
                "vcpus": int(min(np.ceil(demand.mean() * log_uniform(rng, 0.7, 2.5)), max_vcpus)),
                "max_vcpus": max_vcpus,
                "vcpu_cost": rng.uniform(0, 0.03),
            }
            for phase, wanted in zip(phases, demand, strict=True):
                phase["vm"][name] = {"cpu_ms": cpu_ms * wanted / usual}
            goals[name] = {"app": f"app{app}"}
            if not tier:
                sla_ms = cpu_ms * log_uniform(rng, 10, 30) + think_s * rng.uniform(0, 200)
                goals[name]["sla_ms"] = sla_ms
    return with_machine(rng, cpus, vms, goals, phases, memory_mib=32768)


def with_machine(rng, cpus, vms, goals, phases, **machine):
    machine |= {
        "cpus": cpus,
        "overcommit_cost": rng.uniform(0, 0.3),
        "pooling": rng.random(),
        "spread": rng.random(),
        "run_queue_delay": log_uniform(rng, 0.1, 1),
        "hidden": ["wait"] * (rng.random() < 0.3),
    }
    simulation = machine | {"vm": vms, "phase": phases}
    return Profile.model_validate({"vm": goals, "simulation": simulation})
