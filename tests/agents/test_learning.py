import json

import numpy as np
import pytest

from engine.agents.vconf.agent import VconfAgent
from engine.agents.vconf.cpu_search import CpuSearch
from engine.agents.vconf.scenes import Look, Scene, with_present_first
from engine.agents.vconf.taboos import Interval, blame
from engine.profile import Profile
from engine.samples import Resource
from tests.agents.test_vconf import DATABASE, WEB, run

MEMORY, VCPUS, WEIGHT = Resource
FORMAT_1 = """{"format": 1, "best_io_latency_s": 0.004, "vms": {"db": {"scale_mib": 1024.0,
  "cache_mib": [1189.5, 994.1, 856.7], "recognised": false, "noise": 0.06, "volatility": 0.04,
  "workloads": [{"used_mib": 300.0, "steps": 2, "points": [
    {"log_cache": [-0.35, -0.35, -0.35], "log_reads": 3.01, "age": 1.0},
    {"log_cache": [0.05, -0.15, -0.25], "log_reads": 2.95, "age": 0.0}]}],
  "trend": 0.01, "peak_log_use": -1.39, "peak_used_mib": 300.0, "fatigue": 1.0, "steps": 2,
  "think_evidence": [0.1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], "late_steps": 2, "on_time_steps": 0,
  "absent_steps": 0, "intended": {"memory_mib": 1920},
  "last": {"sizes": {"memory_mib": 1536, "vcpus": 2, "weight": 256}, "log_use": -1.4,
    "log_throughput": 3.67, "log_response": -2.37, "log_reads": 2.95, "saturated": false},
  "taboos": {"vcpus": {"size": 2, "is_floor": true, "steps_left": 4}},
  "intended_effect": {"response_ms": 56.7, "throughput": 41.57},
  "predicted": {"response_ms": 57.44, "throughput": 42.19},
  "actual": {"response_ms": 93.28, "throughput": 39.38}}}}"""


def holds_all_of(new, old):
    if isinstance(old, dict):
        return all(holds_all_of(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return all(holds_all_of(*pair) for pair in zip(new, old, strict=True))
    return new == old


def test_format_1_opens_whole_and_is_built_on():
    agent = VconfAgent(Profile())
    agent.load(FORMAT_1.encode())
    assert holds_all_of(json.loads(agent.dump()), json.loads(FORMAT_1))
    _, agent = run({"db": DATABASE}, {"db": {"sla_ms": 25}}, 3, learned=FORMAT_1.encode())
    assert json.loads(agent.dump())["vms"]["db"]["steps"] == 5


def look(throughput=100, response_s=0.02, cpu_s=0.01, used_mib=500):
    return Look(used_mib, throughput * cpu_s, throughput, response_s, response_s > 0.1, 0.01)


@pytest.mark.parametrize(
    ("now", "differs"),
    [
        (look(throughput=108), False),
        (look(throughput=20, response_s=2), False),  # its clients are only waiting
        (look(throughput=50), True),
        (look(throughput=200, response_s=2), True),
        (look(cpu_s=0.02), True),
        (look(used_mib=900), True),
    ],
)
def test_a_workload_is_told_by_its_load_and_costs_not_by_how_it_is_served(now, differs):
    assert now.differs_from(look()) is differs


def test_a_scene_needs_many_vms_to_change_and_is_known_when_it_returns():
    day = {f"vm{index}": look() for index in range(6)}
    one_off = day | {"vm0": look(300)}
    night = day | {name: look(30) for name in ("vm0", "vm1", "vm2")}
    strangers = {"new": look()}
    scenes, numbers = [Scene()], []
    for looks in (day, one_off, day, night, night, night, one_off, night, strangers):
        scenes = with_present_first(scenes, looks, 4)
        scenes[0].note(looks)
        numbers.append(scenes[0].number)
    assert numbers == [0, 0, 0, 1, 1, 1, 0, 1, 1]


def test_a_workload_that_returns_is_served_as_fast_as_the_guard_allows_and_the_reason_says_so():
    def busy(name):
        quiet = {"rate": 10, "working_set_mib": 200}
        return {"duration": "15m", "vm": {other: quiet for other in "ab" if other != name}}

    database = DATABASE | {"memory_mib": 1400, "max_memory_mib": 4096, "warm": "20s"}
    goals = {name: {"sla_ms": 25} for name in "ab"}
    episode, agent = run({"a": database, "b": database}, goals, 60, phase=[busy("a"), busy("b")])
    late_steps = np.any(episode.late, axis=1).reshape(4, 15).sum(axis=1)
    assert late_steps[2:].tolist() == [3, 3]  # a quarter of the other's memory in each step
    assert any("a workload seen before" in each.reason for each in agent.proposals)


def test_memory_that_cured_a_vm_is_not_taken_back_for_a_neighbours_headroom():
    quiet = {"rate": 10, "working_set_mib": 200}
    phases = [{"duration": "10m", "vm": {"a": quiet}}, {"duration": "50m", "vm": {"b": quiet}}]
    database = DATABASE | {"memory_mib": 1400, "max_memory_mib": 4096, "warm": "20s"}
    goals = {name: {"sla_ms": 25} for name in "ab"}
    episode, _ = run({"a": database, "b": database}, goals, 60, phase=phases)
    assert episode.late[10] == [True, False]
    assert np.sum(episode.late[16:]) == 0


def test_a_vm_that_stays_late_gets_memory_from_donors_that_look_risky():
    donor = {"rate": 300, "reads": 0.2, "reads_floor": 1, "memory_mib": 900, "used_memory_mib": 500}
    vms = {"db": DATABASE | {"working_set_mib": 1000}, "a": donor, "b": donor}
    goals = {"db": {"sla_ms": 25}, "a": {"sla_ms": 60}, "b": {"sla_ms": 60}}
    episode, _ = run(vms, goals, 25)
    assert episode.late[0][0]
    assert not np.any(episode.late[20:])


@pytest.mark.parametrize(("jammed", "blamed"), [(False, [MEMORY, VCPUS]), (True, [])])
def test_no_change_is_blamed_for_a_neighbours_jam(jammed, blamed):
    last = Interval({MEMORY: 2048, VCPUS: 2}, 0, 4, -4, -2, False)
    now = Interval({MEMORY: 1536, VCPUS: 4}, 0, 4, -1, -2, False)
    assert [each for each, _ in blame([MEMORY, VCPUS], last, now, jammed, 12)] == blamed
    now.log_reads = 1
    assert [each for each, _ in blame([MEMORY, VCPUS], last, now, jammed, 12)] == [MEMORY]


def test_refining_a_plan_starts_from_that_plan_even_outside_the_fence(monkeypatch):
    searches, original = [], CpuSearch.run
    monkeypatch.setattr(CpuSearch, "run", lambda self: searches.append(self) or original(self))
    run({"web": WEB | {"rate": 300, "vcpus": 3}}, {"web": {"sla_ms": 10}}, 1)
    options = searches[0]._options(np.array([1.0]), np.array([16.0]))
    assert (options.vcpus[0], options.weight[0]) == (1, 16)
