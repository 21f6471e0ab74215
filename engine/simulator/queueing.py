"""Throughput and response time of VMs that share CPUs and a disk.

Arrays have VMs on the last axis; leading axes hold hosts or configurations side by side. Open load
is a large, patient population, so one set of equations serves both kinds and overload stays finite.
"""

from dataclasses import dataclass

import numpy as np

from engine.arrays import Floats, total
from engine.cpu_shares import available_cpus

ROUNDS = 5
DISK_STEPS = 4

Scalar = float | Floats


@dataclass(frozen=True, slots=True)
class Machine:
    cpus: Scalar
    disk_iops: Scalar
    disk_latency_s: Scalar
    disk_channels: Scalar
    io_cpu_s: Scalar  # dom0's work for each I/O
    overcommit_cost: Scalar
    run_queue_delay: Scalar
    pooling: Scalar
    spread: Scalar
    scheduler: str = "weighted"
    queue: str = "servers"
    disk: str = "queue"
    same_app: Floats | None = None  # 1 where two different VMs are tiers of one application


@dataclass(frozen=True, slots=True)
class Load:
    clients: Floats
    think_s: Floats
    cpu_s: Floats
    fixed_s: Floats
    variability: Floats
    threads: Floats
    vcpu_cost: Floats


@dataclass(frozen=True, slots=True)
class Outcome:
    throughput: Floats
    response_s: Floats
    cpu_use: Floats
    cpu_wait: Floats
    dom0_cpu_use: Floats


def solve(
    machine: Machine, load: Load, vcpus: Floats, weight: Floats, ios: Floats, waited_ios: Floats
) -> Outcome:
    """`weight` is each whole VM's. Of its `ios`, a request waits for `waited_ios`."""
    runnable = np.minimum(vcpus, load.threads)
    alone_s = load.cpu_s * (1 + load.vcpu_cost * (vcpus - 1))
    overcommit = np.maximum(total(vcpus) / machine.cpus - 1, 0)
    # A preempted vCPU stalls its siblings: a one-vCPU guest pays nothing.
    preemption = machine.overcommit_cost * np.sqrt(overcommit) * np.log(vcpus)
    crowd = load.variability * np.maximum(load.clients - 1, 0.01) / np.maximum(load.clients, 1)
    clients = np.maximum(load.clients, 1e-9)

    throughput = np.minimum(clients / (load.think_s + load.fixed_s + alone_s), runnable / alone_s)
    other_tiers_s = np.zeros_like(throughput)
    busy = np.minimum(throughput * alone_s / runnable, 0.99)
    cpus: Scalar = machine.cpus
    host_busy = np.minimum(total(throughput * alone_s) / cpus, 1)
    disk_load = np.clip(total(throughput * ios) / machine.disk_iops, 1e-6, 0.9)
    disk_logit = np.log(disk_load / (1 - disk_load))
    disk_s = waited_ios * _disk_latency_s(machine, disk_logit)

    for _ in range(ROUNDS if machine.same_app is None else 3 * ROUNDS):
        cpu_s = alone_s * (1 + preemption * host_busy**2)
        patience_s = load.think_s + load.fixed_s + other_tiers_s + disk_s + cpu_s
        demand = runnable * _busy_share(clients * cpu_s / runnable, patience_s, cpu_s / runnable)
        capacity = np.minimum(runnable, available_cpus(demand, weight, cpus))
        # A waking vCPU queues behind heavier rivals.
        lightness = (total(weight * demand) / total(demand) / weight) ** 0.7
        delay = machine.run_queue_delay * host_busy ** np.sqrt(2 * machine.cpus) * lightness
        if machine.scheduler == "lottery":
            capacity = capacity / (1 + 0.25 * host_busy**4 * lightness / (1 + lightness))
        servers = np.maximum(capacity, 1) ** (1 - machine.spread) * runnable**machine.spread
        service_s = cpu_s * servers / capacity
        settled_s = load.fixed_s + service_s + cpu_s * delay
        work_s = clients * cpu_s / capacity
        for _ in range(DISK_STEPS):
            queue_s = crowd * service_s * _queue_factor(machine, busy, servers)
            patience_s = load.think_s + settled_s + other_tiers_s + disk_s
            busy = _busy_share(work_s, patience_s, queue_s)
            throughput = busy * capacity / cpu_s
            cycle_s = clients / throughput
            # Newton's step towards the latency at which the disk carries what is asked of it.
            asked = throughput * ios / machine.disk_iops
            carried = 1 / (1 + np.exp(-disk_logit))
            slope = carried * (1 - carried) + carried * total(asked * disk_s / cycle_s)
            disk_logit = disk_logit + np.clip((total(asked) - carried) / slope, -1.2, 1.2)
            disk_s = waited_ios * _disk_latency_s(machine, disk_logit)
        response_s = cycle_s - load.think_s
        if machine.same_app is not None:
            other_tiers_s = (other_tiers_s + (response_s - other_tiers_s) @ machine.same_app) / 2
        dom0_cpu_use = np.minimum(total(throughput * ios) * machine.io_cpu_s, machine.cpus / 4)
        cpus = machine.cpus - dom0_cpu_use
        host_busy = np.minimum(total(throughput * cpu_s) / cpus, 1)

    cpu_use = throughput * cpu_s
    waiting = np.maximum(demand - cpu_use, 0) * (capacity < runnable)
    waiting += cpu_use * (delay + service_s / cpu_s - 1)
    return Outcome(
        throughput,
        response_s,
        cpu_use,
        np.minimum(waiting, runnable - cpu_use).clip(0),
        dom0_cpu_use,
    )


def _busy_share(work_s: Floats, patience_s: Floats, queue_s: Floats) -> Floats:
    """Solves Little's law, work = busy * (patience + queue * busy / (1 - busy)), for busy."""
    root = np.sqrt((patience_s - work_s) ** 2 + 4 * queue_s * work_s)
    return np.minimum(2 * work_s / (patience_s + work_s + root), 1 - 1e-12)


def _queue_factor(machine: Machine, busy: Floats, servers: Floats) -> Floats:
    """Queueing relative to one server's, which is busy / (1 - busy) service times."""
    if machine.queue == "sharing":
        shared: Floats = busy ** (servers - 1) * (1 - busy) / (1 - busy**servers)
        return shared
    lanes = servers ** (1 - machine.pooling)
    queued: Floats = busy ** (np.sqrt(2 * (lanes + 1)) - 2) / lanes  # Sakasegawa's M/M/c
    return queued


def _disk_latency_s(machine: Machine, logit: Floats) -> Floats:
    waiting = np.exp(logit)
    carried = waiting / (1 + waiting)
    if machine.disk == "knee":
        felt = 4 * np.maximum(carried - 0.6, 0)
    else:
        felt = carried ** (machine.disk_channels - 1)
    latency_s: Floats = machine.disk_latency_s * (1 + waiting * felt)
    return latency_s
