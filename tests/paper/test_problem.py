from dataclasses import replace

import numpy as np
import pytest

from engine.agents.paper.network import Network
from engine.agents.paper.problem import Problem
from engine.agents.paper.reward import observed_reward, weighted_reward
from engine.guard import Range
from engine.reward import Basis, Score, measured_score
from engine.samples import Resource
from tests.paper.support import record, shipped


def problem_of(profile):
    situation = record(profile).situations[0]
    return Problem.of(situation, profile), situation


def moves(problem, mask):
    return {(p.vm, p.resource, by) for p, by in map(problem.move, np.flatnonzero(mask)[1:])}


@pytest.mark.parametrize(("name", "count"), [("two-tier", 27), ("two-shops", 405)])
def test_the_controlled_problems_have_the_papers_states(name, count):
    states = problem_of(shipped(name))[0].listed_states
    assert len(np.unique(states, axis=0)) == len(states) == count


def test_an_action_is_one_of_the_papers_steps_within_the_hosts_memory():
    problem, situation = problem_of(shipped("heterogeneous"))
    assert problem.listed_states is None
    own = {move[1:] for move in moves(problem, problem.allowed(situation)) if move[0] == "tpc-c"}
    assert own == {("memory_mib", -256), ("vcpus", 1), ("vcpus", -1), ("weight", 256)}
    roomy = problem.allowed(replace(situation, spendable_mib=256))
    assert ("tpc-c", "memory_mib", 256) in moves(problem, roomy)


def test_what_the_guard_freezes_is_not_allowed():
    problem, situation = problem_of(shipped("heterogeneous"))
    guests = [
        replace(g, ranges={**g.ranges, Resource.VCPUS: Range(4, 4)}) for g in situation.guests
    ]
    allowed = moves(problem, problem.allowed(replace(situation, guests=tuple(guests))))
    assert {resource for _, resource, _ in allowed} == {"memory_mib", "weight"}


def test_random_states_and_valid_actions_stay_within_the_constraints():
    problem, rng = problem_of(shipped("heterogeneous"))[0], np.random.default_rng(0)
    states = problem.random_states(500, rng)
    for _ in range(20):
        states = problem.after(states, (rng.random((500, 19)) * problem.valid(states)).argmax(1))
        assert ((states >= 0) & (states <= problem.tops)).all()
        memory_mib = 512 + 256 * states[:, problem.columns(Resource.MEMORY)]
        assert memory_mib.sum(axis=1).max() == 3 * 1536


def test_a_network_learns_and_values_each_action_as_the_state_it_leads_to():
    problem, rng = problem_of(shipped("heterogeneous"))[0], np.random.default_rng(0)
    network, states = Network.untrained(problem, rng), problem.random_states(100, rng)
    targets = np.sin(states[:, 1] / 2) * states[:, 2] / 3
    for _ in range(600):
        errors = network.train(states, targets, 0.02)
    assert errors.std() < 0.1 * targets.std()
    reached = problem.after(np.tile(states[0], (19, 1)), np.arange(19))
    assert network.after_each_action(states[:1])[0] == pytest.approx(network(reached), abs=1e-4)


@pytest.mark.parametrize(
    ("second", "weight", "strict", "soft"),
    [
        (measured_score(25, 100, 0), 1, 0.5, 0.5),
        (measured_score(25, 100, 0), 4, 1.0, 1.0),
        (measured_score(25, 100, 1.1), 1, -1, 0.5 / 1.21),
        (Score(Basis.SILENT, 0.0), 1, -1, -1),
        (Score(Basis.SILENT, -3.0, 3.0), 1, -1, -1),
    ],
)
def test_the_weighted_reward(second, weight, strict, soft):
    scores = [(measured_score(100, 100, 0), 1), (second, weight)]
    assert weighted_reward(scores, "strict") == pytest.approx(strict)
    assert weighted_reward(scores, "soft") == pytest.approx(soft)


def test_with_equal_weights_it_is_the_reward_on_the_screen():
    profile = shipped("two-shops")
    situation = record(profile).situations[0]
    assert 0 < observed_reward(situation, profile, "strict") == pytest.approx(situation.reward)
    assert observed_reward(replace(situation, guests=()), profile, "strict") is None
