"""Hosts on which some VM stays late, whatever the agent does."""

import numpy as np
import pytest

from engine.samples import Resource
from tests.agents.recorded import run
from tests.agents.test_vconf import DATABASE

GROWABLE = DATABASE | {"memory_mib": 1400, "max_memory_mib": 4096}


@pytest.mark.parametrize("warm", ["20s", "120s"])
@pytest.mark.parametrize("other_working_set_mib", [800, 1000, 1400])
def test_with_memory_for_only_one_the_higher_priority_gets_it_and_keeps_it(
    warm, other_working_set_mib
):
    main = GROWABLE | {"warm": warm}
    vms = {"main": main, "other": main | {"working_set_mib": other_working_set_mib, "rate": 10}}
    goals = {"main": {"sla_ms": 25, "priority": 4}, "other": {"sla_ms": 25}}
    late = np.array(run(vms, goals, 40)[0].late)
    assert late[0, 0]
    assert not late[5:, 0].any()


def test_memory_does_not_go_to_and_fro_between_vms_that_both_lack_it():
    hungry = GROWABLE | {"working_set_mib": 3000, "curve": "linear", "rate": 60}
    goals = {name: {"sla_ms": 25} for name in "abc"}
    episode, agent = run(dict.fromkeys(goals, hungry), goals, 60, disk_iops=1500)
    assert np.all(episode.late)
    assert sum(episode.changes[20:]) < 40
    for name in goals:
        moves = [
            (step, each.value)
            for step, decision in enumerate(agent.decisions)
            for each in decision.proposals
            if (each.vm, each.resource) == (name, Resource.MEMORY)
        ]
        steps, sizes_mib = np.array(moves).T
        grown, cut = (steps[1:][sign * np.diff(sizes_mib) > 0] for sign in (1, -1))
        assert not any(0 < later - step <= 12 for step in grown for later in cut if later > 30)


def test_an_sla_that_is_out_of_reach_does_not_keep_memory_from_a_vm_that_comes_to_need_it():
    quiet = {"rate": 10, "working_set_mib": 200}
    phases = [{"duration": "30m", "vm": {"db": quiet}}, {"duration": "20m"}]
    vms = {"db": GROWABLE | {"warm": "20s"}, "hopeless": GROWABLE | {"rate": 10, "curve": "zipf"}}
    goals = {"db": {"sla_ms": 25}, "hopeless": {"sla_ms": 0.1}}
    late = np.array(run(vms, goals, 50, phase=phases)[0].late)
    assert late[:, 1].all()
    assert not late[35:, 0].any()
