import shutil

import numpy as np
import onnx
import pytest

from engine.agents.registry import AGENTS
from engine.agents.vconf.agent import VconfAgent
from engine.agents.vconf.memory_search import MemoryOptions, pack
from engine.agents.vconf.miss_curves import Point, Workload
from engine.agents.vconf.networks import INTERPLAY_FILE, MEMORY_Q_FILE, input_names, load_networks
from engine.agents.vconf.think_time import THINK_TIMES_S, chances, evidence
from engine.errors import InputError
from engine.evaluation.comparison import run_trial, summarise
from engine.profile import Profile, load_profile
from engine.samples import Resource, VmSample
from engine.shipped import shipped_folder
from tests.agents.recorded import run

WEB = {"rate": 100, "cpu_ms": 8, "vcpus": 2, "memory_mib": 2048}
DATABASE = {"rate": 40, "reads": 20, "working_set_mib": 1500, "curve": "cliff", "memory_mib": 1024}


def test_it_has_less_regret_than_both_rivals_on_validation_hosts():
    agents = {name: AGENTS[name] for name in ("vconf", "slack-rule", "usage-rule")}
    trials = [run_trial(load_profile("validation-hosts"), agents, 40, seed) for seed in range(5)]
    regret = {name: figures["regret"].mean for name, figures in summarise(trials).items()}
    assert regret["vconf"] < min(regret["slack-rule"], regret["usage-rule"])


def test_a_starved_vm_gets_vcpus_in_one_step_with_a_reason_and_a_prediction():
    episode, agent = run({"web": WEB | {"rate": 200, "vcpus": 1}}, {"web": {"sla_ms": 40}}, 5)
    first = agent.proposals[0]
    assert np.ravel(episode.late).tolist() == [True, False, False, False, False]
    assert (first.resource, first.reason) == (Resource.VCPUS, "late: vCPUs 100% busy")
    assert first.predicted.response_ms < 40
    moves = [each.move for each in agent.decisions[0].explanations["web"].alternatives]
    assert f"vCPUs 1 -> {first.value} (chosen)" in moves
    assert agent.decisions[1].explanations["web"].actual.response_ms == episode.response_ms[1][0]


def test_memory_crosses_a_cliff_although_all_of_it_is_handed_out():
    goals = {"web": {"sla_ms": 50}, "db": {"sla_ms": 25}}
    episode, _ = run({"web": WEB, "db": DATABASE}, goals)
    assert episode.late[0] == [False, True]
    assert not np.any(episode.late[12:])
    assert sum(episode.refusals) == 0


def test_a_calm_host_is_left_alone():
    vms = {"idle": {"rate": 0.1}, "web": WEB}
    for hidden in ([], ["performance"]):
        _, agent = run(vms, {"web": {"sla_ms": 100}}, hidden=hidden, memory_mib=8192)
        assert not [each for each in agent.proposals if each.resource is not Resource.VCPUS]
        assert len(agent.proposals) <= 1


def test_a_host_that_is_too_small_serves_by_priority_and_says_so():
    vms = {name: WEB | {"rate": 180} for name in ("gold", "tin")}
    goals = {"gold": {"sla_ms": 80, "priority": 4}, "tin": {"sla_ms": 80}}
    episode, _ = run(vms, goals, 30, cpus=2)
    assert episode.late[10:] == [[False, True]] * 20
    assert all(episode.said_too_small[10:])
    assert sum(episode.changes[10:]) <= 2


def test_a_vm_at_its_cap_gets_no_more_vcpus(monkeypatch):
    def capped(*fields, **named):
        return VmSample(*fields, **named, cap_cpus=0.5)

    monkeypatch.setattr("engine.simulator.host.VmSample", capped)
    episode, agent = run({"web": WEB | {"rate": 200, "vcpus": 1}}, {"web": {"sla_ms": 40}}, 3)
    assert all(map(all, episode.late))
    assert not [each for each in agent.proposals if each.resource is Resource.VCPUS]


def test_vcpus_that_make_a_late_vm_slower_are_taken_back():
    costly = WEB | {"rate": 80, "vcpus": 1, "vcpu_cost": 1}
    episode, agent = run({"web": costly}, {"web": {"sla_ms": 15}}, 6, pooling=1)
    added, undone = [each for each in agent.proposals if each.resource is Resource.VCPUS]
    assert episode.response_ms[1][0] > 1.5 * episode.response_ms[0][0]
    assert added.value > 1
    assert (undone.value, undone.reason) == (1, "undone: the last change made it slower")


def test_full_cpus_are_rationed_when_every_weight_is_already_at_its_highest():
    def shop(clients):
        return {"clients": clients, "think": 1, "cpu_ms": 10, "vcpus": 4, "weight": 2048}

    goals = {"strict": {"sla_ms": 150}, "patient": {"sla_ms": 900}}
    episode, _ = run({"strict": shop(280), "patient": shop(180)}, goals, 10, cpus=4)
    assert episode.late[0] == [True, False]
    assert not np.any(episode.late[5:])


def test_with_no_disk_counters_memory_goes_to_the_vm_that_slows_them_all():
    victim = {"rate": 20, "writes": 2, "memory_mib": 2048}
    vms = {"db": DATABASE | {"rate": 120}, "a": victim, "b": victim}
    goals = {name: {"sla_ms": 40} for name in vms}
    episode, _ = run(vms, goals, 12, hidden=["disk"], disk_iops=1000)
    assert all(episode.late[0])
    assert not np.any(episode.late[8:])


def test_with_no_probe_a_mostly_idle_vm_gets_no_more_vcpus():
    vms = {"busy": WEB | {"rate": 200, "vcpus": 2}, "quiet": WEB | {"rate": 35, "vcpus": 1}}
    _, agent = run(vms, {}, 10, cpus=4, hidden=["performance"], noise=0.1)
    assert [each.vm for each in agent.proposals if each.resource is Resource.VCPUS] == ["busy"]


def test_vms_may_come_and_go():
    phases = [{"duration": "3m", "vm": {"late": {"present": False}}}, {"duration": "12m"}]
    vms = {"web": WEB, "late": WEB | {"rate": 200, "vcpus": 1}}
    episode, agent = run(vms, {"late": {"sla_ms": 40}}, 17, phase=phases)
    assert [set(each.explanations) for each in agent.decisions[::8]] == [{"web"}, set(vms), {"web"}]
    assert (episode.late[4][1], episode.late[14][1]) == (True, False)


def test_what_it_learned_survives_a_restart_and_damage_is_noticed():
    _, agent = run({"web": WEB, "db": DATABASE}, {"db": {"sla_ms": 25}}, 8)
    resumed = VconfAgent(Profile())
    resumed.load(agent.dump())
    assert resumed.dump() == agent.dump() != VconfAgent(Profile()).dump()
    with pytest.raises(ValueError, match="JSON"):
        resumed.load(agent.dump()[:-9])


def test_no_forbidden_size_is_shown_with_a_value():
    db = DATABASE | {"curve": "linear", "memory_mib": 1500, "max_memory_mib": 1500}
    _, agent = run({"db": db}, {"db": {"sla_ms": 30}}, 3)
    pages = (page for each in agent.decisions for page in each.explanations.values())
    assert min(each.q_value for page in pages for each in page.alternatives) > -10


def test_it_predicts_an_admins_change():
    episode, agent = run({"web": WEB}, {"web": {"sla_ms": 500}}, 3)
    assert agent.predict("web", Resource.VCPUS, 1).response_ms > 1.5 * episode.response_ms[-1][0]
    assert agent.predict("web", Resource.MEMORY, 1900).throughput == pytest.approx(100, rel=0.1)
    assert agent.predict("nobody", Resource.VCPUS, 1) is None


def test_a_model_with_other_inputs_is_refused(tmp_path):
    shutil.copy(shipped_folder("models") / "reward.onnx", tmp_path)
    model = onnx.load(shipped_folder("models") / "q.onnx")
    onnx.helper.set_model_props(model, {"inputs": "lateness,phase_of_the_moon"})
    onnx.save(model, tmp_path / "q.onnx")
    with pytest.raises(InputError, match=r"q\.onnx has other inputs.*vconf train"):
        VconfAgent(Profile(models=tmp_path))


@pytest.mark.parametrize("more", [(), ("q-cpu.onnx", "q-memory.onnx")])
def test_a_folder_with_only_some_networks_takes_the_others_as_shipped(tmp_path, more):
    for file in ("reward.onnx", "q.onnx", *more):
        shutil.copy(shipped_folder("models") / file, tmp_path)
    own, shipped = load_networks(tmp_path), load_networks(shipped_folder("models"))
    for name, file in (("memory_q", MEMORY_Q_FILE), ("interplay", INTERPLAY_FILE)):
        rows = np.ones((1, len(input_names()[file])), np.float32)
        assert (getattr(own, name)(rows) == getattr(shipped, name)(rows)).all()
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match=r"cannot read the model .*reward\.onnx"):
        load_networks(tmp_path / "empty")


def test_two_measurements_narrow_the_belief_about_memory():
    def reads_at_double(*points):
        workload = Workload(300, [Point([size] * 3, np.log(reads)) for size, reads in points])
        belief = workload.belief()
        return np.exp((belief.weights * belief.log_reads(np.full(3, 0.4))).sum())

    assert reads_at_double((-1.0, 12), (-0.3, 3)) < 1.5
    assert reads_at_double((-1.0, 1), (-0.3, 1)) > 0.8


def test_throughput_that_follows_response_time_reveals_the_think_time():
    figures = (0.4, 0.1, np.log((0.3 + 0.4) / (0.3 + 0.1)), 0.02)
    assert THINK_TIMES_S[chances(evidence(*map(np.array, figures))).argmax()] == 0.3


def test_packing_takes_from_the_cheapest_donor_and_only_what_exists():
    def options(sizes, values):
        return MemoryOptions(np.array(sizes, float), np.array(values, float), None, None)

    needy = options([1024, 1280, 2048], [0, 0.3, 1])
    cheap, dear = options([1024, 768], [0, -0.01]), options([1024, 768], [0, -0.2])
    assert pack([needy, dear, cheap], 0, 32) == [1, 0, 1]
    assert pack([needy, dear, cheap], 512, 32) == [2, 1, 1]
    assert pack([needy, dear, cheap], -512, 32) == [0, 0, 0]
