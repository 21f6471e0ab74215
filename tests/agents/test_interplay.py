"""VMs that act on each other: the tiers of one application, and neighbours on full CPUs."""

import numpy as np

from engine.evaluation.episode import run_episode
from engine.profile import load_profile
from engine.samples import Resource
from engine.simulator.profiles import simulated_profile
from engine.tiers import same_app
from tests.agents.recorded import Recorded, run


def test_only_vms_that_name_the_same_app_are_tiers():
    assert same_app([None, None, "shop", ""]) is None
    assert same_app(["shop", None, "shop"]).tolist() == [[0, 0, 1], [0, 0, 0], [1, 0, 0]]


def test_a_busy_tier_is_expected_to_gain_little_while_another_is_saturated():
    clients = {"clients": 130, "think": 1, "vcpus": 1}
    vms = {"front": clients | {"cpu_ms": 8}, "back": clients | {"cpu_ms": 10}}
    episode, agent = run(vms, {name: {"app": "shop", "sla_ms": 5000} for name in vms}, 1, cpus=8)
    now_ms = episode.response_ms[0][0]
    assert agent.predict("front", Resource.VCPUS, 2).response_ms > 0.6 * now_ms
    assert agent.predict("back", Resource.VCPUS, 2).response_ms < 0.4 * now_ms


def test_on_full_cpus_vcpus_are_shed_for_throughput_though_all_are_on_time():
    costs_ms = {"a-front": 14, "a-back": 5, "b-front": 11, "b-back": 11}
    clients = {"clients": 100, "think": 1, "vcpus": 2}
    vms = {name: clients | {"cpu_ms": cpu_ms} for name, cpu_ms in costs_ms.items()}
    goals = {name: {"sla_ms": 2000, "app": name[0]} for name in vms}
    episode, agent = run(vms, goals, 5, cpus=4, overcommit_cost=0.2)
    assert not np.any(episode.late)
    assert episode.steady_reward[-1] > 1.07 * episode.steady_reward[0]
    cuts = {each.reason for each in agent.proposals if each.resource is Resource.VCPUS}
    assert any(reason.startswith("eases contention") for reason in cuts)


def test_a_busy_vm_keeps_its_vcpus_while_the_only_late_one_waits_for_the_disk():
    alike = {"think": 1, "cpu_ms": 10, "vcpus": 2}
    vms = {
        "web": alike | {"clients": 90, "cpu_ms": 11},
        "batch": alike | {"clients": 50},
        "db": alike | {"clients": 40, "think": 0.5, "reads": 40, "reads_floor": 1},
    }
    goals = {"web": {"sla_ms": 300}, "batch": {"sla_ms": 300}, "db": {"sla_ms": 100}}
    episode, agent = run(vms, goals, 1, cpus=2)
    assert episode.late[0] == [False, False, True]
    assert ("web", Resource.VCPUS) not in {(each.vm, each.resource) for each in agent.proposals}


def test_weights_do_not_climb_to_the_highest():
    profile, weights = simulated_profile(load_profile("demo"), 0), []
    run_episode(
        profile, Recorded(profile), 0, 100, lambda truth: weights.append(truth.sizes.weight)
    )
    assert weights[-1].min() <= 2 * 256
    assert weights[-1].max() < 2048
