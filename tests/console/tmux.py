"""Real terminals: a tmux server of our own with one shell in it, or a bare pty."""

import os
import pty
import select
import shlex
import signal
import subprocess
import sys
import termios
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

DEADLINE_S = 30
VCONF = [sys.executable, "-m", "vconf_tui"]


def wait_for(condition, describe=lambda: ""):
    deadline = time.monotonic() + DEADLINE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out\n{describe()}"
        time.sleep(0.05)
    return result


def children(pid):
    return [int(each) for each in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


class Tmux:
    def __init__(self, width, height):
        self.command = ["tmux", "-u", "-L", f"vconf-{uuid.uuid4().hex[:8]}", "-f", os.devnull]
        self._launched = []
        self("new-session", "-d", "-x", width, "-y", height, "exec env LANG=C.UTF-8 PS1='$ ' sh")
        self("set", "-g", "status", "off")
        self.resize(width, height)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Whatever was launched must end with its terminal."""
        subprocess.run([*self.command, "kill-server"], capture_output=True)
        try:
            for process in self._launched:
                assert select.select([process], [], [], DEADLINE_S)[0], "it outlived tmux"
        finally:
            for process in self._launched:
                with suppress(ProcessLookupError):
                    signal.pidfd_send_signal(process, signal.SIGKILL)
                os.close(process)

    def __call__(self, *arguments):
        words = [*self.command, *map(str, arguments)]
        return subprocess.run(words, capture_output=True, check=True, encoding="utf-8").stdout

    def ask(self, variable):
        return self("display-message", "-p", f"#{{{variable}}}").strip()

    def resize(self, width, height):
        self("resize-window", "-x", width, "-y", height)

    def press(self, *keys):
        self("send-keys", *keys)

    def launch(self, *arguments, env=""):
        """Returns the process id, once the panes show."""
        self.press(
            f"clear; {env} {shlex.join([*VCONF, *map(str, arguments)])}; echo end=$?", "Enter"
        )
        self.expect("q quit")
        pid = children(int(self.ask("pane_pid")))[0]
        self._launched.append(os.pidfd_open(pid))
        return pid

    def screen(self, colours=False):
        return self("capture-pane", "-p", *["-e", "-N"] * colours)

    def expect(self, *texts):
        """The screen, once it shows all of these."""

        def showing():
            screen = self.screen()
            return screen if all(text in screen for text in texts) else None

        return wait_for(showing, lambda: f"wanted {texts} in\n{self.screen()}")


def cpu_seconds(pid):
    """Of all the process's threads, without its children."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def on_a_pty(command):
    """It is not the process's controlling terminal, so its death brings no SIGHUP."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (50, 200))
    ends = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    environment = os.environ | {"TERM": "xterm-256color"}
    with subprocess.Popen(command, start_new_session=True, env=environment, **ends) as process:
        os.close(theirs)
        with os.fdopen(ours, "r+b", buffering=0) as terminal:
            try:
                yield process, terminal
            finally:
                process.kill()


def read_until(terminal, wanted):
    seen, deadline = b"", time.monotonic() + DEADLINE_S
    while wanted not in seen:
        assert time.monotonic() < deadline, f"no {wanted} in {seen[-2000:]}"
        assert select.select([terminal], [], [], DEADLINE_S)[0], seen[-2000:]
        seen += terminal.read(65536)
