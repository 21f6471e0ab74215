import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import anyio
import pytest

from engine.hosts.profile_runner import ProfileRunner
from engine.probes.command import JsonCommand
from engine.profile import load_profile
from tests.probes.support import PATIENCE_S, free_port, gather, problem_of

SEARCHED = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), os.environ["PATH"]]
PG_CTL = shutil.which("pg_ctl", path=os.pathsep.join(SEARCHED))
pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(not PG_CTL, reason="the PostgreSQL server is not installed"),
]


class Server:
    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.user = "nobody" if os.getuid() == 0 else None  # it refuses to run as root
        if self.user:
            shutil.chown(folder, self.user)

    def control(self, *arguments):
        command = [PG_CTL, "-D", "data", "-s", *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync=off -c autovacuum=off"
        self.control("start", "-l", "log", "-o", options)

    def run(self, database, *statements):
        command = ["psql", "-Xq", "-h", "127.0.0.1", "-p", str(self.port), "-U", "admin", database]
        subprocess.run(command, input=";".join(statements).encode(), capture_output=True)


@pytest.fixture
def server():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        server = Server(folder)
        server.control("init", "-o", "--no-sync --auth=trust --username=admin --no-locale")
        server.start()
        try:
            server.run("postgres", "create database shop", "create user vconf")
            yield server
        finally:
            server.control("stop", "-m", "immediate")


async def test_the_shipped_example_through_a_crash(server, monkeypatch):
    monkeypatch.setenv("PGPORT", str(server.port))
    profile = load_profile("example-xen")
    example = profile.vm["db"].probe.command
    command = ["127.0.0.1" if word == "db.example.org" else word for word in example]
    assert command != list(example)
    source = JsonCommand(ProfileRunner(profile.folder), command)
    await source.read()
    assert (await source.read()).requests.served.count == 0  # its own queries do not count

    server.run("shop", *["select pg_sleep(0.02)"] * 20, *["select 1/0"] * 5)
    requests = await gather(source, 25)
    assert 20 <= requests.served.count <= 22  # logging in commits too
    assert requests.failed.count == 5
    assert 18 <= requests.response_ms(None) < 2000

    server.control("stop", "-m", "immediate")  # as a crash does, this resets the statistics
    problem = await problem_of(source)
    server.start()
    assert "Connection refused" in problem
    with anyio.fail_after(PATIENCE_S):
        assert (await source.read()).requests is None
    server.run("shop", *["select 1"] * 10)
    assert 10 <= (await gather(source, 10)).served.count <= 12
