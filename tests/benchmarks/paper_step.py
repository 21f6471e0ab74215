"""The `paper` agent's step, learning included: python -m tests.benchmarks.paper_step"""

import logging
import os
import time

import numpy as np

from engine.agents.interface import Agent
from engine.agents.registry import AGENTS
from engine.evaluation.episode import run_episode
from engine.profile import load_shipped_profile
from engine.simulator.generator import generate_host


class Timed(Agent):
    def __init__(self, agent):
        self.agent, self.cpu_ms = agent, []

    def decide(self, situation):
        started = time.thread_time()
        decision = self.agent.decide(situation)
        self.cpu_ms.append(1000 * (time.thread_time() - started))
        return decision


def main():
    logging.disable(logging.WARNING)
    request = load_shipped_profile("validation-hosts").simulation
    hosts = {"paper-heterogeneous": (load_shipped_profile("paper-heterogeneous"), 80)}
    hosts |= {f"{n} VMs, from scratch": (generate_host(request, 0, n), 20) for n in (5, 50)}
    for name, (profile, steps) in hosts.items():
        agent = Timed(AGENTS["paper"](profile, np.random.default_rng(0)))
        wall_ms = run_episode(profile, agent, 0, steps).decide_ms
        print(
            f"{name}: CPU median {np.median(agent.cpu_ms):.0f}, worst {max(agent.cpu_ms):.0f} ms;"
            f" wall worst {max(wall_ms):.0f} ms at load {os.getloadavg()[0]:.1f}"
        )


if __name__ == "__main__":
    main()
