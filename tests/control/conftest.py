import pytest

from tests.control.machine import Machine, Vm
from tests.control.rig import Rig


@pytest.fixture
def make_rig():
    """`make_rig(Vm("web"), ...)`, or with no VMs a plain `web` and `db`."""
    rigs = []

    def make(*vms, memory_mib=16384, **options):
        rigs.append(Rig(Machine(list(vms) or [Vm("web"), Vm("db")], memory_mib), **options))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.close()


@pytest.fixture
def rig(make_rig):
    return make_rig()
