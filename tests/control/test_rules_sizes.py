"""Rules 2 and 3: how far one VM may be re-sized."""

import pytest

from engine.agents.vconf.agent import VconfAgent
from engine.commands import SetSize
from engine.profile import Profile
from engine.samples import Obstacles, WeightScale
from tests.control.machine import Vm
from tests.control.rig import MEMORY, VCPUS, WEIGHT

NO_PROBE = {"throughput": None, "response_ms": None}


def obstacles(**reasons):
    return {"traits": {"obstacles": Obstacles(**reasons)}}


@pytest.mark.parametrize(
    ("vm", "settings", "resource", "furthest", "why"),
    [
        ({"used_mib": 1501}, {}, MEMORY, 1652, "uses 1501 MiB"),
        ({"memory_mib": 700}, {}, MEMORY, 512, "floor is 512"),
        ({}, {"min_memory_mib": 1900}, MEMORY, 1900, "floor is 1900"),
        ({"memory_mib": 4096}, {}, MEMORY, 3072, "at most 1024 MiB"),
        ({"memory_mib": 900}, {}, MEMORY, 644, "at most 256 MiB"),
        ({}, {"max_memory_mib": 3000}, MEMORY, 3000, "max_memory_mib"),
        ({}, {"max_vcpus": 3}, VCPUS, 3, "max_vcpus"),
        ({"max_vcpus": 16}, {}, VCPUS, 8, "8 CPUs"),
        ({"traits": {"usable_cpus": 3}}, {}, VCPUS, 3, "3 CPUs"),
        ({"traits": {"cpu_pool": "small"}}, {}, VCPUS, 4, "4 CPUs"),
    ],
)
def test_an_agent_stops_at_a_limit_that_the_admin_may_pass(
    make_rig, vm, settings, resource, furthest, why
):
    pools = {"pool_cpus": {"small": 4}}
    rig = make_rig(Vm("web", **vm), profile={"vm": {"web": settings}}, traits=pools)
    beyond = furthest + (1 if furthest > getattr(rig.machine["web"], resource) else -1)
    assert not rig.step(("web", resource, beyond))
    assert why in rig.report.changes[0].refusal
    asked = rig.send(SetSize("web", resource, beyond))
    assert asked.needs_confirmation and why in asked.message and not rig.writes()
    assert rig.send(SetSize("web", resource, beyond, confirmed=True, preview=True)).ok
    assert rig.step(("web", resource, furthest)) == [("web", resource, furthest)]


@pytest.mark.parametrize(
    ("vm", "resource", "value"),
    [
        ({}, MEMORY, 48),
        ({}, MEMORY, 8193),
        ({}, VCPUS, 0),
        ({"max_vcpus": 4}, VCPUS, 5),
        ({}, WEIGHT, 0),
        ({}, WEIGHT, 65536),
        (obstacles(memory="no balloon"), MEMORY, 2400),
        (obstacles(weight="no weights"), WEIGHT, 300),
        ({"traits": {"weight": None}}, WEIGHT, 300),
        (obstacles(vcpu_add="no hot-plug"), VCPUS, 3),
        (obstacles(vcpu_remove="no unplug"), VCPUS, 1),
        (obstacles(min_vcpus=2), VCPUS, 1),
    ],
)
def test_no_confirmation_passes_these(make_rig, vm, resource, value):
    rig = make_rig(Vm("web", **vm))
    rig.step(("web", resource, value))
    reply = rig.send(SetSize("web", resource, value, confirmed=True))
    assert not (reply.ok or reply.needs_confirmation or rig.writes())


@pytest.mark.parametrize("figure", [None, float("nan"), -5, 2048, 10**9, "lots", True])
def test_no_shrink_without_a_believable_figure_from_the_guest(make_rig, figure):
    rig = make_rig(Vm("web", lies={"available_memory_mib": figure}))
    assert not rig.step(("web", MEMORY, 2000))
    assert "memory kept: the guest does not report its use" in rig.view("web").notes
    assert rig.send(SetSize("web", MEMORY, 2000)).needs_confirmation
    assert rig.step(("web", MEMORY, 2400))


def test_each_shrink_needs_a_report_taken_after_the_last(rig):
    assert rig.step(("web", MEMORY, 1600))
    rig.machine["web"].traits = {"memory_report_age_s": 90}
    assert not rig.step(("web", MEMORY, 1300), times=2)
    assert rig.step(("web", MEMORY, 1300))


def test_a_fresh_report_allows_a_shrink_in_each_step(rig):
    assert all(rig.step(("web", MEMORY, size)) for size in (1600, 1300, 1000))


def test_a_second_proposal_in_one_step_does_not_double_the_shrink(rig):
    assert rig.step(("web", MEMORY, 1600), ("web", MEMORY, 1536)) == [("web", MEMORY, 1600)]


def test_a_report_that_ignores_a_shrink_is_frozen(make_rig):
    rig = make_rig(Vm("web", 4096, used_mib=2096, lies={"available_memory_mib": 2000}))
    assert rig.step(("web", MEMORY, 3072))
    assert not rig.step(("web", MEMORY, 2400), times=10)
    rig.machine["web"].lies = {}
    assert rig.step(("web", MEMORY, 2400))


@pytest.mark.parametrize("cut", [(MEMORY, 2000), (VCPUS, 1), (WEIGHT, 200)])
def test_nothing_is_taken_from_a_swapping_guest(make_rig, cut):
    rig = make_rig(Vm("web", swap_mib_per_s=0.1))
    assert not rig.step(("web", *cut))
    assert rig.send(SetSize("web", *cut)).needs_confirmation


def test_a_vm_with_no_probe_keeps_half_of_its_found_memory(make_rig):
    rig = make_rig(Vm("web", **NO_PROBE), Vm("db"))
    for size in (1536, 1200, 1024, 1023, 800):
        rig.step(("web", MEMORY, size), ("db", MEMORY, size))
    assert [vm.memory_mib for vm in rig.machine.vms] == [1024, 800]


@pytest.mark.parametrize("doubt", ["vcpu_return", "vcpu_add"])
def test_an_agent_removes_no_vcpu_that_might_not_come_back(make_rig, doubt):
    rig = make_rig(Vm("web", **obstacles(**{doubt: "a stock guest"})))
    assert not rig.step(("web", VCPUS, 1))
    assert "vCPUs kept: a stock guest" in rig.view("web").notes
    assert rig.send(SetSize("web", VCPUS, 1)).needs_confirmation


@pytest.mark.parametrize(("per_vcpu", "most"), [(False, 768), (True, 1280)])
def test_weights_leave_dom0_its_share(make_rig, per_vcpu, most):
    vms = Vm("Domain-0"), Vm("web"), Vm("db", vcpus=6)
    rig = make_rig(*vms, traits={"weight_scale": WeightScale(per_vcpu=per_vcpu)})
    assert not rig.step(("web", WEIGHT, most + 1))
    assert rig.step(("web", WEIGHT, most), ("db", WEIGHT, 300)) == [("web", WEIGHT, most)]


@pytest.mark.parametrize("per_vcpu", [False, True])
def test_the_agents_weights_leave_dom0_its_share_together(make_rig, per_vcpu):
    late = [Vm(name, vcpus=4, max_vcpus=4, cpu_use=1.9, response_ms=300) for name in "abc"]
    hog = Vm("hog", vcpus=4, max_vcpus=4, cpu_use=1.9)
    goals = {vm.name: {"sla_ms": 100, "priority": 2} for vm in late} | {"hog": {"sla_ms": 9000}}
    rig = make_rig(
        Vm("Domain-0", cpu_use=0.1),
        *late,
        hog,
        traits={"weight_scale": WeightScale(per_vcpu=per_vcpu)},
        profile={"vm": goals},
        agent=VconfAgent(Profile()),
    )
    changes = []
    for _ in range(8):
        rig.step()
        changes += rig.report.changes
    assert any(each.resource is WEIGHT for each in changes)
    assert not [each.refusal for each in changes if each.refusal]
