"""Installs the committed tree in the ways that docs/install.md gives, then uses the result."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
PATIENCE_S = 120

pytestmark = [
    pytest.mark.lab,
    pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed"),
]


def documented(heading):
    """The shell blocks under a heading of the manual."""
    sections = re.split(r"^## ", (CHECKOUT / "docs/install.md").read_text(), flags=re.MULTILINE)
    (section,) = [each for each in sections if each.startswith(heading)]
    return re.findall(r"```sh\n(.*?)```", section, flags=re.DOTALL)


def shell(script, folder, **more_environment):
    # `python3` is the Python under test, with nothing of this checkout's environment on its path.
    programs = folder / "programs"
    programs.mkdir(exist_ok=True)
    (programs / "python3").unlink(missing_ok=True)
    (programs / "python3").symlink_to(Path(sys.executable).resolve())
    environment = {**os.environ, "PATH": f"{programs}:{os.defpath}", **more_environment}
    environment.pop("PYTHONPATH", None)
    subprocess.run(["sh", "-ec", script], cwd=folder, env=environment, check=True)


def wait_for(condition, describe):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, describe()
        time.sleep(0.2)


def check_it_works(vconf, folder):
    for profile in ([], ["--profile", "example-plugin"]):
        command = [vconf, "run", "--steps", "5", "--json", *profile]
        steps = list(map(json.loads, subprocess.check_output(command, cwd=folder).splitlines()))
        assert len(steps) == 5
        assert steps[-1]["simulated"] == (not profile)
        assert steps[-1]["reward"] is not None
        assert steps[-1]["watts"] > 0
    assert "xenstore" in subprocess.check_output([vconf, "reporter"], cwd=folder, text=True)

    def tmux(*arguments):
        command = ["tmux", "-f", os.devnull, "-S", "tmux.sock", *arguments]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout.lower()

    def screen():
        return tmux("capture-pane", "-p")

    tmux("new-session", "-d", "-x80", "-y24", f"'{vconf}'; echo status $?; read -r _")
    try:
        words = ("score", "reward", "penalty", "watts", "simulated")
        wait_for(lambda: all(map(screen().__contains__, words)), screen)
        tmux("send-keys", "q")
        wait_for(lambda: "status 0" in screen(), screen)
    finally:
        tmux("kill-session")


def test_from_a_git_url(tmp_path):
    (install,) = documented("Install for good")
    script = install.replace("/opt/vconf", str(tmp_path / "opt"))
    shell(script.replace("/usr/local/bin", str(tmp_path)), tmp_path, URL=CHECKOUT.as_uri())
    check_it_works(tmp_path / "vconf", tmp_path)


def test_from_built_wheels_with_no_network(tmp_path):
    build, install = documented("A dom0 with no internet")
    clone, dom0 = tmp_path / "clone", tmp_path / "dom0"
    subprocess.run(["git", "clone", "-q", CHECKOUT, clone], check=True)
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    shell(build.replace("3.11", version).replace("x86_64", os.uname().machine), clone)
    dom0.mkdir()
    (clone / "wheels").rename(dom0 / "wheels")
    shutil.rmtree(clone)

    script = install.replace("/opt/vconf", str(dom0 / "opt")).replace("/usr/local/bin", str(dom0))
    shell(script, dom0, PIP_CONFIG_FILE=os.devnull, PIP_FIND_LINKS="")
    check_it_works(dom0 / "vconf", dom0)
