import subprocess
import sys

import pytest

from engine.errors import HostError
from engine.hosts.xen.host import autoballoons
from engine.observation import observe
from engine.samples import Counter, Obstacles, Resource, Role, VmState
from tests.hosts.contract import find
from tests.hosts.fake_xen import Domain, FakeXen

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("quick_xen")]


async def look(xen):
    async with xen.open() as host:
        return await host.observe()


async def look_at(**fields):
    return find(await look(FakeXen(Domain(5, "vm", **fields))), "vm")


async def test_a_reporting_guest_is_fully_usable_from_the_first_sample():
    vm = await look_at(reporting=True, cap=150, affinity="0-1,4")
    assert vm.obstacles == Obstacles()
    assert (vm.used_memory_mib, vm.target_memory_mib, vm.max_memory_mib) == (424, 1024, 2048)
    assert (vm.counters[Counter.SWAP_IN], vm.cap_cpus, vm.usable_cpus) == (2, 1.5, 3)
    assert 1000 <= vm.uptime_s <= 1010


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"data/vconf": "1 50.00 600000 0 1"},  # left behind by a reporter that has stopped
        {"data/meminfo_free": "600000"},
        {"data/vconf": "1 50.00 -5 0 1", "data/meminfo_free": "9" * 2000},
    ],
)
async def test_a_guest_with_no_live_reporter_has_no_figure_and_keeps_its_vcpus(keys):
    vm = await look_at(keys=keys)
    assert vm.available_memory_mib is None
    assert Counter.SWAP_IN not in vm.counters
    assert "reporter" in vm.obstacles.vcpu_return


async def test_a_report_ages_and_then_goes_stale():
    guest = Domain(5, "vm", reporting=True)
    async with FakeXen(guest).open() as host:
        first = find(await host.observe(), "vm")
        guest.reporting = False
        later = [find(await host.observe(), "vm") for _ in range(16)]
    assert later[4].memory_report_age_s == first.memory_report_age_s + 10
    assert later[4].available_memory_mib == 600
    assert later[-1].available_memory_mib is None
    assert later[-1].obstacles.vcpu_return


async def test_an_old_xe_report_does_not_offer_the_memory_that_was_taken_since():
    guest = Domain(5, "vm", keys={"data/meminfo_free": 1})
    async with FakeXen(guest).open() as host:
        await host.observe()
        guest.keys["data/meminfo_free"] = 600 * 1024
        before = find(await host.observe(), "vm")
        await host.set(before, Resource.MEMORY, 768)
        after = [find(await host.observe(), "vm") for _ in range(60)][-1]
    assert before.used_memory_mib == after.used_memory_mib == 424
    assert after.memory_report_age_s > 120
    assert after.obstacles.vcpu_return


async def test_a_reporter_that_starts_or_removes_its_key_is_noticed():
    guest = Domain(5, "vm")
    async with FakeXen(guest).open() as host:
        await host.observe()
        guest.reporting = True
        assert [find(await host.observe(), "vm") for _ in range(18)][-1].used_memory_mib
        guest.reporting = False
        del guest.keys["data/vconf"]
        assert find(await host.observe(), "vm").used_memory_mib is None


async def test_hvm_memory_is_fixed_until_a_balloon_driver_is_known():
    sample = await look(FakeXen(Domain(5, "win", kind="hvm")))
    obstacles = find(sample, "win").obstacles
    assert "balloon" in obstacles.memory
    assert "HVM" in obstacles.vcpu_remove
    assert any(warning.startswith("win is an HVM guest") for warning in sample.warnings)
    assert (await look_at(kind="hvm", reporting=True)).obstacles.memory is None


async def test_an_hvm_target_is_on_the_scale_of_mem_set():
    keys = {"memory/videoram": 8192, "memory/target": 1016 * 1024}
    assert (await look_at(kind="hvm", keys=keys)).target_memory_mib == 1024


async def test_roles_and_states():
    xen = FakeXen(
        Domain(1, "win", keys={"image/device-model-domid": 2}),
        Domain(2, "helper"),
        Domain(3, "win-dm"),
        Domain(4, "lone-dm", state="--p---"),
        Domain(5, "(null)", state="--p--d"),
        Domain(6, "(null)", state="--p--d"),
        Domain(7, "mail--incoming", state="--p---"),
        Domain(8, "leaving now"),
        Domain(9, "boot", state="---sr-"),
        Domain(10, "storage", keys={"backend/vbd/1": ""}),
    )
    xen.xl_processes = "70 /usr/sbin/xl create win\n71 /usr/sbin/xl -v migrate leaving now beta"
    sample = await look(xen)
    assert {vm.name: (vm.role, vm.state) for vm in sample.vms} == {
        "Domain-0": (Role.CONTROL, VmState.RUNNING),
        "win": (Role.GUEST, VmState.RUNNING),
        "helper": (Role.SERVICE, VmState.RUNNING),
        "win-dm": (Role.SERVICE, VmState.RUNNING),
        "lone-dm": (Role.GUEST, VmState.PAUSED),
        "(null) 5": (Role.SERVICE, VmState.STOPPING),
        "(null) 6": (Role.SERVICE, VmState.STOPPING),
        "mail--incoming": (Role.GUEST, VmState.MIGRATING),
        "leaving now": (Role.GUEST, VmState.MIGRATING),
        "boot": (Role.GUEST, VmState.STOPPING),
        "storage": (Role.SERVICE, VmState.RUNNING),
    }
    assert sample.vms[0].max_memory_mib == sample.memory_mib


async def test_each_pool_gets_its_own_schedulers_command():
    pools = {"Pool-0": (4, "credit2"), "old one": (2, "credit"), "rt": (2, "RTDS")}
    xen = FakeXen(Domain(1, "7", pool="old one"), Domain(7, "-x", pool="rt"), pools=pools)
    async with xen.open() as host:
        sample = await host.observe()
        await host.set(find(sample, "7"), Resource.WEIGHT, 300)
        with pytest.raises(HostError, match="RTDS scheduler has no weights"):
            await host.set(find(sample, "-x"), Resource.WEIGHT, 300)
    assert sample.pool_cpus == {"Pool-0": 4, "old one": 2, "rt": 2}
    assert (find(sample, "-x").weight, find(sample, "-x").cpu_pool) == (None, "rt")
    assert xen.writes == [("xl", "sched-credit", "-d", "1", "-w", "300")]


async def test_a_reboot_starts_rates_and_uptime_afresh():
    xen = FakeXen(Domain(5, "vm"))
    async with xen.open() as host:
        first, second = await host.observe(), await host.observe()
        xen.domains[1] = Domain(6, "vm", started_s=xen.now_s, uuid=xen.domains[1].uuid)
        third = await host.observe()
    assert observe(first, second).vms[1].rates[Counter.CPU] == 0.5
    assert not observe(second, third).vms[1].rates
    assert find(third, "vm").uptime_s < 5


@pytest.mark.parametrize("event", ["destroyed", "domid reused", "migrating", "lethal", "qubes"])
async def test_a_write_that_could_do_harm_is_not_made(event):
    xen = FakeXen(Domain(5, "vm"), files={"/etc/qubes-release": "4"} if event == "qubes" else {})
    async with xen.open() as host:
        sample = await host.observe()
        if event == "destroyed":
            xen.domains.pop()
        elif event == "domid reused":
            xen.domains[1] = Domain(5, "other", uuid="1" * 36)
        elif event == "migrating":
            xen.xl_processes = "71 xl migrate 5 beta"
        with pytest.raises(HostError):
            await host.set(find(sample, "vm"), Resource.MEMORY, 48 if event == "lethal" else 900)
    assert not xen.writes
    assert bool(sample.read_only_reason) == (event == "qubes")


async def test_xcp_ng_is_read_only():
    sample = await look(FakeXen(files={"/etc/xensource-inventory": "PRODUCT_BRAND='XCP-ng'"}))
    assert "XCP-ng" in sample.read_only_reason


@pytest.mark.parametrize(
    ("xl_conf", "command_line", "expected"),
    [
        ('#autoballoon="off"', "", True),
        ("", "placeholder dom0_mem=1G", False),
        ('autoballoon = "off"', "", False),
        ("autoballoon=0", "", False),
        ("autoballoon='on'", "dom0_mem=1G", True),
    ],
)
async def test_autoballoon_is_warned_of(xl_conf, command_line, expected):
    xen = FakeXen(files={"/etc/xen/xl.conf": xl_conf})
    xen.command_line = command_line
    assert autoballoons(xl_conf, command_line) is expected
    assert any("autoballoon" in each for each in (await look(xen)).warnings) is expected


async def test_the_number_of_commands_does_not_grow_with_the_guests():
    counts = []
    for guests in (2, 200):
        xen = FakeXen(*(Domain(i + 1, f"vm{i}", reporting=True) for i in range(guests)))
        async with xen.open() as host:
            await host.observe()
            in_first = len(xen.commands)
            await host.observe()
        counts.append((in_first, len(xen.commands) - in_first))
    assert counts[0] == counts[1]
    assert counts[0][1] == 4


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "`xl` is not on PATH"),
        ("echo 'cannot init xl context' >&2; exit 1", "cannot init xl context; vconf needs root"),
        ("echo 'Segmentation fault'", "`xl info` gave no nr_cpus"),
        ("exec sleep 60", "`xl info` did not answer in 2 s"),
    ],
)
def test_a_missing_or_failing_xl_is_a_clear_error(script, message, tmp_path, install_tool):
    calls, profile = tmp_path / "calls", tmp_path / "profile.toml"
    calls.touch()
    profile.write_text(f'[host]\nkind = "xen"\ntimeout = {2 if "answer" in message else 60}')
    if script:
        install_tool("xl", f'echo "$@" >>{calls}; {script}')
    done = subprocess.run(
        [sys.executable, "-m", "vconf_tui", "run", "--mode", "auto", "--profile", profile],
        env={"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "HOME": tmp_path},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert calls.read_text() in ("", "info\n")
