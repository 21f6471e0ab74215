import json
import subprocess
import sys

import numpy as np
import pytest

from engine.agents.paper.learner import Feedback
from engine.agents.paper.model_based import ModelBased
from engine.agents.paper.network import Network
from engine.agents.paper.problem import Parameter, Problem
from engine.agents.paper.sarsa import Sarsa, swept_table
from engine.agents.paper.settings import PaperSettings
from engine.agents.paper.trained import trained_for
from engine.agents.paper.workloads import system_metrics
from engine.evaluation.episode import run_episode
from tests.paper.support import episode, make, record, shipped, small_host

AGENTS = ["paper", "sarsa", "trial-and-error"]
VCPUS = Parameter(vm="web", resource="vcpus", lowest=1, step=1, top=2)
LINE = Problem(vms=("web",), parameters=(VCPUS,), rooms={})
NOP, UP, DOWN = range(3)


def feedback(level, reward, only=None):
    allowed = LINE.valid(np.array([[level]]))[0] if only is None else np.arange(3) == only
    return Feedback(np.array([level]), reward, False, 0, allowed)


def test_sarsa_updates_with_the_papers_alpha_and_gamma_and_only_for_what_happened():
    sarsa = Sarsa(LINE, None, PaperSettings(table_start="zeros"), np.random.default_rng(0))
    table = sarsa.tables[0]
    table[1,] = np.array([5.0, 2.0, 0.0])
    sarsa.step(feedback(0, 0.0, only=UP))
    sarsa.step(feedback(1, 0.5, only=UP))  # on-policy: the 2 that it chose, not the best 5
    assert table[0,][UP] == pytest.approx(0.1 * (0.5 + 0.9 * 2))
    sarsa.step(feedback(1, 1.0, only=NOP))  # the change was refused
    assert table[1,].tolist() == pytest.approx([5 + 0.1 * (1 + 0.9 * 5 - 5), 2, 0])


def test_batch_sweeps_carry_a_distant_reward_across_a_valley():
    table = swept_table(LINE, np.array([0.5, -1, 1]), PaperSettings(epsilon=0))
    assert table[2,][NOP] == pytest.approx(10, abs=0.01)
    assert table[0,][UP] == pytest.approx(-1 + 0.9 * 10, abs=0.01)


def test_algorithms_1_and_2_unlearn_a_reward_that_no_longer_holds():
    learner = ModelBased(LINE, None, PaperSettings(epsilon=0.2), np.random.default_rng(0))

    def best_level(rewards, steps):
        level = 1
        for _ in range(steps):
            level += (0, 1, -1)[learner.step(feedback(level, rewards[level])).action]
        return learner.models[0].q(LINE.listed_states).argmax()

    assert best_level([0.1, 0.4, 0.9], 15) == 2
    assert best_level([0.9, 0.4, -1.0], 50) == 0


def test_a_step_trains_at_most_50_iterations_and_100_sweeps(monkeypatch):
    calls = []
    monkeypatch.setattr(Network, "train", lambda n, s, *_: calls.append(n) or np.ones(len(s)))
    learner = ModelBased(LINE, None, PaperSettings(), np.random.default_rng(0))
    learner.step(feedback(0, 1.0))
    assert calls == [learner.models[0].reward] * 50 + [learner.models[0].q] * 100


@pytest.mark.parametrize("name", AGENTS)
def test_from_scratch_it_finds_the_vcpus_that_meet_the_sla(name):
    run = episode(name, small_host(sla="soft"), 40)
    assert run.reward[0] == -1
    assert np.median(run.reward[-15:]) > 0.8
    assert max(run.changes) == 1
    assert not any(run.refusals)


def test_the_guided_start_visits_every_state_and_hands_over():
    profile = small_host(epsilon=0)
    recorder = record(profile, 16, make("sarsa", profile))
    visited = [tuple(g.sample.vcpus for g in each.guests) for each in recorder.situations]
    assert len(set(visited)) == 9
    assert visited[-1][0] == 3


@pytest.mark.parametrize("name", ["two-tier", "two-shops", "heterogeneous"])
def test_the_shipped_classifier_names_each_workload_in_its_first_interval(name):
    trained = trained_for(shipped(name))
    for index, phase in enumerate(shipped(name).simulation.phase):
        metrics = system_metrics(record(shipped(name, index)).situations[0])
        assert trained.card.workloads[trained.identify_workload(metrics)] == phase.name
        assert trained.identify_workload([None] * len(metrics)) >= 0


@pytest.mark.parametrize("name", ["paper", "sarsa"])
@pytest.mark.parametrize("host", ["two-tier", "two-shops", "heterogeneous"])
def test_the_shipped_networks_fit_todays_simulator(name, host):
    run = episode(name, shipped(host, phase=1, epsilon=0), 20)
    assert np.mean(run.steady_reward[-5:]) > {"heterogeneous": 0.6}.get(host, 0.9)


def test_adaptive_policies_beat_a_static_one():
    def reward(policy):
        profile = shipped("two-tier", policy=policy)
        return np.mean([episode("sarsa", profile, 60, seed).reward for seed in range(2)])

    assert reward("adaptive") > reward("static") + 0.1


@pytest.mark.parametrize("name", AGENTS)
def test_vms_come_and_go_and_figures_are_missing(name):
    gone = {"present": False}
    leaving = [{}, {"db": gone}, {"db": gone, "web": gone}, {}]
    phases = [{"duration": "3m", "vm": vm} for vm in leaving]
    profile = small_host(phases, ("performance", "memory", "disk"), max_weight=1024)
    recorder = record(profile, 12, make(name, profile))
    assert {len(each.guests) for each in recorder.situations} == {0, 1, 2}
    for situation, decision in zip(recorder.situations, recorder.decisions, strict=True):
        guests = {guest.name: guest for guest in situation.guests}
        for each in decision.proposals:
            assert guests[each.vm].clamp(each.resource, each.value) == each.value


@pytest.mark.parametrize("name", AGENTS)
def test_a_host_where_nothing_may_change(name):
    profile = small_host()
    fixed = profile.vm["web"].model_copy(update={"managed": False})
    profile = profile.model_copy(update={"vm": {"web": fixed, "db": fixed}})
    decisions = record(profile, 3, make(name, profile)).decisions
    assert [decision.proposals for decision in decisions] == [(), (), ()]


@pytest.mark.parametrize("name", ["paper", "sarsa"])
@pytest.mark.parametrize("profile", [small_host(), shipped("two-tier")], ids=["scratch", "trained"])
def test_learning_survives_a_restart_and_damage_is_refused(name, profile):
    agent, resumed = make(name, profile), make(name, profile)
    run_episode(profile, agent, 0, 4)
    resumed.load(learned := agent.dump())
    assert resumed.dump() == learned != make(name, profile).dump()
    stored = json.loads(learned)
    [[problem, values]] = stored["tasks"]
    for damaged in ({}, {key: [*each, 1e9] for key, each in values.items()}):
        with pytest.raises(ValueError):
            resumed.load(json.dumps(stored | {"tasks": [[problem, damaged]]}).encode())
    with pytest.raises(ValueError):
        resumed.load(learned[:-9])


def test_what_was_learned_with_other_steps_is_not_resumed():
    agent, other = make("sarsa", small_host()), make("sarsa", small_host(weight_step=100))
    run_episode(small_host(), agent, 0, 3)
    other.load(agent.dump())
    assert json.loads(other.dump())["tasks"] == []


def test_the_registry_loads_none_of_them_until_asked():
    code = (
        "import sys, engine.agents.registry; sys.exit('engine.agents.paper.agent' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
