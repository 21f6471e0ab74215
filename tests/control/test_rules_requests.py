"""Rules 4 and 5: spend only what is seen to be free, and read every change back."""

from itertools import pairwise

import pytest

from engine import actuator
from engine.commands import SetSize, StepNow
from tests.control.machine import Machine, Vm
from tests.control.rig import MEMORY, VCPUS, WEIGHT, Rig

NO_RESERVE = {"host": {"reserve_memory_mib": 0}}
SWAP = ("db", MEMORY, 2560), ("web", MEMORY, 1536)


def full_host(make_rig, free_mib=0, **web):
    return make_rig(Vm("web", **web), Vm("db"), memory_mib=4096 + free_mib, profile=NO_RESERVE)


def test_shrink_then_confirm_then_grow(make_rig):
    rig = full_host(make_rig)
    assert rig.step(*SWAP) == list(reversed(SWAP))
    assert [each["op"] for each in rig.host.requests[-3:]] == ["set", "observe", "set"]


def test_growth_waits_for_a_slow_balloon_and_is_not_called_refused(make_rig):
    rig = full_host(make_rig, balloon_mib_per_s=5)
    assert rig.step(*SWAP) == [SWAP[1]]
    assert [change.applied for change in rig.report.changes] == [True]
    assert rig.step(SWAP[0]) == [("db", MEMORY, 2048 + 300)]
    assert rig.step(SWAP[0]) == [SWAP[0]]


def test_on_a_real_clock_growth_follows_as_soon_as_the_balloon_has_moved(monkeypatch):
    monkeypatch.setattr(actuator, "CONFIRM_POLL_S", 0.001)
    machine = Machine([Vm("web", balloon_mib_per_s=200), Vm("db")], 4096, virtual_clock=False)

    def answer(request):
        machine.run(1)
        return machine.answer(request)

    rig = Rig(machine, NO_RESERVE | {"interval": "1h", "sample_interval": "1h"}, answer=answer)
    rig.send(StepNow())
    assert rig.step(*SWAP) == list(reversed(SWAP))
    rig.close()


def test_no_growth_on_a_host_that_cannot_be_read_again(make_rig):
    rig = full_host(make_rig, free_mib=1000)

    def answer(request):
        broken = request["op"] == "observe" and rig.writes()
        return {"ok": False} if broken else rig.machine.answer(request)

    rig.host.answer = answer
    assert rig.step(*SWAP) == [SWAP[1]]


@pytest.mark.parametrize(
    ("host_mib", "profile", "reserve_mib"),
    [(8000, {}, 400), (4800, {}, 256), (8000, {"host": {"reserve_memory_mib": "1G"}}, 1024)],
)
def test_the_reserve_is_kept_unless_the_admin_confirms(make_rig, host_mib, profile, reserve_mib):
    rig = make_rig(memory_mib=host_mib, profile=profile)
    rig.step(("web", MEMORY, 8000), ("db", MEMORY, 8000), times=2)
    assert rig.machine.free_mib == reserve_mib
    assert rig.send(SetSize("db", MEMORY, 2049)).needs_confirmation
    assert not rig.send(SetSize("db", MEMORY, 2049 + reserve_mib, confirmed=True)).ok
    assert rig.send(SetSize("db", MEMORY, 2048 + reserve_mib, confirmed=True)).ok


@pytest.mark.parametrize("balloon_mib_per_s", [0, 1, 15.5])
@pytest.mark.parametrize("counter_resets", [False, True])
def test_memory_promised_to_a_slow_guest_is_not_spent_again(
    make_rig, balloon_mib_per_s, counter_resets
):
    rig = full_host(make_rig, free_mib=1000, balloon_mib_per_s=balloon_mib_per_s, boot_id=None)
    assert rig.step(("web", MEMORY, 3048))
    if counter_resets:
        rig.machine["web"].cpu_seconds = 0
    assert not rig.step(("db", MEMORY, 2100), times=5)


@pytest.mark.parametrize("back_to_mib", [2048, 2047])
def test_a_growth_stays_promised_when_taking_it_back_fails(make_rig, back_to_mib):
    rig = full_host(make_rig, free_mib=1000, balloon_mib_per_s=0, offset_mib=68)
    assert rig.step(("web", MEMORY, 3048))
    rig.machine["web"].refuses = True
    assert not rig.send(SetSize("web", MEMORY, back_to_mib, confirmed=True)).ok
    assert not rig.step(("db", MEMORY, 2300), times=5)
    assert not any("2048, not the 2048" in alert.message for alert in rig.announced)


@pytest.mark.parametrize("xen", [False, True])
def test_a_withdrawal_that_fails_is_made_again(make_rig, xen):
    rig = make_rig(web := Vm("web", balloon_mib_per_s=0), shows_targets=xen)
    assert rig.step(("web", MEMORY, 1600))
    web.used_mib, web.refuses = 1800, True
    assert rig.step() == [("web", MEMORY, 2048)] and web.target_mib == 1600
    web.refuses = False
    assert rig.step(times=6) == [("web", MEMORY, 2048)] and web.target_mib == 2048
    assert not rig.view("web").pins


def test_memory_that_a_person_promised_is_not_spent(make_rig):
    rig = full_host(make_rig, free_mib=1000, balloon_mib_per_s=0)
    rig.host.shows_targets = True
    rig.machine["web"].target_mib = 3048
    assert not rig.step(("db", MEMORY, 2100))


def test_more_free_memory_than_the_host_has_left_is_not_believed(make_rig):
    rig = full_host(make_rig)
    rig.machine.lies = {"free_memory_mib": 4000}
    assert not rig.step(("db", MEMORY, 2100))


@pytest.mark.parametrize("name", ["web", "Domain-0"])
@pytest.mark.parametrize("state", ["running", "paused", "migrating", "stopping"])
def test_a_vm_shown_with_no_memory_still_holds_what_it_had(make_rig, name, state):
    rig = make_rig(Vm(name), Vm("db"), memory_mib=4096, profile=NO_RESERVE)
    rig.machine[name].lies = {"memory_mib": 0, "state": state}
    rig.machine.lies = {"free_memory_mib": 2048}
    assert not rig.step(("db", MEMORY, 2100))


def test_the_memory_of_a_vm_that_has_gone_is_kept_for_an_hour(make_rig):
    rig = full_host(make_rig)
    web = rig.machine["web"]
    web.state = "stopping"
    web.resize(MEMORY, 100)
    assert not rig.step(("db", MEMORY, 3000))
    rig.machine.vms.remove(web)
    assert rig.steps_with_a_write(("db", MEMORY, 3000), steps=62) == [60]


def test_a_confirmed_change_that_a_person_takes_back_after_a_crash_is_pinned(make_rig, tmp_path):
    rig = make_rig(path=tmp_path / "state.db")
    assert rig.step(("web", VCPUS, 4))
    rig.step()
    rig.machine["web"].resize(VCPUS, 2)
    rig.start()
    rig.step()
    assert list(rig.view("web").pins) == [VCPUS]


def test_a_vm_that_goes_after_a_crash_is_owed_what_it_was_growing_to(make_rig, tmp_path):
    vms = Vm("web", balloon_mib_per_s=10), Vm("db")
    rig = make_rig(*vms, memory_mib=5096, profile=NO_RESERVE, path=tmp_path / "state.db")
    assert rig.step(("web", MEMORY, 3048))
    rig.step()
    rig.machine.vms.remove(rig.machine["web"])
    rig.start()
    assert not rig.step(("db", MEMORY, 2100))


def test_a_size_that_a_booting_vm_took_outlives_a_crash(make_rig, tmp_path):
    rig = make_rig(memory_mib=5096, profile=NO_RESERVE, path=tmp_path / "state.db")
    web = rig.machine["web"]
    web.reboot()
    rig.step()
    web.resize(MEMORY, 3048)
    rig.step()
    rig.machine.vms.remove(web)
    rig.start()
    assert not rig.step(("db", MEMORY, 2100))


@pytest.mark.parametrize("fault", ["ignores", "refuses"])
@pytest.mark.parametrize(
    "move", [(MEMORY, 1600), (MEMORY, 2400), (VCPUS, 1), (VCPUS, 3), (WEIGHT, 200), (WEIGHT, 300)]
)
def test_a_guest_that_does_not_comply_is_named_and_retried_ever_less_often(make_rig, fault, move):
    rig = make_rig(Vm("web", **{fault: True}))
    tries = rig.steps_with_a_write(("web", *move), steps=45)
    waited = 2 if fault == "ignores" else 0  # before vconf can know
    backoffs = [later - earlier - waited for earlier, later in pairwise(tries)]
    assert len(backoffs) >= 3
    assert all(later == 2 * earlier for earlier, later in pairwise(backoffs))
    assert ("stuck", "web") in {(alert.kind, alert.vm) for alert in rig.announced}
    assert not rig.view("web").pins


def test_requests_that_are_ignored_in_both_directions_are_not_a_persons_change(make_rig):
    rig = make_rig(Vm("web", offset_mib=68, ignores=True), shows_targets=True)
    rig.step(("web", MEMORY, 1600))
    rig.step(("web", MEMORY, 2500))
    rig.step()
    assert not rig.view("web").pins


def test_a_refused_growth_does_not_hold_memory_for_ever(make_rig):
    rig = full_host(make_rig, free_mib=1000, refuses=True)
    rig.step(("web", MEMORY, 3048))
    assert rig.steps_with_a_write(("db", MEMORY, 3048), steps=4) == [1]
    assert not rig.alerts


def test_a_guest_that_complies_late_is_neither_stuck_nor_pinned(make_rig):
    rig = make_rig(Vm("web", balloon_mib_per_s=0))
    rig.step(("web", MEMORY, 1600), times=4)
    assert rig.alerts == {("stuck", "web")}
    rig.machine["web"].balloon_mib_per_s = None
    rig.step()
    assert not rig.alerts and not rig.view("web").pins


def test_a_growth_under_way_is_not_lowered_or_asked_for_again(make_rig):
    rig = make_rig(Vm("web", balloon_mib_per_s=1))
    rig.step(("web", MEMORY, 3000))
    assert not rig.step(("web", MEMORY, 2500))


@pytest.mark.parametrize(
    ("trouble", "xen"),
    [
        ({"used_mib": 1500}, False),
        ({"swap_mib_per_s": 1}, False),
        ({"reports": False}, False),
        ({}, True),
    ],
)
def test_a_stalled_shrink_is_withdrawn_before_it_can_bite(make_rig, trouble, xen):
    rig = make_rig(Vm("web", balloon_mib_per_s=0), shows_targets=xen)
    rig.step(("web", MEMORY, 1536))
    vars(rig.machine["web"]).update(trouble)
    assert rig.step(times=6) == [("web", MEMORY, 2048)]
