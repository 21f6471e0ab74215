"""The runner, the lock and host detection: here, and through an `ssh` that stays here too."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
from pydantic import ValidationError

from engine.errors import HostError, HostLockedError
from engine.hosts import factory
from engine.hosts.file_lock import file_lock
from engine.hosts.hypervisor_lock import HypervisorLock
from engine.hosts.runner import open_runner
from engine.hosts.settings import HostSettings

pytestmark = pytest.mark.anyio

REMOTE = HostSettings(ssh="root@dom0.invalid")


@pytest.fixture(autouse=True)
def ssh_log(install_tool, tmp_path):
    """As with real ssh, killing this one only closes the far command's input and output."""
    log = tmp_path / "ssh.log"
    install_tool(
        "ssh",
        f"""echo "$$ $*" >>{log}
        case $* in *"-O exit"*) exit;; esac
        [ -e {tmp_path}/down ] && echo "Connection refused" >&2 && exit 255
        for command; do :; done
        setsid -w sh -c "$command" """,
    )
    return log


@pytest.fixture(params=[HostSettings(), REMOTE], ids=["local", "ssh"])
async def runner(request):
    async with open_runner(request.param) as opened:
        yield opened


async def until(condition):
    with anyio.fail_after(60):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.02)


def has_ended(pid):
    try:
        return Path(f"/proc/{int(pid)}/stat").read_text().split()[2] == "Z"
    except OSError:
        return True


async def test_arguments_stay_text(runner):
    words = ["a b", "$(echo x)", "'; echo y; '", "*", "", "-n", "é\\"]
    printed = await runner.run_all([["printf", "%s|", *words], ["printenv", "LC_ALL"]])
    assert printed == ["".join(f"{word}|" for word in words), "C\n"]


async def test_a_failure_names_the_command_and_its_complaint(runner):
    with pytest.raises(HostError, match=r"^`ls /no/such`.* failed: .*No such file"):
        await runner.run_all([["true"], ["ls", "/no/such"], ["true"]])


async def test_a_hung_command_is_killed_with_its_children(runner, tmp_path):
    pid_file = tmp_path / "pid"
    with pytest.raises(HostError):
        await runner.run(["sh", "-c", f"sleep 600 & echo $! >{pid_file}; wait"], timeout_s=1)
    await until(lambda: not pid_file.exists() or has_ended(pid_file.read_text()))


async def test_endless_output_is_refused(runner):
    with pytest.raises(HostError, match="printed over"):
        await runner.run(["yes"])
    with pytest.raises(HostError, match="line of over"):
        async with runner.lines(["cat", "/dev/zero"]) as lines:
            await anext(lines)


async def test_lines_end_with_the_commands_complaint(runner):
    async with runner.lines(["sh", "-c", "echo one; echo broken >&2; exit 3"]) as lines:
        assert await anext(lines) == "one"
        with pytest.raises(HostError, match="broken"):
            await anext(lines)


async def test_a_long_lived_command_ends_with_its_block(runner):
    async with runner.lines(["sh", "-c", "echo $$; exec sleep 600"]) as lines:
        pid = await anext(lines)
    await until(lambda: has_ended(pid))


def test_a_long_lived_command_ends_when_vconf_is_killed():
    program = """if True:
        import anyio, os
        from engine.hosts.runner import Runner
        async def main():
            async with Runner(9).lines(["sh", "-c", "echo $$; exec sleep 600"]) as lines:
                print(await anext(lines), flush=True)
                os.kill(os.getpid(), 9)
        anyio.run(main)"""
    pid = subprocess.run([sys.executable, "-c", program], capture_output=True).stdout
    anyio.run(until, lambda: has_ended(pid))


async def test_ssh_checks_host_keys_and_says_when_it_cannot_connect(ssh_log, tmp_path):
    (tmp_path / "down").touch()
    async with open_runner(REMOTE) as runner:
        with pytest.raises(HostError, match=r"cannot reach root@dom0\.invalid: Connection refused"):
            await runner.run(["true"])
    assert "-oStrictHostKeyChecking=yes" in ssh_log.read_text()


async def test_the_lock_is_the_same_here_and_over_ssh(tmp_path):
    path = tmp_path / "lock"
    async with open_runner(REMOTE) as runner:
        remote = HypervisorLock(runner, str(path))
        for first, second in [
            (remote.hold("/a 'b"), file_lock(path, "/c")),
            (file_lock(path, "/a 'b"), remote.hold("/c")),
        ]:
            with pytest.raises(HostLockedError) as refusal:
                async with first, second:
                    pass
            assert refusal.value.socket_path == "/a 'b"


async def test_a_remote_lock_does_not_follow_a_link(tmp_path):
    (tmp_path / "precious").write_text("kept")
    (tmp_path / "lock").symlink_to("precious")
    async with open_runner(REMOTE) as runner:
        with pytest.raises(HostError, match="cannot take the lock"):
            async with HypervisorLock(runner, str(tmp_path / "lock")).hold("/socket"):
                pass
    assert (tmp_path / "precious").read_text() == "kept"


async def test_writes_wait_for_a_lost_lock_to_be_taken_again(ssh_log, tmp_path, monkeypatch):
    monkeypatch.setattr("engine.hosts.hypervisor_lock.RETRY_S", 0.05)

    def may_write():
        try:
            lock.check()
        except HostError:
            return False
        return True

    async with open_runner(REMOTE) as runner:
        lock = HypervisorLock(runner, str(tmp_path / "lock"))
        async with lock.hold("/socket"):
            assert may_write()
            (tmp_path / "down").touch()
            os.kill(int(ssh_log.read_text().split()[0]), signal.SIGKILL)
            await until(lambda: not may_write())
            (tmp_path / "down").unlink()
            await until(may_write)


@pytest.mark.parametrize(
    "table",
    [
        {"ssh": "-oProxyCommand=x"},
        {"ssh": "root@host -p 22"},
        {"ssh": "host", "kind": "simulated"},
        {"ssh_config": "config"},
        {"uri": "qemu+ssh://host/system"},
        {"uri": "qemu:///system", "kind": "xen"},
    ],
)
def test_host_keys_that_cannot_work_are_refused(table):
    with pytest.raises(ValidationError):
        HostSettings.model_validate(table)


def test_a_port_may_follow_the_host():
    assert HostSettings(ssh=" root@dom0:2222").ssh == "ssh://root@dom0:2222"


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        ({"capabilities": "control_d\n", "socket": ""}, "xen"),
        ({"uuid": "00000000-0000-0000-0000-000000000000\n"}, "xen"),
        ({"capabilities": "", "uuid": "ec2e1916-9099-7caf-fd21-012345abcdef"}, "simulated"),
        ({"socket": ""}, "libvirt"),
    ],
)
async def test_the_hypervisor_is_detected_alike_here_and_over_ssh(
    files, kind, tmp_path, monkeypatch
):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(factory, "XEN_CAPABILITIES", tmp_path / "capabilities")
    monkeypatch.setattr(factory, "XEN_UUID", tmp_path / "uuid")
    monkeypatch.setattr(factory, "LIBVIRT_SOCKETS", [tmp_path / "socket"])
    assert await factory.host_kind(HostSettings(), None) == kind
    async with open_runner(REMOTE) as runner:
        if kind == "simulated":
            with pytest.raises(HostError, match="not a Xen dom0"):
                await factory.host_kind(REMOTE, runner)
        else:
            assert await factory.host_kind(REMOTE, runner) == kind


async def test_a_command_that_cannot_be_started_is_a_host_error(tmp_path, monkeypatch):
    async with open_runner(HostSettings()) as runner:
        with pytest.raises(HostError, match="null byte"):
            await runner.run(["echo", "web\0"])
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
        with pytest.raises(HostError, match="temporary file"):
            async with runner.lines(["true"]):
                pass
