"""One boot of Xen: the contract over ssh, and the console in dom0."""

import pytest

from tests.hosts.contract import Bench, HostContract
from tests.lab.console import Console, check_keys_and_guard
from tests.lab.xen import Guest, xen_lab

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def lab():
    with xen_lab(cpus=2, with_product=True) as lab:
        lab.create(Guest("web 1"))
        yield lab


class TestXenOverSsh(HostContract):
    @pytest.fixture
    def bench(self, lab):
        return Bench.of(lab.machine.ssh, "web 1")


def test_keys_resize_a_guest_from_inside_dom0(lab):
    lab.destroy_guests()
    lab.create(Guest("web"))
    # Patient settings, since a busy build machine slows dom0 many times over.
    lab.sh("""printf 'sample_interval = "5s"\\n[host]\\ntimeout = "120s"\\n' >/root/slow.toml""")
    console = Console(lab, "--profile /root/slow.toml")
    console.expect("Xen 4.17", "ADVISE")
    check_keys_and_guard(lab, console, "web")
    console.quit()
