"""CPU pools divide the CPUs, but all of them share the host's memory."""

from dataclasses import replace

import numpy as np

from tests.agents.recorded import Recorded, run
from tests.agents.test_vconf import DATABASE


class PoolForEach(Recorded):
    """Sees every VM in a CPU pool of its own. The hosts below have CPUs to spare."""

    def decide(self, situation):
        def apart(vm):
            return replace(vm, sample=replace(vm.sample, cpu_pool=vm.name))

        host = replace(situation.observation, vms=tuple(map(apart, situation.observation.vms)))
        guests = (replace(each, observation=apart(each.observation)) for each in situation.guests)
        return super().decide(replace(situation, observation=host, guests=tuple(guests)))


def test_a_late_vm_gets_memory_from_other_pools_as_soon_as_from_its_own():
    donor = {"rate": 300, "reads": 0.2, "reads_floor": 1, "memory_mib": 900, "used_memory_mib": 500}
    vms = {"db": DATABASE | {"working_set_mib": 1000}, "a": donor, "b": donor}
    goals = {"db": {"sla_ms": 25}, "a": {"sla_ms": 60}, "b": {"sla_ms": 60}}
    together, apart = (
        np.sum(run(vms, goals, 25, agent_type=each)[0].late) for each in (Recorded, PoolForEach)
    )
    assert 0 < apart <= together + 1


def test_a_higher_priority_gets_memory_that_a_vm_in_another_pool_needs():
    database = DATABASE | {"memory_mib": 1400, "max_memory_mib": 4096, "warm": "20s"}
    vms = {"main": database, "other": database | {"working_set_mib": 1000, "rate": 10}}
    goals = {"main": {"sla_ms": 25, "priority": 4}, "other": {"sla_ms": 25}}
    episode, _ = run(vms, goals, 25, agent_type=PoolForEach)
    assert episode.late[0] == [True, False]
    assert not any(late[0] for late in episode.late[4:])
