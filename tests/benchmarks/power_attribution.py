"""Per-VM watts, and recovery from a shift, on simulated hosts whose true power is known.

`python -m tests.benchmarks.power_attribution`. Seeds under 100 were used for tuning.
"""

import argparse

import anyio
import numpy as np

from engine.power.features import CPU_COLUMN, read_usage
from engine.power.monitor import PowerMonitor
from engine.power.settings import PowerSettings
from engine.simulator.wattage import counter_rates, draw
from engine.training.power_evaluation import paper_svr
from tests.power.hosts import mixed_host, steps

LEARNING_STEPS, SCORED_STEPS = 60, 60


def alone_watts(host):
    """What the host would draw in the latest step with each VM alone on it."""
    moment = host.truth.moment
    rates = counter_rates(moment.workloads, moment.run(host.truth.sizes))
    return [
        draw(
            host.world.settings, moment.workloads, {k: v * only for k, v in rates.items()}, 0.0
        ).host_watts
        for only in np.eye(len(host.world.names))
    ]


async def attribution_errors(seed, vm_count, hidden, idle_stated):
    """Summed absolute error over summed true watts, for vconf and the two baselines."""
    host = mixed_host(seed, vm_count, hidden)
    idle_w = host.world.settings.idle_watts
    monitor = PowerMonitor(PowerSettings(idle_watts=idle_w if idle_stated else None))
    rows, watts = [], []
    async for observation, _ in steps(host, LEARNING_STEPS):
        monitor.record(observation)
        rows += list(read_usage(observation, {}).rows[:vm_count])
        watts += alone_watts(host)
    paper = paper_svr(np.array(rows), np.array(watts))  # trained on one VM at a time, as published
    missed, total = np.zeros(3), 0.0
    async for observation, truth in steps(host, SCORED_STEPS):
        estimate = monitor.record(observation)
        usage = read_usage(observation, {})
        cpu_shares = usage.rows[:vm_count, CPU_COLUMN] / usage.totals[CPU_COLUMN]
        # Every method has the same idle watts: the stated ones, or else vconf's estimate.
        static_w = idle_w if idle_stated else estimate.idle_watts
        answers = [
            [vm.watts for vm in estimate.vms.values()],
            cpu_shares * (observation.sample.watts - static_w),
            paper(usage.rows[:vm_count]) - static_w,
        ]
        missed += np.abs(np.array(answers) - truth.vm_watts).sum(axis=1)
        total += truth.vm_watts.sum()
    return 100 * missed / total


async def recovery_minutes(seed, factor):
    """Until the estimate, and the running error shown, are under the threshold for good."""
    host, settings = mixed_host(seed, 4, ("counters",) if seed % 2 else ()), PowerSettings()
    monitor = PowerMonitor(settings)
    async for observation, _ in steps(host, LEARNING_STEPS):
        monitor.record(observation)
    errors = []
    async for observation, truth in steps(host, 30, factor):
        estimate = monitor.record(observation)
        true_error = 100 * abs(estimate.watts / (factor * truth.host_watts) - 1)
        errors.append((true_error, estimate.error_percent))
    over = np.array(errors) > settings.retrain_error_percent
    return [1 + max(np.flatnonzero(column) + 1, default=0) for column in over.T]


async def main(seeds):
    print(f"{'counters':<10}{'idle':<9}{'VMs':>4}{'vconf':>8}{'CPU split':>11}{'paper sum':>11}")
    for hidden in ((), ("counters",)):
        for idle_stated in (True, False):
            for count in (1, 2, 4, 8):
                runs = [await attribution_errors(s, count, hidden, idle_stated) for s in seeds]
                labels = "basic" if hidden else "all", "stated" if idle_stated else "learned", count
                print("{:<10}{:<9}{:4}{:8.1f}{:11.1f}{:11.1f}".format(*labels, *np.mean(runs, 0)))
    for factor in (1.2, 0.8):
        worst = np.max([await recovery_minutes(seed, factor) for seed in seeds], axis=0)
        print(f"meter x{factor}, worst host: estimate {worst[0]} min, shown error {worst[1]} min")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    anyio.run(main, range(options.first_seed, options.first_seed + options.seeds))
