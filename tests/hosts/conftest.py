import json
import os

import pytest


@pytest.fixture
def quick_xen(tmp_path, monkeypatch):
    monkeypatch.setattr("engine.hosts.xen.host.LOCK_PATH", str(tmp_path / "xen.lock"))
    monkeypatch.setattr("engine.hosts.xen.host.REPORTER_PERIOD_S", 0.0)


@pytest.fixture
def install_tool(tmp_path, monkeypatch):
    """Puts a shell script first on PATH."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def install(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)

    return install


@pytest.fixture
def samples_of(shared):
    """Each shared sample of a command: its output and the right reading of it."""

    def load(command):
        samples = [json.loads(path.read_text()) for path in shared.glob("samples/hosts/*.json")]
        chosen = [each for each in samples if command in each["command"]]
        assert chosen
        return [("\n".join(each["input"]), each["expected"]) for each in chosen]

    return load
