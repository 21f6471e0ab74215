"""Rules 1 and 6: what vconf leaves alone."""

import anyio
import pytest

from engine.commands import PauseAgent, PinVm, SetMode, SetSize, UnpinVm
from engine.modes import Mode
from tests.control.machine import Vm
from tests.control.rig import MEMORY, VCPUS, WEIGHT

MOVES = [(MEMORY, 1800), (MEMORY, 2400), (VCPUS, 1), (VCPUS, 3), (WEIGHT, 200), (WEIGHT, 300)]
PRESENT = [(MEMORY, 2048), (VCPUS, 2), (WEIGHT, 256)]


def writes_of_every_move(rig, name):
    return [write for move in MOVES + PRESENT for write in rig.step((name, *move))]


@pytest.mark.parametrize("move", MOVES)
def test_a_plain_guest_takes_each_move(rig, move):
    assert rig.step(("web", *move)) == [("web", *move)]


@pytest.mark.parametrize("mode", [Mode.WATCH, Mode.ADVISE])
def test_an_agent_writes_only_in_auto_mode(make_rig, mode):
    assert not writes_of_every_move(make_rig(mode=mode), "web")


def test_watch_mode_refuses_even_the_admin(make_rig):
    rig = make_rig(mode=Mode.WATCH)
    assert "watch mode" in rig.send(SetSize("web", VCPUS, 3, confirmed=True)).message
    assert not rig.writes()


@pytest.mark.parametrize("stop", [SetMode(Mode.ADVISE), SetMode(Mode.WATCH), PauseAgent(True)])
def test_stopping_the_agent_stops_a_step_that_is_under_way(rig, stop):
    async def answer(request):
        if request["op"] == "set":
            await rig.controller.send(stop)
        return rig.machine.answer(request)

    rig.host.answer = answer
    assert rig.step(("web", VCPUS, 3), ("db", VCPUS, 3)) == [("web", VCPUS, 3)]


def test_an_agent_never_changes_dom0_and_the_admin_must_confirm(make_rig):
    rig = make_rig(Vm("Domain-0"), Vm("web"))
    assert not writes_of_every_move(rig, "Domain-0")
    assert rig.send(SetSize("Domain-0", WEIGHT, 512)).needs_confirmation
    assert rig.send(SetSize("Domain-0", WEIGHT, 512, confirmed=True)).ok


@pytest.mark.parametrize(
    ("vm", "options"),
    [
        ({"state": "paused"}, {}),
        ({"state": "migrating"}, {}),
        ({"state": "crashed"}, {}),
        ({"lies": {"name": ""}}, {}),
        ({}, {"profile": {"vm": {"web": {"managed": False}}}}),
        ({}, {"traits": {"read_only_reason": "Qubes balances this host"}}),
    ],
)
def test_nobody_writes_to_these_not_even_their_present_size(make_rig, vm, options):
    rig = make_rig(Vm("web", **vm), **options)
    name = rig.snapshot().vms[0].name
    writes_of_every_move(rig, name)
    replies = [rig.send(SetSize(name, *move, confirmed=True)) for move in MOVES + PRESENT]
    assert not rig.writes()
    assert not any(reply.ok or reply.needs_confirmation for reply in replies)
    assert set(rig.view(name).fixed) == {MEMORY, VCPUS, WEIGHT}


def test_a_table_in_the_wrong_letter_case_still_protects_its_vm(make_rig):
    rig = make_rig(profile={"vm": {"WEB": {"managed": False}}})
    assert not writes_of_every_move(rig, "web")
    assert rig.step(("db", VCPUS, 3))


@pytest.mark.parametrize("sign", ["boot id", "counter", "new id", "new vm", "came back"])
def test_a_booting_vm_is_left_alone_for_five_minutes(make_rig, sign):
    web = Vm("web", boot_id="first" if sign == "boot id" else None)
    rig = make_rig(Vm("db"), *([] if sign == "new vm" else [web]))
    if sign == "came back":
        rig.machine.vms.remove(web)
    rig.step()
    if sign == "boot id":
        web.boot_id = "second"
    elif sign == "counter":
        web.reboot()
    elif sign == "new id":
        web.id = "another"
    else:
        rig.machine.vms.append(web)
    assert rig.steps_with_a_write(("web", VCPUS, 3), steps=7) == [5]


def test_a_boot_just_before_the_run_counts(make_rig):
    rig = make_rig(Vm("web", traits={"uptime_s": 100}))
    assert rig.steps_with_a_write(("web", VCPUS, 3), steps=5) == [3]


@pytest.mark.parametrize("seen_before_the_crash", [True, False])
def test_a_restart_of_vconf_does_not_end_the_grace(make_rig, tmp_path, seen_before_the_crash):
    rig = make_rig(path=tmp_path / "state.db")
    rig.machine["web"].reboot()
    if seen_before_the_crash:
        rig.step()
    rig.start()
    assert rig.steps_with_a_write(("web", VCPUS, 3), steps=6) == [4]


@pytest.mark.parametrize("xen", [False, True])
@pytest.mark.parametrize(("resource", "value"), MOVES)
def test_a_change_outside_vconf_pins_that_resource_until_released(make_rig, resource, value, xen):
    rig = make_rig(shows_targets=xen)
    rig.machine["web"].resize(resource, value)
    wish = ("web", resource, dict(PRESENT)[resource])
    assert not rig.step(wish, times=30)
    assert list(rig.view("web").pins) == [resource]
    assert rig.store.latest_changes(1)[0].actor == "outside"
    assert rig.send(UnpinVm("web")).ok
    assert rig.step(wish) == [wish]


def test_a_weight_between_the_old_one_and_the_requested_one_is_a_persons(rig):
    rig.step(("web", WEIGHT, 1000))
    rig.machine["web"].weight = 512
    rig.step()
    assert WEIGHT in rig.view("web").pins


@pytest.mark.parametrize(("asked_mib", "person_mib"), [(1536, 2048), (3000, 2048)])
def test_a_person_who_turns_a_slow_balloon_back_is_noticed(make_rig, asked_mib, person_mib):
    rig = make_rig(Vm("web", balloon_mib_per_s=4))
    rig.step(("web", MEMORY, asked_mib))
    rig.step()
    rig.machine["web"].resize(MEMORY, person_mib)
    rig.step()
    assert MEMORY in rig.view("web").pins


def test_the_admins_change_pins_only_that_resource_for_the_time_chosen(rig):
    assert rig.send(SetSize("web", VCPUS, 4, pin_s=200)).ok
    assert rig.step(("web", VCPUS, 5), ("web", WEIGHT, 300)) == [("web", WEIGHT, 300)]
    assert rig.steps_with_a_write(("web", VCPUS, 5), steps=4) == [2]


def test_a_pin_outlives_a_reboot_with_a_new_id(rig):
    rig.send(PinVm("web"))
    rig.machine["web"].id = "another"
    rig.step(times=10)
    assert not writes_of_every_move(rig, "web")


def test_a_pin_outranks_a_rescue(rig):
    rig.step(("web", MEMORY, 1600))
    rig.send(PinVm("web", MEMORY))
    rig.machine["web"].silence()
    rig.machine["web"].reports = False
    assert not rig.step(times=5)


def test_a_pin_set_during_a_write_that_fails_is_kept(rig):
    async def answer(request):
        if request["op"] != "set":
            return rig.machine.answer(request)
        await rig.controller.send(PinVm("web", WEIGHT))
        await anyio.lowlevel.checkpoint()
        return {"ok": False}

    rig.host.answer = answer
    rig.send(SetSize("web", VCPUS, 3))
    assert list(rig.view("web").pins) == [WEIGHT]


def test_an_admins_command_that_fails_but_takes_effect_pins(rig):
    def answer(request):
        reply = rig.machine.answer(request)
        return {"ok": False, "error": "timed out"} if request["op"] == "set" else reply

    rig.host.answer = answer
    assert not rig.send(SetSize("web", VCPUS, 4)).ok
    assert not rig.step(("web", VCPUS, 3), times=10)
