"""Advice, undo, restore, alerts, the journal, and agents that misbehave."""

import numpy as np
import pytest

from engine.agents.interface import Decision
from engine.changes import Effect, Proposal
from engine.commands import AnswerAdvice, PauseAgent, PinVm, Restore, SetSize, Undo
from engine.modes import Mode
from engine.step_json import step_line
from tests.control.machine import Vm
from tests.control.rig import MEMORY, VCPUS, WEIGHT, WishfulAgent, journal_in

NO_RESERVE = {"host": {"reserve_memory_mib": 0}}


def sizes(rig):
    return [(vm.memory_mib, vm.vcpus, vm.weight) for vm in rig.machine.vms]


def test_accepted_advice_shrinks_before_it_grows_and_pins_nothing(make_rig):
    rig = make_rig(memory_mib=4096, profile=NO_RESERVE, mode=Mode.ADVISE)
    rig.step(("db", MEMORY, 2560), ("web", MEMORY, 1536))
    assert [(each.applied, each.refusal) for each in rig.report.changes] == [(False, None)] * 2
    assert rig.send(AnswerAdvice(True)).ok
    assert rig.writes() == [("web", MEMORY, 1536), ("db", MEMORY, 2560)]
    assert not rig.view("web").pins and not rig.snapshot().advice


def test_advice_that_the_guard_would_refuse_is_not_offered(make_rig):
    rig = make_rig(mode=Mode.ADVISE)
    rig.step(("web", MEMORY, 100), ("db", VCPUS, 3))
    assert [each.vm for each in rig.snapshot().advice] == ["db"]


@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda rig: rig.send(AnswerAdvice(False)),
        lambda rig: rig.send(PinVm("web")),
        lambda rig: rig.step(("web", MEMORY, 1700)),
        lambda rig: rig.machine["web"].resize(MEMORY, 4096),
        lambda rig: setattr(rig.machine["web"], "used_mib", 1900),
        lambda rig: rig.machine.vms.pop(0),
    ],
)
def test_advice_that_has_been_overtaken_is_not_carried_out(make_rig, meanwhile):
    rig = make_rig(mode=Mode.ADVISE)
    rig.step(("web", MEMORY, 1600))
    (advice,) = rig.snapshot().advice
    meanwhile(rig)
    assert not rig.send(AnswerAdvice(True, given_at_s=advice.time_s)).ok
    assert not rig.writes()


def test_a_paused_agent_neither_acts_nor_advises(rig):
    rig.send(PauseAgent(True))
    assert not rig.step(("web", VCPUS, 3)) and not rig.report.changes
    rig.send(PauseAgent(False))
    assert rig.step(("web", VCPUS, 3))


def test_undo_takes_back_the_latest_change_and_pins(rig):
    assert not rig.send(Undo()).ok
    rig.step(("web", VCPUS, 3), ("db", WEIGHT, 300))
    assert rig.send(Undo("web")).ok
    assert sizes(rig) == [(2048, 2, 256), (2048, 2, 300)]
    assert list(rig.view("web").pins) == [VCPUS]


def test_a_misspelt_vm_gets_the_nearest_name(rig):
    assert "did you mean 'web'" in rig.send(SetSize("wbe", VCPUS, 3)).message


def test_restore_brings_back_the_first_sizes_after_a_restart_and_leaves_auto(make_rig, tmp_path):
    rig = make_rig(memory_mib=4096, path=tmp_path / "state.db")  # found with no reserve left
    found = sizes(rig)
    for size in (1536, 1152, 864):
        rig.step(("web", MEMORY, size), ("db", MEMORY, 4000), ("web", VCPUS, 1), ("db", WEIGHT, 9))
    rig.start()
    rig.step()
    assert rig.send(Restore()).ok
    assert sizes(rig) == found and rig.controller.mode is Mode.ADVISE
    assert rig.store.items["mode"] == b"advise"
    assert rig.send(Restore()).message == "every VM has its found size"


def test_restore_asks_before_it_squeezes_a_guest_that_has_grown(rig):
    rig.step(("web", MEMORY, 4096), ("db", VCPUS, 3))
    rig.machine["web"].used_mib = 3000
    assert rig.send(Restore()).needs_confirmation and len(rig.writes()) == 2
    assert rig.send(Restore(confirmed=True)).ok


def test_restore_calls_off_a_request_that_has_not_landed(make_rig):
    rig = make_rig(Vm("web", balloon_mib_per_s=0))
    rig.step(("web", MEMORY, 1600))
    rig.send(Restore())
    assert rig.machine["web"].target_mib == 2048


def test_the_found_size_survives_a_crash_before_any_change(make_rig, tmp_path):
    rig = make_rig(path=tmp_path / "state.db")
    rig.machine["web"].vcpus = 4
    rig.start()
    assert VCPUS in rig.view("web").pins
    rig.send(Restore())
    assert rig.machine["web"].vcpus == 2


def test_a_change_is_on_disk_before_the_host_hears_of_it(make_rig, tmp_path):
    rig, seen = make_rig(path=tmp_path / "state.db"), []

    def answer(request):
        seen.extend(journal_in(rig.path) if request["op"] == "set" else ())
        return rig.machine.answer(request)

    rig.host.answer = answer
    rig.machine["web"].refuses = True
    rig.step(("web", VCPUS, 3))
    (entry,) = seen
    assert [entry[key] for key in ("actor", "reason", "old", "new")] == ["agent", "wished", 2, 3]
    (entry,) = journal_in(rig.path)
    assert not entry["applied"] and "refused" in entry["refusal"]


def test_an_alert_is_announced_once_and_again_if_it_comes_back(make_rig):
    rig = make_rig(web := Vm("web", response_ms=500), profile={"vm": {"web": {"sla_ms": 100}}})
    rig.step(times=2)
    assert not rig.alerts
    rig.step(times=5)
    web.response_ms = 20
    rig.step()
    assert not rig.alerts
    web.response_ms = 500
    rig.step(times=3)
    assert [alert.message for alert in rig.announced] == ["web keeps missing its SLA"] * 2


@pytest.mark.parametrize(
    ("trouble", "alerts"),
    [
        (lambda rig: rig.machine["web"].silence(), {("probe", "web")}),
        (lambda rig: rig.machine.vms.pop(), {("gone", "db")}),
        (lambda rig: rig.machine["db"].reboot(), {("rebooted", "db")}),
        (lambda rig: rig.machine.vms.append(Vm("new")), set()),
        (lambda rig: setattr(rig.agent, "too_small", True), {("too-small", None)}),
        (lambda rig: rig.machine.lies.update(cpus="many"), {("unreadable", None)}),
        (lambda rig: rig.host.traits.update(trips_a_parser=1), {("unreadable", None)}),
        (lambda rig: rig.host.traits.update(warnings=("autoballoon",)), {("host", None)}),
        (lambda rig: vars(rig.machine["web"]).update(state="paused", reports=False), set()),
    ],
)
def test_each_trouble_has_its_alert(make_rig, trouble, alerts):
    rig = make_rig(profile={"vm": {"web": {}}})
    trouble(rig)
    rig.step(times=3)
    assert rig.alerts == alerts


def test_a_table_that_matches_no_vm_is_reported_from_the_start(make_rig):
    (alert,) = make_rig(profile={"vm": {"webb": {}}}).snapshot().alerts
    assert alert.message == "[vm.webb] matches no VM; did you mean 'web'?"


class BrokenAgent(WishfulAgent):
    def predict(self, vm, resource, value):
        raise KeyError(vm)

    def dump(self):
        raise MemoryError


@pytest.mark.parametrize(
    "wish",
    [("web", VCPUS, float("nan")), ("web", VCPUS, "3"), ("web", "disks", 3), ("web", VCPUS)],
)
def test_an_agent_that_fails_costs_one_step_and_no_rescue(make_rig, wish):
    rig = make_rig(agent=BrokenAgent())
    rig.step(("db", VCPUS, 1))
    rig.machine["db"].silence()
    assert rig.step(wish) == [("db", VCPUS, 2)]
    assert rig.alerts == {("agent", None)}
    assert rig.step(("web", VCPUS, 3)) and rig.send(SetSize("web", WEIGHT, 300)).ok
    rig.controller.save()
    assert "agent rig" not in rig.store.items


def test_numpys_numbers_reach_the_host_and_the_json_as_plain_ones(rig):
    effect = Effect(np.float32("inf"), np.float32(5))
    rig.agent.decide = lambda _: Decision((Proposal("web", VCPUS, np.int64(3), "why", effect),))
    ((_, _, value),) = rig.step()
    assert type(value) is int
    assert '"predicted_response_ms": null, "predicted_throughput": 5.0' in step_line(rig.report)
