"""Ways in which other controllers have hurt admins, each with the report that told of it."""

import pytest

from engine.agents.interface import Agent, Decision
from engine.agents.vconf.agent import VconfAgent
from engine.changes import Proposal
from engine.profile import Profile
from engine.samples import Obstacles
from tests.control.machine import Vm
from tests.control.rig import MEMORY, VCPUS, WEIGHT


class Miser(Agent):
    """Takes all that the guard allows."""

    def decide(self, situation):
        self.situation = situation
        proposals = (
            Proposal(guest.name, resource, allowed.low, "to save")
            for guest in situation.guests
            for resource, allowed in guest.ranges.items()
        )
        return Decision(tuple(proposals))


def memory_writes(writes):
    return [value for _, resource, value in writes if resource == MEMORY]


@pytest.mark.parametrize("distress", [{"swap_mib_per_s": 9}, {"cpu_use": 2, "throughput": 0}])
def test_a_host_short_of_its_goal_takes_nothing_from_a_guest_in_distress(make_rig, distress):
    """home-assistant/operating-system#4805"""
    rig = make_rig(Vm("web", **distress), Vm("db"), memory_mib=4096, agent=Miser())
    assert {name for name, *_ in rig.step(times=10)} == {"db"}


def test_a_new_guest_is_not_drained_before_its_workload_starts(make_rig):
    """edera-dev/linux-kernel-oci#236"""
    rig = make_rig(Vm("db"), agent=Miser())
    rig.machine.vms.append(new := Vm("new", used_mib=100))
    rig.step(times=5)
    assert new.memory_mib == 2048
    new.used_mib = 1500
    rig.step(times=10)
    assert 1650 <= new.memory_mib < 1700


def test_memory_goes_in_capped_steps_with_a_measurement_between(make_rig):
    """vm0-ai/vm0#3711"""
    rig = make_rig(Vm("web"), agent=Miser())
    sizes = [memory_writes(rig.step()) for _ in range(6)]
    assert sizes == [[1536], [1152], [864], [608], [512], []]


def test_memory_is_fixed_until_the_balloon_driver_is_proven(make_rig):
    """QubesOS/qubes-issues#4135"""
    unproven = {"obstacles": Obstacles(memory="no sign of a balloon driver")}
    rig = make_rig(Vm("web", traits=unproven), agent=Miser())
    assert not memory_writes(rig.step(times=3))
    assert rig.view("web").fixed == {MEMORY: "no sign of a balloon driver"}


def test_after_a_partial_shrink_only_what_came_back_is_spent(make_rig):
    """QubesOS/qubes-issues#1136"""
    no_reserve = {"host": {"reserve_memory_mib": 0}}
    rig = make_rig(Vm("web", balloon_mib_per_s=2), Vm("db"), memory_mib=4096, profile=no_reserve)
    rig.step(("web", MEMORY, 1536))
    rig.step()
    rig.machine["web"].balloon_mib_per_s = 0
    assert rig.step(("db", MEMORY, 2560), times=4) == [("db", MEMORY, 2048 + 120)]
    assert rig.alerts == {("stuck", "web")}


def test_a_guest_whose_reporter_fails_after_a_boot_gets_its_size_back(make_rig):
    """QubesOS/qubes-issues#10130"""
    rig = make_rig(web := Vm("web", 4096), agent=Miser())
    rig.step(times=10)
    assert web.memory_mib == 512
    web.reboot()
    web.reports = False
    rig.step(times=7)
    assert web.memory_mib == 4096 and ("reports", "web") in rig.alerts


@pytest.mark.parametrize(("figure", "shrinks"), [(None, 0), (1000, 1)])
def test_absent_or_frozen_statistics_are_no_licence_to_shrink(make_rig, figure, shrinks):
    """virtio-win/kvm-guest-drivers-windows#680"""
    rig = make_rig(Vm("web", lies={"available_memory_mib": figure}), agent=Miser())
    assert len(memory_writes(rig.step(times=20))) == shrinks


def test_a_shrink_that_keeps_backfiring_is_tried_ever_less_often(make_rig):
    """arcboxlabs/arcbox#469"""
    rig, tries = make_rig(web := Vm("web")), []
    for step in range(90):
        web.swap_mib_per_s = 5 * (web.memory_mib < 2048)
        tries += [step] * (1600 in memory_writes(rig.step(("web", MEMORY, 1600))))
    assert tries == [0, 6, 17, 38, 79]


def test_dom0_is_left_alone_and_free_memory_is_read_again_before_a_growth(make_rig):
    """xen-devel, December 2014: dom0's autoballoon competes for the same memory."""
    no_reserve = {"host": {"reserve_memory_mib": 0}}
    rig = make_rig(dom0 := Vm("Domain-0"), Vm("web"), Vm("db"), memory_mib=6144, profile=no_reserve)

    def answer(request):
        reply = rig.machine.answer(request)
        dom0.resize(MEMORY, dom0.memory_mib + rig.machine.free_mib)
        return reply

    rig.host.answer = answer
    assert rig.step(("web", MEMORY, 1536), ("db", MEMORY, 2560)) == [("web", MEMORY, 1536)]
    assert not rig.view("Domain-0").pins


def test_an_admins_size_and_exclusions_hold_and_each_move_is_explained(make_rig):
    """aglitke/mom#1"""
    vms = Vm("web"), Vm("db"), Vm("mail", cpu_use=2, response_ms=900)
    profile = {"vm": {"db": {"managed": False}, "mail": {"sla_ms": 100}}}
    rig = make_rig(*vms, profile=profile, agent=VconfAgent(Profile()))
    vms[0].resize(MEMORY, 1024)
    vms[0].used_mib = 1000
    writes = rig.step(times=5)
    assert not [each for each in writes if each[:2] == ("web", MEMORY) or each[0] == "db"]
    assert writes and all(change.reason for change in rig.store.latest_changes(100))


def test_a_migration_freezes_a_vm_and_its_samples_are_discarded(make_rig):
    """xcp-ng/xcp#268"""
    rig = make_rig(web := Vm("web"), agent=Miser())
    web.state = "migrating"
    web.resize(MEMORY, 1024)
    assert not rig.step(times=2)
    assert not rig.guest("web").observation.rates and rig.report.snapshot.reward is None
    web.state = "running"
    web.resize(MEMORY, 2048)
    assert not rig.step() and not rig.guest("web").observation.rates
    assert rig.step() and not rig.view("web").pins


@pytest.mark.parametrize(("resource", "value"), [(MEMORY, 1500), (VCPUS, 4), (WEIGHT, 512)])
def test_a_change_that_outlasts_a_migration_or_backup_is_pinned(make_rig, resource, value):
    rig = make_rig(web := Vm("web"))
    web.state = "migrating"
    web.resize(resource, value)
    rig.step(times=2)
    web.state = "running"
    rig.step()
    assert list(rig.view("web").pins) == [resource]


@pytest.mark.parametrize("xen", [False, True])
@pytest.mark.parametrize("offset_mib", [-68, -1, 1, 68])
def test_a_guest_that_settles_beside_its_target_has_complied(make_rig, offset_mib, xen):
    """xapi-project/squeezed#56 and #63"""
    rig = make_rig(web := Vm("web", offset_mib=offset_mib), shows_targets=xen)
    for change_mib in (128, -128, 400, 64, -64, -300):
        assert rig.step(("web", MEMORY, web.memory_mib + change_mib))
        rig.step(times=2)
    assert not rig.announced and not rig.view("web").pins


def test_limits_are_read_afresh_after_a_boot_and_a_failed_unplug_is_not_hammered(make_rig):
    """OpenNebula/one#5297"""
    rig = make_rig(web := Vm("web", vcpus=4, ignores=True))
    assert len(rig.step(("web", VCPUS, 3), times=30)) == 3
    web.reboot()
    web.ignores, web.traits = False, {"obstacles": Obstacles(min_vcpus=4)}
    assert not rig.step(("web", VCPUS, 3), times=30)


def test_vcpus_that_never_come_online_are_not_counted_and_none_is_removed_after(make_rig):
    """neondatabase/autoscaling#1149"""
    rig = make_rig(Vm("web", ignores=True))
    rig.step(("web", VCPUS, 6))
    assert not rig.step(("web", VCPUS, 1), times=12)
    assert rig.guest("web").sample.vcpus == 2


def test_the_balloon_is_not_use_and_a_restart_is_not_disturbed(make_rig):
    """virtio-win/kvm-guest-drivers-windows#568 and #1148"""
    rig = make_rig(web := Vm("web", 2048, max_memory_mib=48000, used_mib=700))
    rig.step()
    assert rig.view("web").used_memory_mib == 700
    web.reboot()
    web.resize(MEMORY, 8000)
    assert not rig.step(("web", MEMORY, 7000), ("web", WEIGHT, 300), times=5)
    assert not rig.view("web").pins


def test_a_guest_that_swaps_at_its_cap_is_said_to_have_too_low_a_limit(make_rig):
    """kubernetes/autoscaler#9521"""
    rig = make_rig(Vm("web", max_memory_mib=2048, swap_mib_per_s=5))
    assert not rig.step(("web", MEMORY, 4096), times=3)
    assert rig.alerts == {("limit", "web")}


def test_a_rescue_is_too_urgent_for_any_dead_band(rig):
    """gardener-attic/hvpa-controller#60"""
    rig.step(("web", MEMORY, 2040))
    rig.machine["web"].swap_mib_per_s = 5
    assert rig.step() == [("web", MEMORY, 2048)]


def test_some_memory_is_left_for_a_vm_to_start_in(make_rig):
    """QubesOS/qubes-issues#6040"""
    rig = make_rig(Vm("web", max_memory_mib=65536), memory_mib=65536)
    rig.step(("web", MEMORY, 65536), times=3)
    assert rig.machine.free_mib == 3277
