import json
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.errors import HostError, HostLockedError
from engine.hosts.plugin import open_plugin_host
from engine.hosts.plugin_replies import check_reply, host_sample
from engine.profile import load_profile
from engine.samples import Counter, Resource, Role, VmState

pytestmark = pytest.mark.anyio

SCRIPTED = [sys.executable, "-S", str(Path(__file__).with_name("scripted_plugin.py"))]
VM = {"id": "1", "name": "web", "memory_mib": 1024, "max_memory_mib": 4096, "vcpus": 2}
VM |= {"max_vcpus": 8, "weight": 256, "cpu_seconds": 1.5}
HOST = {"time": 0, "cpus": 8, "memory_mib": 8192, "free_memory_mib": 512, "vms": [VM]}


@asynccontextmanager
async def plugin(folder, limit="20s", command=SCRIPTED):
    path = folder / "host.toml"
    path.write_text(f'[host]\nkind="plugin"\ncommand={json.dumps(command)}\ntimeout="{limit}"')
    async with open_plugin_host(load_profile(str(path))) as host:
        yield host


def next_reply(folder, code):
    (folder / "fault.py").write_text(code)


def sample_of(*vms, **host):
    return host_sample(check_reply({**HOST, "vms": list(vms), **host}))


async def first_answer(host):
    """On a loaded machine, starting Python can take longer than a short time-out."""
    with anyio.fail_after(60):
        while True:
            try:
                return await host.observe()
            except HostError:
                continue


async def test_requests_are_those_of_the_protocol_and_closing_stdin_ends_it(tmp_path):
    async with plugin(tmp_path) as host:
        next_reply(tmp_path, "reply['vms'][0]['id'] = 101")
        (vm,) = (await host.observe()).vms
        await host.set(vm, Resource.MEMORY, 1280)
        await host.advance(60.0)
    assert (tmp_path / "requests.jsonl").read_text().splitlines() == [
        '{"op": "observe"}',
        '{"op": "set", "id": 101, "memory_mib": 1280}',
        '{"op": "wait", "seconds": 60}',
    ]
    assert (tmp_path / "ended-cleanly").exists()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("line = 'oops'", "not JSON"),
        ("line = '[1]'", "not a JSON object"),
        ("line = '{}'", 'no "vms"'),
        ("line = '[' * 100_000", "not JSON"),
        ("line = 'x' * 20_000_000", "longer than 8 MiB"),
        ("line = 'one\\ntwo\\nthree'", "not JSON"),
        ("os.write(1, b'\\xff'); line = ' '", "not JSON"),
        ("reply.clear(); reply.update(ok=False, error='API is down')", "API is down"),
        ("del reply['cpus']", "cpus: Field required"),
        ("reply['vms'][0]['memory_mib'] = float('nan')", "vms.0.memory_mib"),
        ("reply['vms'][0]['vcpus'] = True", "vms.0.vcpus"),
        ("reply['vms'] *= 2", "same id"),
        ("reply['vms'] *= 2001", "at most 2000"),
    ],
)
async def test_a_bad_reply_costs_one_sample_and_no_restart(tmp_path, fault, cause):
    async with plugin(tmp_path) as host:
        await host.observe()
        next_reply(tmp_path, fault)
        with pytest.raises(HostError, match=cause):
            await host.observe()
        assert (await host.observe()).time_s == 3


async def test_a_stray_print_ahead_of_the_reply_costs_nothing(tmp_path):
    async with plugin(tmp_path) as host:
        next_reply(tmp_path, "import json; line = 'debug\\n\\n' + json.dumps(reply)")
        assert [(await host.observe()).time_s for _ in range(2)] == [1, 2]


async def test_a_reply_long_after_garbage_is_not_taken_for_a_sets(tmp_path):
    async with plugin(tmp_path) as host:
        (vm,) = (await host.observe()).vms
        next_reply(
            tmp_path,
            "print('debug', flush=True)\nwhile not Path('fault.py').exists(): time.sleep(0.01)",
        )
        with pytest.raises(HostError, match="not JSON"):
            await host.observe()
        next_reply(tmp_path, "time.sleep(0.4); reply.update(ok=False, error='no room')")
        with pytest.raises(HostError, match="no room"):
            await host.set(vm, Resource.VCPUS, 3)


async def test_a_late_reply_is_dropped_and_the_plugin_kept(tmp_path):
    async with plugin(tmp_path, "1s") as host:
        before = (await first_answer(host)).time_s
        next_reply(tmp_path, "while not Path('go').exists(): time.sleep(0.01)\ntime.sleep(0.1)")
        with pytest.raises(HostError, match="within 1 s"):
            await host.observe()
        (tmp_path / "go").touch()
        assert (await host.observe()).time_s == before + 2


async def test_the_reply_to_a_cancelled_request_is_dropped(tmp_path):
    async with plugin(tmp_path) as host:
        await host.observe()
        next_reply(tmp_path, "time.sleep(0.5)")
        with anyio.move_on_after(0.2):
            await host.observe()
        assert (await host.observe()).time_s == 3


async def test_a_hung_plugin_is_killed_and_started_again(tmp_path):
    async with plugin(tmp_path, "0.5s") as host:
        await first_answer(host)
        next_reply(tmp_path, "Path('pid').write_text(str(os.getpid())); time.sleep(600)")
        with pytest.raises(HostError, match="did not answer"):
            await host.observe()
        await first_answer(host)
        with pytest.raises(ProcessLookupError):
            os.kill(int((tmp_path / "pid").read_text()), 0)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("sys.exit('bad token')", "status 1: bad token"),
        ("while True: os.write(1, b'x' * 65536)", "without end"),
    ],
)
async def test_a_dead_plugin_is_started_again(tmp_path, fault, cause):
    async with plugin(tmp_path) as host:
        await host.observe()
        next_reply(tmp_path, fault)
        with pytest.raises(HostError, match=cause):
            await host.observe()
        assert (await host.observe()).time_s == 1


async def test_its_stderr_neither_blocks_it_nor_reaches_ours(tmp_path, capfd):
    async with plugin(tmp_path) as host:
        next_reply(tmp_path, "sys.stderr.write('\\x1b[2Jnoise\\n' * 500_000)")
        assert (await host.observe()).time_s == 1
    assert capfd.readouterr() == ("", "")


async def test_a_missing_program_is_named_without_its_arguments(tmp_path):
    async with plugin(tmp_path, command=["./absent", "--token=hunter2"]) as host:
        with pytest.raises(HostError, match="absent") as raised:
            await host.observe()
    assert "hunter2" not in f"{raised.value} {host.label} {host.identity}"


async def test_a_host_is_its_folder_and_its_whole_command(tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    (tmp_path / "link").symlink_to(tmp_path)
    async with plugin(tmp_path) as first, first.lock("/first.sock"):
        monkeypatch.setenv("TMPDIR", str(tmp_path / "other"))
        async with plugin(tmp_path / "link") as same:
            with pytest.raises(HostLockedError) as raised:
                async with same.lock("/second.sock"):
                    pass
        assert raised.value.socket_path == "/first.sock"
        for folder, command in ((tmp_path / "other", SCRIPTED), (tmp_path, [*SCRIPTED, "-x"])):
            async with plugin(folder, command=command) as another, another.lock("/second.sock"):
                assert another.identity != first.identity


@pytest.mark.parametrize("absurd", [float("nan"), float("inf"), -1, 1e300, 10**400, "7", True, []])
def test_an_absurd_optional_figure_is_unknown_for_that_vm_alone(absurd):
    fields = ("throughput", "response_ms", "available_memory_mib", "disk_reads")
    good = {**VM, "id": "2", "name": "db", "colour": "red", **dict.fromkeys(fields, 7)}
    sample = sample_of({**VM, **dict.fromkeys(fields, absurd)}, good, watts=absurd)
    web, db = sample.vms
    assert (web.throughput, web.response_ms, web.available_memory_mib) == (None, None, None)
    assert (web.counters, sample.watts) == ({Counter.CPU: 1.5}, None)
    assert (db.throughput, db.response_ms, db.available_memory_mib) == (7, 7, 7)
    assert db.counters[Counter.DISK_READS] == 7


def test_vms_that_share_a_name_are_shown_apart_and_left_alone():
    sample = sample_of(VM, {**VM, "id": "2"}, {**VM, "id": "3", "name": "db"})
    assert [vm.name for vm in sample.vms] == ["web#1", "web#2", "db"]
    assert [vm.obstacles.memory is not None for vm in sample.vms] == [True, True, False]
    assert "web" in sample.warnings[0]


def test_nameless_vms_dom0_and_unknown_states_are_not_running_guests():
    nameless, dom0, odd = sample_of(
        {**VM, "name": ""}, {**VM, "id": "2", "name": "Domain-0"}, {**VM, "id": "3", "state": "off"}
    ).vms
    assert (nameless.role, dom0.role) == (Role.SERVICE, Role.CONTROL)
    assert odd.state is VmState.UNRESPONSIVE


JSON = st.recursive(st.none() | st.booleans() | st.floats() | st.integers() | st.text(), st.lists)
KEYS = st.sampled_from([*VM, *HOST, *Counter, "state", "boot_id", "watts", "response_ms"])


@given(st.dictionaries(KEYS, JSON, max_size=2), st.dictionaries(KEYS, JSON, max_size=1))
def test_any_reply_gives_a_sound_sample_or_a_host_error(vm_fields, host_fields):
    try:
        sample = sample_of({**VM, **vm_fields}, **host_fields)
    except HostError:
        return
    assert 0 <= sample.free_memory_mib <= sample.memory_mib
    assert all(0 <= count < 1e30 for vm in sample.vms for count in vm.counters.values())
