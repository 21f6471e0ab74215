"""Compares agents on real Xen guests under load. Two guests swap roles halfway through a run."""

import argparse
import os
import statistics
import time
from pathlib import Path

from tests.lab.image import CACHE
from tests.lab.load import CPU_BOUND, DATA_BOUND, LIGHT, running_load
from tests.lab.machine import wait_for
from tests.lab.serving import GUESTS, INTERVAL_S, SLA_MS, serving_lab

PHASES = (
    {"alpha": CPU_BOUND, "beta": DATA_BOUND, "gamma": LIGHT},
    {"alpha": DATA_BOUND, "beta": CPU_BOUND, "gamma": LIGHT},
)


def violation_percent(replies, start_s, intervals):
    """By the clients' own clock. An interval with a failure, or with no reply, is a violation."""
    late = []
    for guest in GUESTS:
        own = [reply for reply in replies if reply.vm == guest.name]
        for index in range(intervals):
            seen = [each for each in own if (each.time_s - start_s) // INTERVAL_S == index]
            answered = seen and all(each.ok for each in seen)
            late.append(not answered or statistics.mean(e.response_ms for e in seen) > SLA_MS)
    return 100 * statistics.mean(late)


def measure(lab, agent, seed, seconds, steps_path):
    """The clock starts at the agent's first decision."""
    lab.reset()
    with running_load(lab.ports, PHASES[0], seed) as load, lab.vconf(agent, load, steps_path):
        wait_for(lambda: steps_path.stat().st_size, "the first step", period_s=0.2)
        start_s = time.monotonic()
        for load.roles in PHASES:
            time.sleep(seconds / len(PHASES))
    served = sum(each.ok and 0 <= each.time_s - start_s < seconds for each in load.replies)
    return violation_percent(load.replies, start_s, seconds // INTERVAL_S), served / seconds


def main():
    parser = argparse.ArgumentParser("tests/lab/run closed-loop", description=__doc__)
    parser.add_argument("--agents", default="vconf,static,usage-rule")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=160, help="of each run")
    parser.add_argument("--out", type=Path, default=CACHE / "steps", help="for each run's JSON")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    print("agent       run  violations  requests/s  load average", flush=True)
    with serving_lab() as lab:
        for seed in range(1, options.runs + 1):
            for agent in options.agents.split(","):
                steps_path = options.out / f"{agent}-{seed}.jsonl"
                late, throughput = measure(lab, agent, seed, options.seconds, steps_path)
                figures = f"{late:10.1f}% {throughput:11.1f} {os.getloadavg()[1]:13.1f}"
                print(f"{agent:11} {seed:3} {figures}", flush=True)


if __name__ == "__main__":
    main()
