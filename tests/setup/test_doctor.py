import json
from dataclasses import replace

import anyio

from engine.profile import Profile, load_profile
from engine.samples import HostSample, Obstacles, VmSample
from engine.setup.doctor import diagnose, examine
from engine.setup.survey import Survey

STOCK = VmSample("1", "stock", 1024, 1024, 2, 2, 256, obstacles=Obstacles(vcpu_return="no udev"))


def faults(findings):
    return {each.topic: f"{each.detail} {each.fix}" for each in findings if not each.ok}


def xen(*vms, **host):
    return Survey("xen", "Xen", HostSample(0, 8, 8192, 512, vms, **host), {})


def test_each_limit_of_a_stock_xen_guest_has_its_fix():
    found = faults(examine(xen(STOCK), Profile()).vms["stock"])
    assert "vconf reporter" in found["memory use"]
    assert "vconf reporter" in found["take vCPUs"]
    assert "maxmem" in found["memory"]
    assert "maxvcpus" in found["add vCPUs"]
    assert "[vm.stock.probe]" in found["requests"]
    assert "weight" not in found


def test_no_ceiling_is_to_be_raised_for_a_guest_with_all_the_hosts_cpus():
    wide = replace(STOCK, vcpus=8, max_vcpus=8)
    assert "add vCPUs" not in faults(examine(xen(wide), Profile()).vms["stock"])


def test_on_another_balancers_host_nothing_is_said_to_be_changeable():
    diagnosis = examine(xen(STOCK, read_only_reason="xapi owns it"), Profile())
    assert "xapi" in faults(diagnosis.host_findings)["changes"]
    assert "weight" not in [each.topic for each in diagnosis.vms["stock"]]


def test_a_tier_is_measured_at_the_front_of_its_application():
    front = replace(STOCK, name="front", throughput=5, response_ms=9)
    tiers = {"stock": {"app": "shop"}, "front": {"app": "shop", "sla_ms": 50}}
    found = faults(examine(xen(STOCK, front), Profile.model_validate({"vm": tiers})).vms["stock"])
    assert not found.keys() & {"requests", "SLA"}


def test_a_dead_probe_and_a_misspelt_vm_are_reported(bench):
    bench.configure(web='[vm.web.probe]\nkind = "nginx"\npath = "absent.log"\n[vm.wbe]')
    diagnosis = anyio.run(diagnose, load_profile(str(bench.profile)), True)
    assert "did you mean 'web'" in faults(diagnosis.host_findings)["profile"]
    assert "absent.log: No such file" in faults(diagnosis.vms["web"])["probe"]
    assert bench.writes == []


def test_the_command_shows_names_as_text(bench):
    bench.set("name", "a\x1b[2Jb")
    assert "\na\\x1b[2Jb\n  ok  counters" in bench.vconf("doctor").stdout
    assert list(json.loads(bench.vconf("doctor", "--json").stdout)["vms"]) == ["a\x1b[2Jb"]


def test_the_demos_slas_are_known_with_no_profile():
    diagnosis = anyio.run(diagnose, Profile.model_validate({"host": {"kind": "simulated"}}), False)
    assert [faults(findings) for findings in diagnosis.vms.values()] == [{}] * 3
