"""What really happens to hosts, done to one while vconf controls it from a console in dom0."""

import re

import pytest

from tests.lab.console import Console
from tests.lab.machine import wait_for
from tests.lab.xen import Guest, xen_lab

pytestmark = pytest.mark.lab

PROFILE = """interval = "15s"
sample_interval = "5s"
[host]
boot_grace = "45s"
timeout = "120s"
"""
GUESTS = [Guest(name, memory_mib=896) for name in ("by-hand", "mute", "victim")]
READ_LEARNING = """python3 -c "
import glob, sqlite3
(path,) = glob.glob('/root/.local/state/vconf/*/state.db')
print(dict(sqlite3.connect(path).execute('select * from item'))['agent vconf'].hex())" """


def start(lab):
    return Console(lab, "--profile /root/profile.toml", size=(140, 50))


@pytest.fixture(scope="module")
def lab():
    with xen_lab(with_product=True) as lab:
        lab.sh(f"echo '{PROFILE}' >/root/profile.toml")
        lab.create(*GUESTS)
        yield lab


@pytest.fixture(scope="module")
def console(lab):
    console = start(lab)
    console.choose_auto_mode()
    return console


def unharmed(lab, name):
    return lab.seen_inside(name) and not re.search("Out of memory|panic", lab.console(name))


def stall_a_shrink(lab, console, size_mib):
    """A balloon obeys in a second, unless its guest gets next to no CPU."""
    lab.sh("xl sched-credit2 -d victim -c 1")
    # The guard asks if the slowed guest's reports are late.
    console.resize("victim", "m", size_mib, confirm_if_asked=True)


def test_a_change_by_hand_is_pinned(lab, console):
    lab.sh("xl mem-set by-hand 800m")
    console.expect(r"by-hand memory \d+ -> 800 MiB: changed outside")


def test_a_guest_whose_reporter_stops_grows_back(lab, console):
    console.resize("mute", "m", 768)
    console.press("P")
    lab.tell("mute", "kill $reporter_pid")
    console.expect("mute's memory reports have stopped", r"mute memory \d+ -> 896")
    wait_for(lambda: lab.sizes()["mute"][0] == 896, "mute to grow back")
    assert unharmed(lab, "mute")


def test_a_guest_paused_mid_change_completes_it_later(lab, console):
    stall_a_shrink(lab, console, 700)
    lab.sh("xl pause victim")
    console.expect(r"victim \(paused\)", "it is paused", "not yet confirmed")
    lab.sh("xl sched-credit2 -d victim -c 0; xl unpause victim")
    console.expect(r"victim.*/700")
    assert unharmed(lab, "victim")


def test_a_guest_rebooted_mid_change_gets_its_grace_and_keeps_its_pin(lab, console):
    stall_a_shrink(lab, console, 600)
    lab.sh("xl reboot victim; xl sched-credit2 -d victim -c 0")
    console.expect("victim has rebooted")
    lab.wait_for_boot("victim", 2)
    assert unharmed(lab, "victim")
    console.expect(r"victim.*/600\*")


def test_a_guest_destroyed_mid_change_is_reported(lab, console):
    stall_a_shrink(lab, console, 520)
    lab.sh("xl destroy victim")
    console.expect("victim has gone")


def test_control_resumes_after_dom0_reboots(lab, console):
    lab.sh("pkill -STOP -P $(tmux display -p '#{pane_pid}')")  # so that it learns no more
    learned = lab.sh(READ_LEARNING).strip()
    lab.machine.reset()
    assert learned and lab.sh(READ_LEARNING).strip() == learned
    lab.create(*GUESTS)
    console = start(lab)
    assert "damaged" not in console.expect("AUTO")
    console.select("by-hand")
    console.expect("(?i)pinned")
    lab.tell("mute", "yes >/dev/null & yes >/dev/null &")
    console.expect(r"mute .*\d\.\d/[23]")
    assert lab.sizes()["by-hand"][0] == 896
    assert all(unharmed(lab, guest.name) for guest in GUESTS)
    console.quit()
