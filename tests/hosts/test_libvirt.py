"""libvirt's output, read into samples. tests/lab runs the backend against the real daemon."""

from contextlib import suppress

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.errors import HostError
from engine.hosts.libvirt.definition import parse_definition
from engine.hosts.libvirt.domain_watch import DomainWatch
from engine.hosts.libvirt.host import LibvirtHost
from engine.hosts.libvirt.machine import Machine, OwnWork, parse_machine, parse_uptimes_s
from engine.hosts.libvirt.stats import Stats, parse_stats
from engine.hosts.libvirt.virsh import parse_ids, parse_tuning
from engine.hosts.runner import CommandError, CommandTimeoutError, Runner
from engine.samples import Counter, Resource, VmState

NOW_S = 1_800_000_000
UUID = "def8a210-bd71-4b1d-8cb4-0776344bea49"
BALLOON = "<devices><memballoon model='virtio'><stats period='2'/></memballoon></devices>"
HOT_ADDED = (
    "<vcpus><vcpu enabled='yes' hotpluggable='no'/><vcpu enabled='yes' hotpluggable='yes'/></vcpus>"
)
NUMBERS = {
    "state.state": 1,
    "cpu.time": 10**9,
    "balloon.current": 1024 * 1024,
    "balloon.maximum": 1024 * 1024,
    "balloon.usable": 600 * 1024,
    "balloon.swap_in": 2048,
    "balloon.minor_fault": 5000,
    "balloon.last-update": NOW_S - 1,
    "vcpu.current": 1,
    "vcpu.maximum": 4,
    "vcpu.0.time": 10**9,
    "vcpu.0.delay": 10**9,
}


def xml(inside=BALLOON, vcpu="<vcpu current='1'>4</vcpu>", domid=1):
    return f"<domain id='{domid}'><name>vm{domid}</name><uuid>{UUID}</uuid>{vcpu}{inside}</domain>"


def watch_of(document=None):
    return DomainWatch(parse_definition(document or xml()), 100, 0.0)


def sample(watch, changes=(), control="ok"):
    return watch.sample(Stats("vm", NUMBERS | dict(changes)), control, "cpu_shares : 100", 9, NOW_S)


def test_domstats_samples(samples_of):
    keys = {
        "cpu_time_ns": "cpu.time",
        "mem_kib": "balloon.current",
        "mem_max_kib": "balloon.maximum",
        "guest_usable_kib": "balloon.usable",
        "vcpus": "vcpu.current",
        "vcpus_max": "vcpu.maximum",
    }
    for output, (expected,) in samples_of("domstats"):
        (stats,) = parse_stats(output)
        assert (stats.name, stats.numbers["state.state"]) == (expected["name"], 1)
        for name in keys.keys() & expected.keys():
            assert stats.numbers.get(keys[name]) == expected[name]
        vm = watch_of().sample(stats, "ok", "", 0, NOW_S)
        assert vm.available_memory_mib is None
        assert vm.counters.get(Counter.NETWORK_BYTES) == expected.get("net_rx_bytes")
        assert vm.counters.get(Counter.DISK_BYTES) == expected.get("block_rd_bytes")
        wait_s = expected.get("runqueue_delay_ns", 0) / 1e9
        assert vm.counters.get(Counter.CPU_WAIT, 0) == pytest.approx(wait_s)


def test_virsh_list_sample(samples_of):
    for output, expected in samples_of("virsh list"):
        assert parse_ids(output) == [str(row["id"]) for row in expected if row["id"]]


@given(
    st.text() | st.lists(st.sampled_from(["Domain: 'a'", "  vcpu.1.time=5", "<a>"])).map("\n".join)
)
def test_garbage_is_read_or_refused_but_never_crashes(text):
    with suppress(HostError):
        for stats in parse_stats(text):
            assert watch_of().sample(stats, text, text, 0, NOW_S).state is VmState.UNRESPONSIVE
    with pytest.raises(HostError):
        parse_machine(text, text)
    assert parse_definition(text) is None
    assert not parse_uptimes_s(text)


@pytest.mark.parametrize(("stamp_s", "fresh"), [(-1, True), (-600, False), (600, False)])
def test_guest_figures_count_only_while_fresh(stamp_s, fresh):
    vm = sample(watch_of(), {"balloon.last-update": NOW_S + stamp_s})
    assert vm.available_memory_mib == (600 if fresh else None)
    assert vm.counters.get(Counter.SWAP_IN) == (2 if fresh else None)


def test_hardware_counters_are_read_where_enabled():
    perf = {"perf.cpu_cycles": 7, "perf.instructions": 8, "perf.cache_misses": 9}
    counters = sample(watch_of(), perf).counters
    assert [counters[each] for each in ("cycles", "instructions", "llc_misses")] == [7, 8, 9]
    assert Counter.CYCLES not in sample(watch_of()).counters


@pytest.mark.parametrize(
    ("inside", "changes", "obstacle"),
    [
        (BALLOON, {}, None),
        (BALLOON, {"balloon.last-update": 0}, "no sign of a balloon driver"),
        (BALLOON, {"balloon.last-update": 0, "balloon.current": 600_000}, None),
        ("<devices><memballoon model='none'/></devices>", {}, "no balloon device"),
        (
            BALLOON + "<memoryBacking><locked/></memoryBacking>",
            {},
            "its memory is pinned on the host",
        ),
    ],
)
def test_memory_obstacles(inside, changes, obstacle):
    assert sample(watch_of(xml(inside)), changes).obstacles.memory == obstacle


def test_an_added_vcpu_that_stays_offline_is_not_counted():
    watch = watch_of(xml(BALLOON + HOT_ADDED))
    added = {"vcpu.current": 2, "vcpu.1.time": 0}
    sample(watch)
    assert sample(watch, added).vcpus == 2
    dormant = sample(watch, added | {"cpu.time": 100 * 10**9})
    assert (dormant.vcpus, dormant.obstacles.vcpu_add) == (1, "it leaves added vCPUs offline")
    working = sample(watch, added | {"vcpu.1.time": 10**9, "vcpu.1.delay": 10**9})
    assert (working.vcpus, working.obstacles.vcpu_return) == (2, None)
    assert sample(watch).counters[Counter.CPU_WAIT] == working.counters[Counter.CPU_WAIT] == 2


def test_agents_never_unplug_a_vcpu_of_an_emulated_vm():
    watch = watch_of(xml(BALLOON + HOT_ADDED).replace("<domain", "<domain type='qemu'"))
    sample(watch)
    grown = sample(watch, {"vcpu.current": 2, "vcpu.1.time": 10**9})
    assert "without KVM" in grown.obstacles.vcpu_return


def test_an_unplugged_vcpu_that_libvirt_still_lists_is_not_counted():
    vm = sample(watch_of(), {"vcpu.current": 2, "vcpu.1.time": 0, "vcpu.1.delay": 0})
    assert (vm.vcpus, vm.obstacles.vcpu_add) == (1, "libvirt still lists a vCPU that has gone")


@pytest.mark.parametrize(
    ("control", "state", "expected"),
    [
        ("occupied (0.020s)", 1, VmState.RUNNING),
        ("occupied (12.5s)", 1, VmState.UNRESPONSIVE),
        ("background job", 1, VmState.MIGRATING),
        ("ok", 3, VmState.PAUSED),
        ("ok", 6, VmState.STOPPING),
    ],
)
def test_states(control, state, expected):
    assert sample(watch_of(), {"state.state": state}, control).state is expected


def test_caps_and_affinity():
    periods = "global_period : 100000\nvcpu_period : 100000\n"
    assert (
        parse_tuning(periods + "global_quota : 17592186044415\nvcpu_quota : -1", 2).cap_cpus is None
    )
    assert parse_tuning(periods + "global_quota : 150000\nvcpu_quota : 50000", 2).cap_cpus == 1
    pin = "<cputune><vcpupin cpuset='0-2'/></cputune>"
    assert parse_definition(xml(pin)).usable_cpus == 3
    assert parse_definition(xml(pin, "<vcpu>2</vcpu>")).usable_cpus is None
    assert parse_definition(xml(pin, "<vcpu cpuset='2,7'>2</vcpu>")).usable_cpus == 4


def test_the_hosts_own_work_and_free_memory():
    own, watch = OwnWork(), watch_of()
    totals = [
        own.cpu_s(Machine(4, busy_s, 8192, 4096, 0), [sample(watch, {"cpu.time": vm_s * 10**9})])
        for busy_s, vm_s in [(100, 10), (105, 13), (106, 15), (110, 16)]
    ]
    assert totals == pytest.approx([0, 2, 2, 4])
    assert Machine(4, 0, 8192, 4096, 0).free_memory_mib([(1024, 200), (1024, 1100)]) == 3272


class FakeVirsh(Runner):
    """Other commands really run."""

    def __init__(self, domains):
        super().__init__(timeout_s=30)
        self.ids = range(1, domains + 1)
        self.calls = []
        self.failures = []

    async def run(self, argv, *, timeout_s=None):
        if argv[0] != "virsh":
            return await super().run(argv)
        self.calls.append(argv[4:])
        await anyio.lowlevel.checkpoint()
        if self.failures:
            raise self.failures.pop()
        return "\n".join(self.answer(*each.split()) for each in argv[4].split(";") if each)

    def answer(self, command, argument="1"):
        figures = "".join(f"  {key}={value}\n" for key, value in NUMBERS.items())
        if command == "domstats":
            return "\n".join(f"Domain: 'vm{domid}'\n{figures}" for domid in self.ids)
        if command == "list":
            return "\n".join(f" {domid}   vm{domid}   running" for domid in self.ids)
        return {"echo": argument, "domcontrol": "ok", "dumpxml": xml(domid=argument)}.get(
            command, ""
        )


@pytest.mark.anyio
async def test_the_number_of_commands_does_not_grow_with_the_guests():
    for domains in (1, 200):
        virsh = FakeVirsh(domains)
        host = await LibvirtHost.connect(virsh, None)
        await host.observe()
        virsh.calls.clear()
        assert len((await host.observe()).vms) == domains
        assert len(virsh.calls) == 2


@pytest.mark.anyio
async def test_a_hung_call_is_retried_and_a_slow_unplug_counts_as_requested():
    virsh = FakeVirsh(1)
    host = await LibvirtHost.connect(virsh, None)
    virsh.failures = [CommandTimeoutError(), CommandTimeoutError()]
    (vm,) = (await host.observe()).vms
    virsh.failures = [CommandError("virsh", "error: vcpu unplug request timed out. Unplug", "")]
    await host.set(vm, Resource.VCPUS, 1)
    assert virsh.calls[-1] == ["setvcpus", UUID, "1", "--live"]


@pytest.mark.anyio
async def test_an_unreachable_daemon_is_a_clear_error(install_tool):
    install_tool("virsh", "echo 'error: Permission denied' >&2; exit 1")
    with pytest.raises(HostError, match=r"qemu:///system: error: Permission denied.*libvirt group"):
        await LibvirtHost.connect(Runner(30), None)
