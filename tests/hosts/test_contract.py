"""The contract, on the hosts that need no hypervisor. tests/lab runs it on real ones."""

import shutil

import pytest

from engine.profile import load_profile
from engine.shipped import shipped_folder
from tests.hosts.contract import Bench, HostContract
from tests.hosts.fake_xen import Domain, FakeXen


class TestSimulated(HostContract):
    @pytest.fixture
    def bench(self):
        profile = load_profile("demo")
        return Bench.of(profile, next(iter(profile.vm)))


class TestPlugin(HostContract):
    @pytest.fixture
    def bench(self, tmp_path):
        # The folder is part of a plug-in's identity: a copy has a lock of its own.
        for path in shipped_folder("profiles").glob("example-plugin.*"):
            shutil.copy(path, tmp_path)
        return Bench.of(load_profile(str(tmp_path / "example-plugin.toml")), "web")


class TestXenToolsInMemory(HostContract):
    @pytest.fixture(params=["credit", "credit2"])
    def bench(self, request, quick_xen):
        xen = FakeXen(Domain(3, "web", reporting=True), pools={"Pool-0": (8, request.param)})
        return Bench(xen.open, "web", pause_s=0)
