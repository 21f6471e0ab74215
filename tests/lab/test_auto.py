"""vconf as an admin first meets it: in tmux in dom0, with no profile."""

import pytest

from tests.lab.console import Console, check_keys_and_guard, writes
from tests.lab.machine import wait_for
from tests.lab.xen import Guest, xen_lab

pytestmark = pytest.mark.lab

BOOT_GRACE_AND_SOME_STEPS_S = 900


def test_keys_and_agent_resize_guests_and_spare_the_stock_one():
    with xen_lab(with_product=True) as lab:
        lab.create(Guest("batch"), Guest.stock("stock"), Guest("web"))
        stock_inside, found = lab.seen_inside("stock"), lab.sizes()
        console = Console(lab)
        console.expect("Xen 4.17", "ADVISE")

        check_keys_and_guard(lab, console, "web")

        lab.tell("batch", "yes >/dev/null & yes >/dev/null &")
        console.expect(r"batch .*/1▲", deadline_s=BOOT_GRACE_AND_SOME_STEPS_S)
        assert len(writes(lab)) == 3  # the three keys: that was only advice
        assert lab.sizes()["batch"] == found["batch"]

        console.choose_auto_mode()
        console.expect(r"batch .*\d\.\d/[23]")
        wait_for(lambda: lab.seen_inside("batch")[1] > 1, "batch to use its new vCPU")
        console.select("stock")
        print(console.expect("memory kept", "vCPUs kept"), *writes(lab), sep="\n")
        console.quit()

        assert lab.seen_inside("stock") == stock_inside
        assert lab.sizes()["stock"][:2] == found["stock"][:2]
        assert lab.sizes()["web"] == (768, 2, 200)
        assert not lab.sh("pgrep xentop", check=False)
