"""The console, running in tmux inside dom0."""

import re
import shlex

from tests.lab.machine import DEADLINE_S, wait_for


class Console:
    def __init__(self, lab, arguments="", size=(80, 24)):
        self._lab, self._sh = lab, lab.sh
        command = shlex.quote(f"LANG=C.UTF-8 vconf {arguments}; echo end=$?; exec sleep 1d")
        self._sh(f"tmux -u new-session -d -x {size[0]} -y {size[1]} {command}")
        self.expect("q quit", deadline_s=2 * DEADLINE_S)

    def screen(self):
        return self._sh("tmux -u capture-pane -p")

    def press(self, *keys):
        self._sh(shlex.join(["tmux", "send-keys", *keys]))

    def expect(self, *patterns, deadline_s=DEADLINE_S):
        """The screen, once it matches all of these."""

        def matching():
            screen = self.screen()
            if all(re.search(pattern, screen) for pattern in patterns):
                return screen
            assert "end=" not in screen, "vconf has ended"
            return None

        try:
            return wait_for(matching, patterns, deadline_s, period_s=2)
        except AssertionError:
            print(self.screen())
            raise

    def select(self, name):
        """Move to a VM's row; the pane below the table takes its name."""
        self.press(*["Up"] * 9)
        rows = self.expect("VMs").partition("VMs")[2].splitlines()[2:]
        if index := next(index for index, row in enumerate(rows) if name in row):
            self.press(*["Down"] * index)
        return self.expect(f"╭─ {name} ─")

    def type_size(self, name, key, value):
        self.select(name)
        self.press(key)
        self.expect(f"Set .* of {name}")
        self.press(str(value))
        return self.expect(f"-> {value}")

    def resize(self, name, key, value, confirm_if_asked=False):
        self.type_size(name, key, value)
        earlier = len(writes(self._lab))
        self.press("Enter")

        def requested():
            if confirm_if_asked and re.search("─ y .*cancel", self.screen()):
                self.press("y")
            new = writes(self._lab)[earlier:]
            return any(command.removesuffix("m").endswith(f" {value}") for command in new)

        wait_for(requested, f"the request for {value}", period_s=3)

    def choose_auto_mode(self):
        self.press("M")
        self.expect("watch")
        self.press("a")
        self.expect(" y ")
        self.press("y")
        self.expect("AUTO")

    def quit(self):
        self.press("q")
        self.expect("end=0")
        self._sh("tmux kill-server")


def writes(lab):
    """Every `xl` command of vconf's so far that is not a mere look."""
    looks = ("info", "list -v", "vcpu-list", "cpupool-list", "sched-credit", "sched-credit2")
    commands = lab.sh("cat /root/xl.log").splitlines()
    assert "list -v" in commands
    return [command for command in commands if command not in looks]


def check_keys_and_guard(lab, console, name):
    """Keys re-size a guest of 640 MiB and one vCPU, and a lethal size gets nowhere."""
    assert not writes(lab)
    console.type_size(name, "m", 48)
    console.expect("a guest dies with less than")
    console.press("Enter")
    total_mib, _ = lab.seen_inside(name)
    console.resize(name, "m", 768)
    console.resize(name, "c", 2)
    console.resize(name, "w", 200)
    wait_for(lambda: lab.seen_inside(name) == (total_mib + 128, 2), f"{name} to see its new size")
    assert lab.sizes()[name] == (768, 2, 200)
    assert len(writes(lab)) == 3
