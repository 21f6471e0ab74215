import itertools
import json
import subprocess
import sys

import numpy as np
import pytest

from engine.agents.registry import AGENTS
from engine.evaluation.comparison import run_trial
from engine.evaluation.episode import Episode
from engine.evaluation.figures import settling_steps
from engine.evaluation.judge import Judge
from engine.evaluation.oracle import Oracle
from engine.profile import load_profile
from engine.simulator.generator import TEST_MECHANISMS, generate_host
from engine.simulator.settings import SimulationSettings
from engine.simulator.world import Sizes, World
from tests.evaluation.through_plugin import responses_through_plugin


def generated(suite, seed, count=None):
    return generate_host(SimulationSettings(generate=suite), seed, count)


@pytest.mark.parametrize("seed", range(5))
def test_the_oracle_matches_exhaustive_search(seed):
    world = World(generated("validation", seed, 2))
    moment, judge = world.moment(0, 60), Judge(world)
    least_mib = np.maximum(512, 1.1 * moment.workloads["used_memory_mib"])
    total_mib = world.guest_memory_mib
    grid = itertools.product(
        np.linspace(least_mib[0], total_mib - least_mib[1], 16),
        *(range(1, most + 1) for most in world.max_vcpus),
        256 * 2.0 ** np.arange(-3, 4),
    )
    every = np.array(
        [[(mib, total_mib - mib), (a, b), (weight, 256)] for mib, a, b, weight in grid]
    )
    every[:, 0] = np.minimum(every[:, 0], world.max_memory_mib)
    exhaustive = judge.steady_reward(moment, Sizes(*every.swapaxes(0, 1))).max()
    best = Oracle(world).best(moment)
    assert best.memory_mib.sum() <= total_mib + 1e-6
    assert judge.steady_reward(moment, best) >= exhaustive - 0.003 > 0


@pytest.mark.parametrize("seed", range(4))
def test_generated_hosts_are_tight_but_can_be_served(seed):
    trial = run_trial(load_profile("validation-hosts"), {"static": AGENTS["static"]}, None, seed)
    assert min(trial.oracle) > 0
    assert np.any(trial.episodes["static"].late, axis=1).mean() > 0.5


def test_only_test_hosts_have_the_held_out_mechanisms():
    def mechanisms(suite):
        hosts = [generated(suite, seed, 3).simulation for seed in range(6)]
        kinds = {getattr(host, key) for host in hosts for key in TEST_MECHANISMS}
        return kinds | {vm.curve for host in hosts for vm in host.vm.values()}

    held_out = {*TEST_MECHANISMS.values(), "two-tier", "hyperbolic"}
    assert held_out <= mechanisms("test")
    assert not held_out & mechanisms("validation")


def test_settling_needs_three_good_steps_in_a_row():
    episode = Episode(
        steady_reward=[-1, 1, 1, 0.9, 1, 1, 1, *[0.5] * 3, 0.96, 1, 1],
        workload=[*"AAAAAAA", *"BBB", *"AAA"],
    )
    assert settling_steps(episode, [1.0] * 13) == [(4, False), (3, False), (0, True)]


def test_the_plugin_protocol_gives_the_same_run(tmp_path):
    trial = run_trial(load_profile("validation-hosts"), {"vconf": AGENTS["vconf"]}, 25, 3)
    inside = trial.episodes["vconf"]
    outside = responses_through_plugin("validation-hosts", 3, 25, tmp_path)
    assert sum(inside.changes) > 0
    assert np.array(outside) == pytest.approx(np.array(inside.response_ms))


def vconf(*arguments):
    command = [sys.executable, "-m", "vconf_tui", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_on_the_demo_the_agent_beats_static_over_ten_seeds():
    options = ["--agents", "vconf,static", "--seeds", "10", "--steps", "20", "--json"]
    agent, static = map(
        json.loads, vconf("compare", "--profile", "demo", *options).stdout.splitlines()
    )
    assert {"regret", "sla_violation_percent", "settle_steps", "changes"} <= agent.keys()
    assert (agent["agent"], static["changes"], static["mean_reward"]) == ("vconf", 0, -1)
    assert agent["mean_reward"] > 0.6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--agents", "vcnof"], "did you mean 'vconf'"),
        (["--profile", "example-plugin"], "simulated"),
    ],
)
def test_compare_refuses_bad_usage(options, message):
    result = vconf("compare", *options)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
