"""Rules 7 and 8: guests in distress, and figures that cannot be trusted."""

import json

import pytest

from engine.agents.vconf.agent import VconfAgent
from engine.changes import Effect
from engine.profile import Profile
from engine.records import VmRecord
from engine.reward import Basis
from tests.control.machine import Vm
from tests.control.rig import MEMORY, VCPUS, WEIGHT

CUTS = [(MEMORY, 1600, 2048), (VCPUS, 1, 2), (WEIGHT, 100, 256)]
NO_RESERVE = {"host": {"reserve_memory_mib": 0}}


@pytest.mark.parametrize("throughput", [None, 0])
@pytest.mark.parametrize(("resource", "cut", "old"), CUTS)
def test_a_cut_that_silences_a_vm_is_undone_and_never_pays(rig, resource, cut, old, throughput):
    web = rig.machine["web"]
    rig.step(("web", resource, cut))
    web.throughput, web.response_ms = throughput, None
    assert rig.step(("web", resource, cut + 1)) == [("web", resource, old)]
    assert rig.report.snapshot.reward == -1
    web.throughput, web.response_ms = 100, 20
    assert rig.steps_with_a_write(("web", resource, cut), steps=5) == [4]


def test_after_a_cut_that_hurt_only_what_the_vm_has_gained_since_may_be_taken(rig):
    web = rig.machine["web"]
    rig.step(("web", MEMORY, 1600))
    web.throughput = 0
    assert rig.step() == [("web", MEMORY, 2048)]
    web.throughput = 100
    assert rig.step(("web", MEMORY, 2560))
    assert not rig.step(("web", MEMORY, 2000))
    assert rig.step(("web", MEMORY, 2048)) == [("web", MEMORY, 2048)]


def test_a_cut_that_hurt_does_not_ease_the_wait_after_one_that_failed():
    record = VmRecord()
    record.back_off(MEMORY, False, 0, 60)
    record.back_off(MEMORY, False, 60, 60, floor=2048)
    assert record.shrink_backoffs[MEMORY].floor is None


def test_a_cut_that_makes_a_vm_swap_is_undone_and_so_is_the_run_before_it(rig):
    for size in (1600, 1300, 1000):
        rig.step(("web", MEMORY, size))
    rig.machine["web"].swap_mib_per_s = 5
    assert rig.step(times=4) == [("web", MEMORY, 1300), ("web", MEMORY, 2048)]


def test_an_undo_that_fails_is_tried_again(rig):
    web = rig.machine["web"]
    rig.step(("web", VCPUS, 1))
    web.throughput, web.refuses = 0, True
    rig.step(times=5)
    web.refuses = False
    assert rig.step(times=5) == [("web", VCPUS, 2)]


def test_the_vm_that_got_the_memory_gives_it_back_over_as_many_steps_as_it_takes(make_rig):
    rig = make_rig(Vm("web", 8000), Vm("db", 1000), memory_mib=9000, profile=NO_RESERVE)
    rig.step(("web", MEMORY, 6000), ("db", MEMORY, 3000))
    rig.machine["web"].throughput = 0
    rig.step(times=6)
    assert [vm.memory_mib for vm in rig.machine.vms] == [8000, 1000]


def test_a_donor_that_falls_silent_gets_its_memory_back(make_rig):
    vms = Vm("web"), Vm("db"), Vm("mail")
    rig = make_rig(*vms, memory_mib=6144, profile=NO_RESERVE)
    rig.step(("web", MEMORY, 1600), ("db", MEMORY, 2496))
    rig.machine["web"].throughput = 0
    rig.step()
    rig.machine["db"].throughput = 0
    assert ("db", MEMORY, 2496) in rig.step()


def test_a_vm_that_was_idle_before_a_cut_is_still_idle(make_rig):
    rig = make_rig(Vm("web", throughput=0, response_ms=None), Vm("db"))
    assert rig.step(("web", VCPUS, 1), times=3) == [("web", VCPUS, 1)]
    assert rig.view("web").score.basis is Basis.IDLE and rig.report.snapshot.reward == 1


@pytest.mark.parametrize("throughput", [None, 0])
@pytest.mark.parametrize(
    ("trouble", "resource"),
    [({"cpu_use": 99}, VCPUS), ({"swap_mib_per_s": 5, "used_mib": 2040}, MEMORY)],
)
def test_the_agent_serves_a_vm_that_goes_silent_while_short(
    make_rig, trouble, resource, throughput
):
    rig = make_rig(agent=VconfAgent(Profile()), profile={"vm": {"web": {"sla_ms": 100}}})
    web = rig.machine["web"]
    rig.step(times=2)
    size = getattr(web, resource)
    vars(web).update(trouble, throughput=throughput, response_ms=None)
    web.used_mib = min(web.used_mib, web.memory_mib - 8)
    web.cpu_use = min(web.cpu_use, web.vcpus)
    rig.step()
    assert rig.report.snapshot.reward == -1
    assert getattr(web, resource) > size


@pytest.mark.parametrize(
    ("foreseen_ms", "after", "undone_in"),
    [
        (30, {}, [1]),
        (30, {"throughput": 150}, []),
        (30, {"cpu_use": 1}, []),
        (30, {"response_ms": 90}, []),
        (90, {"response_ms": 110}, []),
        (200, {}, []),
    ],
)
def test_a_cut_that_breaks_the_agents_promise_is_undone_allowing_for_load(
    make_rig, foreseen_ms, after, undone_in
):
    rig = make_rig(profile={"vm": {"web": {"sla_ms": 100}}})
    rig.agent.foreseen = Effect(foreseen_ms)
    rig.step(("web", VCPUS, 1))
    vars(rig.machine["web"]).update({"response_ms": 600} | after)
    assert rig.steps_with_a_write(steps=5) == undone_in


@pytest.mark.parametrize(
    ("counter", "after_per_s", "neighbour_late", "undone"),
    [
        ("disk_reads", 100, True, False),
        ("disk_reads", 100, False, True),
        ("disk_reads", 900, True, True),
        ("network_bytes", 900_000, True, True),
        (None, 0, True, True),
    ],
)
def test_a_memory_cut_is_not_blamed_for_lateness_that_a_neighbour_explains(
    make_rig, counter, after_per_s, neighbour_late, undone
):
    rig = make_rig(profile={"vm": {"web": {"sla_ms": 100}, "db": {"sla_ms": 100}}})
    web, per_s = rig.machine["web"], {"disk_reads": 100, "network_bytes": 100} if counter else {}

    def step(*wishes):
        web.lies = {key: web.lies.get(key, 0) + 60 * rate for key, rate in per_s.items()}
        return rig.step(*wishes)

    rig.agent.foreseen = Effect(30)
    step()
    assert step(("web", MEMORY, 1600))
    web.response_ms, rig.machine["db"].response_ms = 600, 600 if neighbour_late else 20
    per_s |= {counter: after_per_s} if counter else {}
    assert (("web", MEMORY, 2048) in step() + step() + step()) is undone


@pytest.mark.parametrize(
    ("priority", "db_ms", "db_mib", "trouble", "undone"),
    [
        (2, 600, 2400, {"response_ms": 600}, False),
        (1, 600, 2400, {"response_ms": 600}, True),
        (2, 20, 2400, {"response_ms": 600}, True),
        (2, 600, 2048, {"response_ms": 600}, True),
        (2, 600, 2400, {"swap_mib_per_s": 5}, True),
        (2, 600, 2400, {"throughput": None, "response_ms": None}, True),
    ],
)
def test_memory_that_went_to_a_late_higher_priority_comes_back_only_for_distress(
    make_rig, priority, db_ms, db_mib, trouble, undone
):
    goals = {"web": {"sla_ms": 100}, "db": {"sla_ms": 100, "priority": priority}}
    rig = make_rig(Vm("web"), Vm("db", response_ms=db_ms), profile={"vm": goals})
    rig.agent.foreseen = Effect(30)
    assert ("web", MEMORY, 1600) in rig.step(("web", MEMORY, 1600), ("db", MEMORY, db_mib))
    rig.machine["db"].response_ms = 20
    vars(rig.machine["web"]).update(trouble)
    assert (("web", MEMORY, 2048) in rig.step(times=4)) is undone


def test_lateness_after_a_recovery_is_not_blamed_on_older_cuts(make_rig):
    rig = make_rig(profile={"vm": {"web": {"sla_ms": 100}}})
    rig.agent.foreseen, web = Effect(30), rig.machine["web"]
    rig.step(("web", MEMORY, 1600))
    rig.step(("web", MEMORY, 1300))
    web.response_ms = 600
    assert rig.step(times=2) == [("web", MEMORY, 1600)]
    web.response_ms = 20
    rig.step(times=5)
    web.response_ms = 600
    assert not rig.step(times=3)


@pytest.mark.parametrize("disk_is_seen", [True, False])
@pytest.mark.parametrize(("resource", "cliff"), [(MEMORY, 3600), (VCPUS, 5)])
def test_the_agent_undoes_a_cut_that_made_a_vm_late(make_rig, resource, cliff, disk_is_seen):
    """None of `db`'s signals foretells its cliff. The host has enough for both VMs."""
    web, db = Vm("web", used_mib=2000), Vm("db", 4096, vcpus=6, cpu_use=0.3)
    profile = NO_RESERVE | {"vm": {"web": {"sla_ms": 100}, "db": {"sla_ms": 100}}}
    web.lies = db.lies = {"disk_reads": 0, "disk_writes": 0} if disk_is_seen else {}
    rig = make_rig(web, db, memory_mib=6144, profile=profile, agent=VconfAgent(Profile()))
    late = []
    for _ in range(45):  # long enough for every taboo and back-off to end
        web.cpu_use, web.swap_mib_per_s = 3, float(web.memory_mib < 2300)
        web.response_ms = 400 if web.swap_mib_per_s or web.vcpus < 4 else 20
        late.append(getattr(db, resource) < cliff)
        db.response_ms = 600 if late[-1] else 20
        rig.step()
    assert sum(late) <= 4 and not any(late[10:]), late
    assert web.response_ms == 20


@pytest.mark.parametrize(("resource", "cut", "old"), CUTS)
def test_nothing_is_taken_from_a_vm_whose_probe_is_down(rig, resource, cut, old):
    rig.machine["web"].silence()  # only the baseline has heard from it
    assert not rig.step(("web", resource, cut), times=3)
    assert rig.view("web").score.value is None and rig.report.snapshot.reward == 1


def test_a_tier_whose_own_probe_is_down_keeps_what_it_has(make_rig):
    rig = make_rig(profile={"vm": {"web": {"app": "shop"}, "db": {"app": "shop"}}})
    rig.machine["db"].silence()
    assert not rig.step(("db", VCPUS, 1))


def test_a_probe_taken_out_of_the_profile_is_not_down_for_ever(make_rig, tmp_path):
    probed = {"vm": {"web": {"probe": {"kind": "command", "command": ["true"]}}}}
    rig = make_rig(profile=probed, path=tmp_path / "state.db")
    rig.step()
    rig.controller.save()
    rig.profile = Profile()
    rig.machine["web"].silence()
    rig.start()
    rig.step()
    assert rig.view("web").score.basis is Basis.ESTIMATED


def test_a_vm_whose_reports_stop_grows_back_to_its_found_size(rig):
    rig.step(("web", MEMORY, 1600))
    rig.step(times=10)
    rig.machine["web"].reports = False
    assert rig.steps_with_a_write(steps=5) == [1]
    assert rig.machine["web"].memory_mib == 2048
    assert rig.alerts == {("reports", "web")}


@pytest.mark.parametrize(
    "upset",
    [
        lambda machine: setattr(machine["web"], "cpu_seconds", 0),
        lambda machine: setattr(machine["web"], "cpu_seconds", 1e12),
        lambda machine: setattr(machine["web"], "swap_in_mib", 0),
        lambda machine: setattr(machine, "time_s", -1000),
        lambda machine: setattr(machine, "time_s", 1e9),
    ],
)
def test_a_counter_or_clock_that_jumps_costs_one_interval(make_rig, upset):
    rig = make_rig(Vm("web", swap_in_mib=50))
    rig.step()
    upset(rig.machine)
    assert not rig.step(("web", MEMORY, 1600))
    assert not rig.guest("web").observation.rates
    assert rig.report.snapshot.vms[0].cpu_use is None
    assert rig.report.snapshot.time_s == 120
    assert rig.step(("web", MEMORY, 1600))
    assert rig.report.snapshot.vms[0].cpu_use == 0.5


def test_a_new_boot_starts_rates_afresh_even_if_its_counters_are_higher(rig):
    rig.machine["web"].boot_id = "second"
    rig.step()
    assert rig.view("web").cpu_use is None


def test_a_swap_counter_with_no_rate_yet_is_not_zero(make_rig):
    rig = make_rig(Vm("web", lies={"swap_in_mib": None}))
    rig.machine["web"].lies = {}
    assert rig.steps_with_a_write(("web", MEMORY, 1600), steps=2) == [1]


@pytest.mark.parametrize("lie", [{"memory_mib": 0}, {"vcpus": 0}, {"memory_mib": 10**8}])
def test_an_impossible_size_costs_one_sample_and_pins_nothing(rig, lie):
    rig.machine["web"].lies = lie
    assert not rig.step(("web", WEIGHT, 300))
    rig.machine["web"].lies = {}
    assert rig.step(("web", WEIGHT, 300))
    assert not rig.view("web").pins


@pytest.mark.parametrize("resized", [True, False])
def test_lateness_is_a_relapse_only_if_it_follows_a_change_on_a_calm_host(make_rig, resized):
    agent = VconfAgent(Profile())
    rig = make_rig(agent=agent, profile={"vm": {"web": {"sla_ms": 100}}})
    rig.step(times=10)
    rig.machine["db"].weight += 100 * resized
    rig.machine["web"].response_ms = 120
    rig.step()
    assert json.loads(agent.dump())["scenes"][0]["relapses"] == resized
