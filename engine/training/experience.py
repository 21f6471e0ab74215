"""Random hosts, random moves, and what the simulator says they do."""

from dataclasses import dataclass, replace

import numpy as np

from engine.agents.vconf.reading import IO_FLOOR
from engine.agents.vconf.signals import Move, Signals
from engine.agents.vconf.think_time import evidence
from engine.arrays import Floats, total
from engine.simulator.generator import log_uniform
from engine.simulator.queueing import Load, Machine, Outcome, solve

VM_COUNTS = (2, 3, 3, 4, 4, 5, 6, 8, 12, 20, 50)
VMS_IN_BATCH = 6000

Rng = np.random.Generator


@dataclass(frozen=True, slots=True)
class Setting:
    vcpus: Floats
    weight: Floats
    ios: Floats


@dataclass(frozen=True, slots=True)
class Batch:
    """Hosts of one size. Only `signals` and `move` are what an agent would see."""

    machine: Machine
    load: Load
    io_wait_share: Floats
    before: Outcome
    after: Setting
    noise: Floats
    signals: Signals
    move: Move
    changed: Floats

    def outcome(self, load_factor: Floats | float = 1.0) -> Outcome:
        load = replace(self.load, clients=self.load.clients * load_factor)
        return solved(self.machine, load, self.after, self.io_wait_share)


def random_batch(rng: Rng) -> Batch:
    count = int(rng.choice(VM_COUNTS))
    shape = (VMS_IN_BATCH // count, count)
    hosts = (shape[0], 1)

    demand = either(rng, 0.12, log_uniform(rng, 0.01, 16, shape), log_uniform(rng, 0.15, 5, shape))
    cpu_s = log_uniform(rng, 0.0005, 0.08, shape)
    rate = demand / cpu_s
    latency_s = log_uniform(rng, 0.00015, 0.012, hosts)
    ios = either(rng, 0.12, 0.0, log_uniform(rng, 0.01, 40, shape))
    cpus = np.maximum(np.round(total(demand) / rng.triangular(0.1, 0.7, 1.35, hosts)), 1)
    disk_iops = total(rate * (ios + IO_FLOOR)) / either(
        rng, 0.5, log_uniform(rng, 0.01, 0.5, hosts), rng.triangular(0.1, 0.4, 1.7, hosts)
    )
    machine = random_machine(rng, cpus, disk_iops, latency_s)
    patience_s = np.broadcast_to(log_uniform(rng, 1, 60, hosts), shape)
    think_s = either(rng, 0.4, log_uniform(rng, 0.02, 7, shape), patience_s)
    load = random_load(rng, rate * (think_s + 3 * cpu_s), think_s, cpu_s)
    io_wait_share = rng.uniform(0.3, 1.8, shape).clip(None, 1)
    vcpus = np.round(
        demand / either(rng, 0.5, *(log_uniform(rng, a, 1.5, shape) for a in (0.1, 0.35)))
    )
    vcpus = np.clip(vcpus, 1, cpus)
    weight = np.exp(rng.normal(0, 1, shape) * either(rng, 0.4, 0.0, rng.uniform(0, 1.2, hosts)))
    weight = weight * vcpus ** rng.integers(0, 2, hosts)
    start = Setting(vcpus, weight, ios)
    before = solved(machine, load, start, io_wait_share)
    noise = log_uniform(rng, 0.01, 0.12, hosts)
    signals = seen(rng, machine, start, before, noise)
    # An agent that has watched the host for a while has seen its disk at a quieter time.
    calm_ios = ios * log_uniform(rng, 0.1, 5, shape)
    calm = replace(start, ios=calm_ios)
    past = solved(machine, replace(load, clients=0.7 * load.clients), calm, io_wait_share)
    past_latency_s = either(rng, 0.7, seen(rng, machine, calm, past, noise).io_latency_s, 1.0)
    signals = signals.remembering(past_latency_s, think_evidence(rng, load, before))

    eagerness = np.maximum(rng.uniform(0, 0.7, hosts), 1 / count)
    on_cpu, on_io = (eagerness * (rng.random(hosts) < chance) for chance in (0.75, 0.55))
    steps = rng.choice([-2, -1, -1, 1, 1, 1, 2, 2, 3], shape)
    resized = either(rng, 0.25, np.round(vcpus * log_uniform(rng, 0.4, 3.5, shape)), vcpus + steps)
    log_io = np.sinh(rng.normal(0, 1.3, shape)) + either(rng, 0.15, rng.uniform(0, 6, shape), 0.0)
    new_ios = np.clip((ios + IO_FLOOR) * np.exp(log_io.clip(-5, 7)) - IO_FLOOR, 0, 100)
    after = Setting(
        either(rng, on_cpu, np.clip(resized, 1, cpus), vcpus),
        either(rng, 0.7 * on_cpu, weight * log_uniform(rng, 0.2, 6, shape), weight),
        either(rng, on_io, new_ios, ios),
    )
    move = signals.with_ios(signals.together(after.vcpus, after.weight), after.ios)
    changed = (after.vcpus != vcpus) | (after.weight != weight) | (after.ios != ios)
    return Batch(machine, load, io_wait_share, before, after, noise, signals, move, changed)


def either(
    rng: Rng, chance: Floats | float, value: Floats | float, otherwise: Floats | float
) -> Floats:
    size = np.broadcast_shapes(np.shape(value), np.shape(otherwise))
    return np.where(rng.random(size) < chance, value, otherwise)


def random_machine(rng: Rng, cpus: Floats, disk_iops: Floats, latency_s: Floats) -> Machine:
    hosts = cpus.shape
    return Machine(
        cpus=cpus,
        disk_iops=disk_iops,
        disk_latency_s=latency_s,
        disk_channels=log_uniform(rng, 0.5, 6, hosts).clip(1),
        io_cpu_s=rng.uniform(0, 0.06, hosts) * cpus / disk_iops,
        overcommit_cost=rng.uniform(0, 0.35, hosts),
        run_queue_delay=either(rng, 0.35, 0.0, log_uniform(rng, 0.1, 2.5, hosts)),
        pooling=rng.uniform(-0.6, 1.6, hosts).clip(0, 1),
        spread=rng.uniform(-0.3, 1.3, hosts).clip(0, 1),
    )


def random_load(rng: Rng, clients: Floats, think_s: Floats, cpu_s: Floats) -> Load:
    shape = cpu_s.shape
    return Load(
        clients=np.maximum(clients, 1),
        think_s=think_s,
        cpu_s=cpu_s,
        fixed_s=cpu_s * log_uniform(rng, 0.02, 6, shape),
        variability=log_uniform(rng, 0.5, 3, shape),
        threads=np.full(shape, 256.0),
        vcpu_cost=rng.uniform(0, 0.045, shape),
    )


def think_evidence(rng: Rng, load: Load, now: Outcome) -> Floats:
    """What an earlier change of response time would have shown of the clients, if there was one."""
    shape = now.response_s.shape
    earlier_s = now.response_s * np.exp(rng.normal(0, 1, shape))
    spread = log_uniform(rng, 0.02, 0.12, shape)
    change = np.log((load.think_s + earlier_s) / (load.think_s + now.response_s))
    change += spread * rng.standard_t(3, shape) * 0.7
    watched = rng.random((*shape, 1)) < 0.6
    return evidence(earlier_s, now.response_s, change, spread) * watched


def solved(machine: Machine, load: Load, setting: Setting, io_wait_share: Floats) -> Outcome:
    return solve(
        machine, load, setting.vcpus, setting.weight, setting.ios, setting.ios * io_wait_share
    )


def seen(rng: Rng, machine: Machine, setting: Setting, outcome: Outcome, noise: Floats) -> Signals:
    """With noise, and with signals missing as they are on real hosts."""
    shape, hosts = setting.vcpus.shape, noise.shape

    def noisy(value: Floats, share: float, missing: float = 0.0) -> Floats:
        jitter = np.exp(share * noise * rng.standard_normal(shape))
        return np.where(rng.random(hosts) < missing, np.nan, value * jitter)

    # Hosts differ in what they count as waiting.
    wait = outcome.cpu_wait * log_uniform(rng, 0.5, 2, hosts)
    return Signals(
        cpus=machine.cpus - outcome.dom0_cpu_use * rng.integers(0, 2, hosts),
        cpu_limit=np.full(shape, np.inf),
        vcpus=setting.vcpus,
        weight=setting.weight,
        cpu_use=np.minimum(noisy(outcome.cpu_use, 0.3), setting.vcpus),
        cpu_wait=noisy(wait, 1, missing=0.5),
        throughput=noisy(outcome.throughput, 0.3),
        response_s=noisy(outcome.response_s, 1, missing=0.12),
        ios=setting.ios,
    )
