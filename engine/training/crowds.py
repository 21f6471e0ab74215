"""Random hosts whose VMs act on each other: busy CPUs, and applications of several tiers."""

from dataclasses import replace

import numpy as np

from engine.agents.vconf.reading import IO_FLOOR
from engine.arrays import Floats, total
from engine.simulator.generator import log_uniform
from engine.tiers import same_app
from engine.training.experience import (
    VMS_IN_BATCH,
    Batch,
    Rng,
    Setting,
    either,
    random_load,
    random_machine,
    seen,
    solved,
    think_evidence,
)

VM_COUNTS = (1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 12, 20, 50)
TIER_CHANCES = (0, 0.4, 0.7)  # that a VM serves the same application as the one before
VCPU_STEPS = (-2, -1, -1, -1, -1, 1, 1, 1, 2, 3)


def crowded_batch(rng: Rng) -> Batch:
    count = int(rng.choice(VM_COUNTS))
    shape, hosts = (VMS_IN_BATCH // count, count), (VMS_IN_BATCH // count, 1)
    apps = np.cumsum(rng.random(count) > rng.choice(TIER_CHANCES))
    front = np.searchsorted(apps, apps)  # each VM's first tier, which has the clients and the probe

    demand = log_uniform(rng, 0.5, 3, hosts) * rng.lognormal(0, rng.uniform(0.3, 1, hosts), shape)
    cpus = np.maximum(np.round(total(demand)), 2)
    use = either(rng, 0.7, rng.triangular(0.6, 0.92, 1.15, hosts), rng.uniform(0.2, 0.9, hosts))
    demand *= use * cpus / total(demand)
    rate = log_uniform(rng, 20, 1000, shape)[:, front]
    ios = either(rng, 0.6, log_uniform(rng, 0.01, 10, shape), 0.0) * (rng.random(hosts) < 0.7)
    disk_iops = total(rate * (ios + IO_FLOOR)) / log_uniform(rng, 0.01, 1.1, hosts)
    machine = random_machine(rng, cpus, disk_iops, log_uniform(rng, 0.00015, 0.012, hosts))
    machine = replace(machine, same_app=same_app([f"app{app}" for app in apps]))
    closed_s, open_s = log_uniform(rng, 0.03, 7, shape), log_uniform(rng, 3, 60, hosts)
    think_s = either(rng, rng.uniform(0.1, 1.3, hosts), closed_s, open_s)[:, front]
    app_demand = demand @ (apps[:, None] == apps)
    load = random_load(rng, rate * think_s + 3 * app_demand, think_s, demand / rate)

    short, enough = log_uniform(rng, 0.3, 1, shape), log_uniform(rng, 0.85, 2.5, shape)
    vcpus = np.minimum(np.ceil(demand * either(rng, 0.1, short, enough)), cpus)
    weight = np.exp(rng.normal(0, either(rng, 0.35, 0.0, rng.uniform(0, 1.2, hosts)), shape))
    start = Setting(vcpus, weight * vcpus ** (rng.random(hosts) < 0.3), ios)
    io_wait_share = np.minimum(rng.uniform(0.3, 1.8, shape), 1)
    before, noise = solved(machine, load, start, io_wait_share), log_uniform(rng, 0.01, 0.1, hosts)
    signals = seen(rng, machine, start, before, noise)
    signals = replace(
        signals,
        throughput=signals.throughput[:, front],
        response_s=signals.response_s[:, front],
        same_app=machine.same_app,
    ).remembering(1.0, think_evidence(rng, load, before)[:, front])

    after = _moved(rng, start, before.cpu_use, cpus)
    move = signals.together(after.vcpus, after.weight)
    changed = (after.vcpus != start.vcpus) | (after.weight != start.weight)
    return Batch(machine, load, io_wait_share, before, after, noise, signals, move, changed)


def _moved(rng: Rng, start: Setting, cpu_use: Floats, cpus: Floats) -> Setting:
    shape, hosts = cpu_use.shape, cpus.shape
    eagerness = np.maximum(rng.uniform(0, 0.8, hosts), 1 / shape[1])
    on_vcpus, on_weight = (eagerness * (rng.random(hosts) < chance) for chance in (0.75, 0.6))
    fitted = np.ceil(cpu_use / log_uniform(rng, 0.5, 1.2, hosts))
    resized = either(rng, 0.3, fitted, start.vcpus + rng.choice(VCPU_STEPS, shape))
    resized = np.clip(resized, np.minimum(np.ceil(cpu_use / 1.25), start.vcpus), cpus)
    return Setting(
        either(rng, on_vcpus, resized, start.vcpus),
        start.weight * either(rng, on_weight, rng.lognormal(0, 0.8, shape), 1.0),
        start.ios,
    )
