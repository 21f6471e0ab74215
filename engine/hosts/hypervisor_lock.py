"""The lock of a Xen or libvirt host. It lives on that host, wherever vconf runs."""

import math
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import Process

from engine.errors import HostError, HostLockedError, VconfError
from engine.hosts.file_lock import common_lock_folder, file_lock
from engine.hosts.runner import Runner, output_lines
from engine.tasks import in_background

RETRY_S = 2.0
RELEASE_WAIT_S = 3.0

# The far side of `file_lock`: the same file, flock and content. It lets go when its input ends
# or falls silent, so neither a killed vconf nor a dead link leaves the host locked.
_HOLD_SCRIPT = """
cd /run/lock 2>/dev/null && [ -n "$(find . -prune -perm -002)" ] || cd /tmp
[ -e "$1" ] || (umask 0; set -C; : >"$1")
[ -f "$1" ] && [ -r "$1" ] && exec 9<"$1" || exit
[ ! -L "$1" ] && [ "$1" -ef /dev/fd/9 ] && [ "$(stat -c %h "$1")" = 1 ] || exit
flock -n 9 || { [ $? = 1 ] && echo "taken $(head -n 1 "$1")"; exit; }
printf '%s\\n' "$2" >/dev/fd/9 && echo held || exit
while timeout "$3" sh -c 'read -r _'; do :; done
: >/dev/fd/9
"""


class HypervisorLock:
    """`path` is absolute, or a name in the lock folder that all users can write."""

    def __init__(self, runner: Runner, path: str) -> None:
        self._runner = runner
        self._path = path
        self._lapsed = False

    @asynccontextmanager
    async def hold(self, socket_path: str) -> AsyncIterator[None]:
        if self._runner.destination is None:
            async with file_lock(common_lock_folder() / self._path, socket_path):
                yield
            return
        report, first_attempt = anyio.create_memory_object_stream[VconfError | None](1)

        async def keep() -> None:
            while True:
                try:
                    async with self._taken_remotely(socket_path) as holder:
                        self._lapsed = False
                        with suppress(anyio.BrokenResourceError):
                            report.send_nowait(None)
                        await self._renew_until_lost(holder)
                except VconfError as error:
                    with suppress(anyio.BrokenResourceError):
                        report.send_nowait(error)
                self._lapsed = True
                await anyio.sleep(RETRY_S)

        with report:
            async with in_background(keep):
                with first_attempt:
                    if refusal := await first_attempt.receive():
                        raise refusal
                yield

    def check(self) -> None:
        """Call before a write: while the link was down, another vconf may have taken over."""
        if self._lapsed:
            raise HostError(
                f"the lock on {self._runner.destination} was lost with the connection; "
                "nothing is changed until it is free again"
            )

    @asynccontextmanager
    async def _taken_remotely(self, socket_path: str) -> AsyncIterator[Process]:
        lease_s = math.ceil(2 * self._runner.timeout_s)
        argv = ["sh", "-c", _HOLD_SCRIPT, "sh", self._path, socket_path, str(lease_s)]
        async with self._runner.spawn(argv, stdin=subprocess.PIPE) as holder:
            if not await self._confirms(holder):
                raise HostError(
                    f"cannot take the lock {self._path} on {self._runner.destination}; "
                    "log in as root, and check that `flock` is installed there"
                )
            try:
                yield holder
            finally:
                # Waiting for the far side to let go lets the next vconf start at once.
                with anyio.move_on_after(RELEASE_WAIT_S, shield=True):
                    assert holder.stdin
                    await holder.stdin.aclose()
                    await holder.wait()

    async def _confirms(self, holder: Process) -> bool:
        with anyio.move_on_after(self._runner.timeout_s):
            async for line in output_lines(holder):
                if line.startswith("taken "):
                    raise HostLockedError(line.removeprefix("taken "))
                if line == "held":
                    return True
        return False

    async def _renew_until_lost(self, holder: Process) -> None:
        assert holder.stdin
        with suppress(anyio.BrokenResourceError, ConnectionError):
            while holder.returncode is None:
                await holder.stdin.send(b"\n")
                with anyio.move_on_after(self._runner.timeout_s / 2):
                    await holder.wait()
