"""The contract as test_xen.py runs it inside dom0, where the tools are local."""

import socket

import pytest

from tests.hosts.contract import Bench, HostContract


class TestLocalXen(HostContract):
    @pytest.fixture
    def bench(self):
        assert socket.gethostname() == "lab", "this re-sizes guests: run it only in the lab"
        return Bench.of({"timeout": 120}, "web 1")
