import os
import shutil
import signal
import subprocess
import termios
import time

import pytest

from tests.console.file_host import make_host, sizes_in
from tests.console.scenes import AWKWARD_NAMES
from tests.console.test_commands import daemon
from tests.console.tmux import DEADLINE_S, VCONF, Tmux, cpu_seconds, on_a_pty, read_until, wait_for

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")


def fills(screen, width, height):
    rows = screen.splitlines()
    return len(rows) == height and len(rows[0]) == width and "q quit" in rows[-1]


def line_settings(tmux):
    terminal = os.open(tmux.ask("pane_tty"), os.O_RDONLY | os.O_NOCTTY)
    try:
        return termios.tcgetattr(terminal)
    finally:
        os.close(terminal)


@pytest.mark.parametrize(("size", "other"), [((80, 24), (200, 50)), ((200, 50), (80, 24))])
def test_the_demo_fills_the_terminal_and_follows_resizing(size, other):
    with Tmux(*size) as tmux:
        tmux.launch("--profile", "demo")
        assert fills(tmux.expect("SIMULATED", "Reward", "SCORE", "PENALTY", "WATTS"), *size)
        tmux.resize(20, 5)
        tmux.expect("vconf needs")
        tmux.resize(*other)
        wait_for(lambda: fills(tmux.screen(), *other), tmux.screen)


@pytest.mark.parametrize("ending", ["q", signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_every_ending_restores_the_terminal(ending, tmp_path):
    with Tmux(80, 24) as tmux:
        before = line_settings(tmux)
        pid = tmux.launch(*make_host(tmp_path))
        assert line_settings(tmux) != before
        os.kill(pid, signal.SIGCONT)  # comes with every hangup, and must change nothing
        tmux.press("?")
        tmux.expect("Help")
        tmux.press("q") if ending == "q" else os.kill(pid, ending)
        assert "Traceback" not in tmux.expect("end=0")
        assert line_settings(tmux) == before
        assert [tmux.ask(flag) for flag in ("alternate_on", "cursor_flag", "wrap_flag")] == [*"011"]


def test_keys_still_work_after_detaching_and_attaching_at_another_size(tmp_path):
    with Tmux(80, 24) as tmux:
        pid = tmux.launch(*make_host(tmp_path, ["web"]))
        tmux("set", "-w", "window-size", "latest")
        for vcpus in (3, 4):
            with on_a_pty([*tmux.command, "attach"]) as (client, terminal):
                read_until(terminal, b"PENALTY")
                wait_for(lambda: fills(tmux.screen(), 200, 50), tmux.screen)
                terminal.write(f"c{vcpus}\r".encode())
                read_until(terminal, f"-> {vcpus} requested".encode())
                terminal.write(b"\x02d")
                read_until(terminal, b"detached")
                assert client.wait(DEADLINE_S) == 0
            assert sizes_in(tmp_path)["web"]["vcpus"] == vcpus
        before_s = cpu_seconds(pid)
        time.sleep(1)
        assert cpu_seconds(pid) - before_s < 0.3


def test_a_dead_terminal_ends_the_console(tmp_path):
    with on_a_pty([*VCONF, *make_host(tmp_path)]) as (process, terminal):
        read_until(terminal, b"PENALTY")
        terminal.write(b"\xe9")  # a key from a Latin-1 keyboard
        wait_for(lambda: terminal.write(b"?") and b"Help" in terminal.read(1 << 20))
        terminal.close()
        assert process.wait(DEADLINE_S) == 0
    assert not list(tmp_path.rglob("*.sock"))


def test_a_frozen_terminal_does_not_stop_control(tmp_path):
    host = make_host(tmp_path)

    def steps():
        done = subprocess.run([*VCONF, "export", "steps", *host], capture_output=True)
        return done.stdout.count(b"\n")

    with on_a_pty([*VCONF, *host]) as (process, terminal):
        read_until(terminal, b"PENALTY")
        theirs = os.open(f"/proc/{process.pid}/fd/1", os.O_WRONLY | os.O_NOCTTY)
        termios.tcflow(theirs, termios.TCOOFF)
        os.close(theirs)
        for _ in range(40):  # more frames than Textual's own queue holds
            terminal.write(b"?")
            time.sleep(0.04)
        frozen_at = steps()
        wait_for(lambda: steps() > frozen_at + 1)


def test_consoles_attach_to_a_daemon_and_outlive_its_restart(tmp_path):
    host = make_host(tmp_path, AWKWARD_NAMES)
    with Tmux(80, 24) as admin, Tmux(200, 50) as onlooker:
        with daemon(host):
            admin.launch(*host, env="LC_ALL=C")
            onlooker.launch(*host, "--mode", "watch")
            assert admin.expect("attached").isascii()
            admin.press("/", "old", "Enter", "w", "300", "Enter")
            onlooker.expect(
                "read-only", "web[/old] weight 256 -> 300", "数据库服务器", r"a\x1b[31m"
            )
        onlooker.expect("STALE", "controller has stopped")
        with daemon(host) as process:
            wait_for(lambda: "STALE" not in onlooker.screen(), onlooker.screen)
            admin.press("q")
            admin.expect("end=0")
            assert process.poll() is None
        admin.launch("replay", *host)
        admin.expect("REPLAY", "web[/old]")
