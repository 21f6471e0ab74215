"""Hypothesis on the reward and the guard."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.reward import estimated_score, host_reward, measured_score, sla_penalty
from engine.samples import Resource
from tests.control.machine import Machine, Vm
from tests.control.rig import MEMORY, Rig

scores, priorities = st.floats(1e-9, 1e9), st.floats(0.001, 1000)
terms = st.lists(st.tuples(scores, priorities), min_size=1, max_size=20)


def test_the_papers_formulas():
    assert (sla_penalty(200, 200), sla_penalty(300, 200), sla_penalty(300, None)) == (0, 1.5, 0)
    assert measured_score(900, 1000, 1.5).value == pytest.approx(-0.6)
    assert host_reward([(1, 1), (0.25, 1)]) == pytest.approx(0.5)
    assert host_reward([(1, 3), (0.25, 1)]) == pytest.approx(math.sqrt(0.5))
    assert host_reward([]) is None


@given(terms)
def test_the_reward_lies_between_the_scores_in_any_order(terms):
    reward = host_reward(terms)
    assert min(terms)[0] * 0.999 <= reward <= max(terms)[0] * 1.001
    assert host_reward(reversed(terms)) == pytest.approx(reward)


@given(terms, scores, priorities)
def test_a_better_score_never_lowers_the_reward(terms, score, priority):
    better, worse = (host_reward([*terms, (each, priority)]) for each in (2 * score, score))
    assert better >= worse


@given(terms, st.floats(max_value=0), priorities)
def test_one_failing_vm_makes_the_reward_minus_one(terms, score, priority):
    assert host_reward([*terms, (score, priority)]) == -1


@given(st.floats(0, 100), st.none() | st.floats(0, 1), st.booleans())
def test_an_estimate_stays_positive_and_falls_with_pressure(busy, memory, swapping):
    value = estimated_score(busy, memory, swapping).value
    assert 0 < estimated_score(busy + 0.1, memory, True).value <= value <= 1


guests = st.builds(
    Vm,
    st.just("web"),
    memory_mib=st.integers(130, 9000),
    used_mib=st.integers(1, 9000),
    vcpus=st.integers(1, 10),
    weight=st.integers(1, 65535),
    reports=st.booleans(),
    swap_mib_per_s=st.sampled_from([0, 0, 0, 1]),
)


@given(guests, st.sampled_from(Resource), st.sampled_from(["low", "high"]), st.integers(-2, 2))
def test_the_guard_passes_exactly_the_range_that_it_shows_the_agent(vm, resource, edge, past):
    rig = Rig(Machine([vm], memory_mib=10**6))
    rig.step()
    allowed, size = rig.guest("web").ranges[resource], getattr(vm, resource)
    value = getattr(allowed, edge) + past
    writes = rig.step(("web", resource, value))
    rig.close()
    assert allowed.low <= size <= allowed.high
    assert bool(writes) == (allowed.low <= value <= allowed.high and value != size)
    if writes and resource is MEMORY and value < size:
        assert vm.reports and not vm.swap_mib_per_s
        assert value >= max(1.1 * vm.used_mib, 512, size - max(size / 4, 256))
