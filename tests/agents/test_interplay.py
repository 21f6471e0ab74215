"""VMs that act on each other: the tiers of one application, and neighbours on full CPUs."""

from functools import partial

import numpy as np

from engine.agents.vconf.tuning import Tuning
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


def vcpus_proposed_for_the_lighter_tier(cpu_ms, **tuning):
    clients = {"clients": 400, "think": 2, "vcpus": 3, "max_vcpus": 3}
    vms = {"front": clients | {"cpu_ms": 13.5}, "back": clients | {"cpu_ms": cpu_ms}}
    goals = {name: {"sla_ms": 600, "app": "shop"} for name in vms}
    tuned = partial(Recorded, tuning=Tuning(**tuning))
    _, agent = run(vms, goals, 40, agent_type=tuned, cpus=4, overcommit_cost=0.15)
    resized = (each for each in agent.proposals if each.resource is Resource.VCPUS)
    return [each.value for each in resized if each.vm == "back"]


def test_a_small_gain_does_not_saturate_a_vm_that_the_admin_gave_more():
    assert min(vcpus_proposed_for_the_lighter_tier(4.6, below_first_cost=0)) == 1
    assert min(vcpus_proposed_for_the_lighter_tier(4.6)) == 2


def test_a_cut_of_vcpus_that_was_undone_is_not_made_again():
    assert vcpus_proposed_for_the_lighter_tier(4.2, below_first_cost=0) == [1, 2]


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
