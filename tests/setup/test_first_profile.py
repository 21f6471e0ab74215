import re

import pytest
import tomli
from hypothesis import given
from hypothesis import strategies as st

from engine.errors import InputError
from engine.profile import Profile, load_profile, user_profile_path
from engine.samples import HostSample, Role, VmSample
from engine.setup.first_profile import profile_for_ssh, profile_text, save_profile
from engine.setup.survey import Survey
from vconf_tui.commands import setup

DOM0 = VmSample("0", "Domain-0", 1024, 1024, 2, 2, 256, role=Role.CONTROL)


def xen_with(*names):
    guests = [VmSample(name, name, 1024, 4096, 2, 4, 256) for name in names]
    return Survey("xen", "Xen\non alpha", HostSample(0, 8, 8192, 512, (DOM0, *guests)), {})


def parsed(text):
    return Profile.model_validate(tomli.loads(text))


@given(st.lists(st.text(min_size=1) | st.sampled_from(["a.b", 'x"]\n[host', "{0}"]), unique=True))
def test_any_names_come_back_and_every_commented_key_is_real(names):
    text = profile_text(xen_with(*names), profile_for_ssh("root@alpha"))
    profile = parsed(text)
    assert (list(profile.vm), profile.host.ssh, profile.mode) == (names, "root@alpha", None)
    assert not any(vm.model_fields_set for vm in profile.vm.values())
    everything = parsed(re.sub(r"^# (?=\w+ = |\[)", "", text, flags=re.MULTILINE))
    assert {vm.sla_ms for vm in everything.vm.values()} == {250}


def test_init_writes_a_private_profile_for_the_same_host_and_never_overwrites(bench):
    bench.configure(web="managed = false")
    out = bench.folder / "new.toml"
    assert bench.vconf("init", "--out", out).returncode == 0
    written = load_profile(str(out))
    assert written.host == load_profile(str(bench.profile)).host
    assert not written.vm["web"].managed
    assert out.stat().st_mode & 0o077 == 0
    with pytest.raises(InputError, match="exists"):
        save_profile("", out)
    assert out.read_text()
    assert bench.writes == []


def test_a_real_host_goes_to_the_users_file_and_the_demo_does_not(monkeypatch, capsys):
    monkeypatch.setattr("engine.hosts.factory._local_kind", lambda: "simulated")
    setup.init()
    assert parsed(capsys.readouterr().out).host.kind == "simulated"
    assert not user_profile_path().exists()

    async def xen(profile):
        return xen_with("web")

    monkeypatch.setattr("engine.setup.survey.survey_host", xen)
    setup.init()
    assert list(load_profile(None).vm) == ["web"]


@pytest.mark.parametrize("name", ["example-xen", "example-kvm", "example-ssh", "example-plugin"])
def test_the_examples_load_and_leave_auto_mode_to_the_admin(name):
    profile = load_profile(name)
    assert profile.vm
    assert profile.mode != "auto"
