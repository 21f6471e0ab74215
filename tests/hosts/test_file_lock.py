import os
import subprocess
import sys
import uuid
from contextlib import contextmanager

import pytest

from engine.errors import HostError, HostLockedError
from engine.hosts.file_lock import common_lock_folder, file_lock

pytestmark = pytest.mark.anyio

NOBODY = 65534
HOLDER = """
import os, sys, anyio
from pathlib import Path
from engine.errors import HostLockedError
from engine.hosts.file_lock import file_lock

async def main():
    os.umask(0o077)
    os.setuid(int(sys.argv[2]))
    try:
        async with file_lock(Path(sys.argv[1]), "/holder.sock"):
            print("held", flush=True)
            sys.stdin.read()
    except HostLockedError as error:
        print(error.socket_path)

anyio.run(main)
"""


@contextmanager
def holder(path, uid):
    command = [sys.executable, "-c", HOLDER, str(path), str(uid)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield process.stdout.readline().decode().strip()
        process.kill()


async def socket_of_holder(path):
    try:
        async with file_lock(path, "/mine.sock"):
            return None
    except HostLockedError as error:
        return error.socket_path


async def test_the_holder_is_named_and_its_death_frees_the_lock(tmp_path):
    path = tmp_path / "host.lock"
    with holder(path, os.getuid()) as said:
        assert said == "held"
        assert await socket_of_holder(path) == "/holder.sock"
    assert await socket_of_holder(path) is None
    assert not path.exists()


@pytest.mark.skipif(os.getuid() != 0, reason="only root can act as a second user")
async def test_the_lock_holds_across_users():
    path = common_lock_folder() / f"vconf-test-{uuid.uuid4().hex}.lock"
    with holder(path, NOBODY) as said:
        assert said == "held"
        assert await socket_of_holder(path) == "/holder.sock"
    async with file_lock(path, "/root.sock"):
        with holder(path, NOBODY) as said:
            assert said == "/root.sock"


@pytest.mark.parametrize("link", [os.symlink, os.link])
async def test_a_link_in_the_locks_place_is_not_written_through(tmp_path, link):
    precious = tmp_path / "precious"
    precious.write_text("keep")
    link(precious, tmp_path / "host.lock")
    with pytest.raises(HostError, match=r"host\.lock"):
        await socket_of_holder(tmp_path / "host.lock")
    assert precious.read_text() == "keep"
