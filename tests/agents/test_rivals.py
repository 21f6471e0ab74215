import numpy as np

from engine.agents.slack_rule import SlackRule
from engine.agents.usage_rule import UsageRule
from engine.evaluation.episode import run_episode
from engine.profile import Profile


def proposals(agent, vms, goals, steps):
    made, decide = [], agent.decide
    agent.decide = lambda situation: made.append(decide(situation)) or made[-1]
    simulation = {"memory_mib": 2048, "noise": 0, "vm": vms}
    table = {"host": {"reserve_memory_mib": 0}, "vm": goals, "simulation": simulation}
    episode = run_episode(Profile.model_validate(table), agent, 0, steps)
    return {
        (each.vm, each.resource.value): each.value for d in made for each in d.proposals
    }, episode


def test_the_usage_rule_shares_memory_by_use_and_vcpus_by_load():
    vms = {
        "big": {"used_memory_mib": 600, "rate": 190, "vcpus": 1},
        "small": {"used_memory_mib": 300, "rate": 10, "vcpus": 4},
    }
    sizes, _ = proposals(UsageRule(), vms, {}, 4)
    assert (sizes["big", "vcpus"], sizes["small", "vcpus"]) == (2, 1)
    assert abs(sizes["big", "memory_mib"] - 2048 * 2 / 3) < 100


def test_the_slack_rule_serves_a_late_vm_at_its_bottleneck():
    vms = {"db": {"rate": 40, "reads": 20, "working_set_mib": 1000}, "web": {"rate": 10}}
    goals = {"db": {"sla_ms": 12}, "web": {"sla_ms": 100}}
    sizes, episode = proposals(SlackRule(), vms, goals, 15)
    assert sizes["db", "memory_mib"] > 1024 > sizes["web", "memory_mib"]
    assert np.array(episode.late)[[0, -1], 0].tolist() == [True, False]
