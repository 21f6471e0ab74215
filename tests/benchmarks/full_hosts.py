"""Hosts whose 2 to 5 VMs could use 80 to 100% of the CPUs, in shares that change twice.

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
PHASES = "ABC"
STEPS = 60


def full_host_trial(suite, agents, seed):
    for attempt in itertools.count():
        profile = random_host(np.random.default_rng([STREAMS[suite], seed, attempt]))
        if min(oracle_rewards(World(profile), STEPS)) > 0:
            return run_trial(profile, agents, STEPS, seed)
    raise AssertionError


def random_host(rng):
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
    machine = {
        "cpus": cpus,
        "overcommit_cost": rng.uniform(0, 0.3),
        "pooling": rng.random(),
        "spread": rng.random(),
        "run_queue_delay": log_uniform(rng, 0.1, 1),
        "hidden": ["wait"] * (rng.random() < 0.3),
    }
    simulation = machine | {"vm": vms, "phase": phases}
    return Profile.model_validate({"vm": goals, "simulation": simulation})
