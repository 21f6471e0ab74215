import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

PLUGIN = [sys.executable, "-S", str(Path(__file__).with_name("bench_plugin.py"))]


class Bench:
    """The host of bench_plugin.py, and `vconf` pointed at it."""

    def __init__(self, folder):
        self.folder = folder
        self.profile = folder / "bench.toml"
        self.started = []
        self.configure()

    def configure(self, top="", web=""):
        self.profile.write_text(
            f'interval = "200ms"\nagent = "static"\n{top}\n'
            f'[host]\nkind = "plugin"\ncommand = {json.dumps(PLUGIN)}\n[vm.web]\n{web}'
        )

    def set(self, field, value):
        (self.folder / "scratch").write_text(json.dumps(value))
        (self.folder / "scratch").replace(self.folder / field)

    @property
    def writes(self):
        path = self.folder / "writes"
        return path.read_text().splitlines() if path.exists() else []

    def start(self, *arguments):
        command = [sys.executable, "-m", "vconf_tui", *arguments, "--profile", self.profile]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.started.append(subprocess.Popen(command, text=True, start_new_session=True, **pipes))
        return self.started[-1]

    def vconf(self, *arguments, typed=""):
        process = self.start(*arguments)
        output, messages = process.communicate(typed, timeout=120)
        return subprocess.CompletedProcess(arguments, process.returncode, output, messages)

    def wait_for_writes(self, count):
        deadline = time.monotonic() + 120
        while len(self.writes) < count:
            assert time.monotonic() < deadline
            time.sleep(0.02)


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    yield bench
    for process in bench.started:
        with process:
            process.kill()
