"""Hosts to estimate the power of."""

from dataclasses import replace

import numpy as np

from engine.observation import Observation, VmObservation, observe
from engine.profile import Profile
from engine.samples import Counter, HostSample, Role, VmSample
from engine.simulator.generator import log_uniform
from engine.simulator.host import SimulatedHost

STEP_S = 60.0
ROLES = {"Domain-0": Role.CONTROL}


def mixed_host(seed, vm_count, hidden=(), steady=False):
    """Its VMs differ in what they do, and their loads move independently."""
    rng = np.random.default_rng([seed, vm_count])
    vms = {}
    for index in range(vm_count):
        cpu_ms = log_uniform(rng, 2, 20)
        rate = 1000 * rng.uniform(4, 14) / vm_count / cpu_ms
        vms[f"vm{index}"] = {
            "vcpus": 16,
            "cpu_ms": cpu_ms,
            "rate": rate,
            "intensity": rng.uniform(0.7, 1.3),
            "misses_per_kilocycle": log_uniform(rng, 0.3, 12),
            "reads": log_uniform(rng, 30, 1500) / vm_count / rate,
            "reads_floor": 1,
            "network_kib": log_uniform(rng, 1e3, 1e5) / vm_count / rate,
        }
    phases = [
        {
            "duration": 3 * STEP_S,
            "vm": {name: {"rate": vm["rate"] * rng.uniform(0.05, 1)} for name, vm in vms.items()},
        }
        for _ in range(1 if steady else 40)
    ]
    idle_watts = rng.uniform(60, 220)
    simulation = {
        "cpus": 16,
        "memory_mib": 2048 * vm_count,
        "idle_watts": idle_watts,
        "peak_watts": idle_watts * rng.uniform(1.5, 3),
        "hidden": hidden,
        "vm": vms,
        "phase": phases,
    }
    return SimulatedHost(Profile.model_validate({"simulation": simulation}), seed)


async def steps(host, count, meter_factor=1.0):
    """Each step's observation, with the true draw."""
    before = await host.observe()
    for _ in range(count):
        await host.advance(STEP_S)
        after = await host.observe()
        if after.watts is not None:
            after = replace(after, watts=after.watts * meter_factor)
        yield observe(before, after), host.truth.draw
        before = after


def observation_of(vms, watts=None, *, span_s=STEP_S, cpus=8, other=None, virtual_clock=False):
    """`vms` maps names to rates, or to a number of busy CPUs. Domain-0 is the control domain."""
    observed = tuple(
        VmObservation(
            VmSample(name, name, 512, 512, 1, 1, 256, role=ROLES.get(name, Role.GUEST)),
            rates if isinstance(rates, dict) else {Counter.CPU: rates},
        )
        for name, rates in vms.items()
    )
    samples = tuple(vm.sample for vm in observed)
    sample = HostSample(0.0, cpus, 8192, 0, samples, watts=watts, virtual_clock=virtual_clock)
    return Observation(sample, span_s, observed, other or {})
