"""One controller per host: a lock file that every user of the machine contends for."""

import fcntl
import os
import stat
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio

from engine.errors import HostError, HostLockedError

_MAX_SOCKET_PATH_BYTES = 4096
_ATTEMPTS = 20
_RETRY_S = 0.05


def common_lock_folder() -> Path:
    """A folder that all users can write and all agree on, so never $TMPDIR."""
    run_lock = Path("/run/lock")
    open_to_all = run_lock.is_dir() and run_lock.stat().st_mode & stat.S_IWOTH
    return run_lock if open_to_all else Path("/tmp")


@asynccontextmanager
async def file_lock(path: Path, socket_path: str) -> AsyncIterator[None]:
    """Hold `path`, or raise `HostLockedError` with the holder's socket. Death releases it."""
    for _ in range(_ATTEMPTS):
        try:
            descriptor = _try_lock(path, socket_path)
        except OSError as error:
            raise HostError(f"cannot take the lock {path}: {error.strerror}") from error
        if descriptor is not None:
            break
        await anyio.sleep(_RETRY_S)
    else:
        raise HostLockedError("")
    try:
        yield
    finally:
        _release(path, descriptor)


def _try_lock(path: Path, socket_path: str) -> int | None:
    """None while another controller is halfway through taking or releasing the lock."""
    with ExitStack() as on_failure:
        try:
            descriptor = _open_for_all_users(path)
        except FileExistsError:
            return None
        on_failure.callback(os.close, descriptor)
        opened = os.fstat(descriptor)
        if not stat.S_ISREG(opened.st_mode) or opened.st_nlink > 1:
            raise HostError(f"the lock {path} is not a plain file; remove it")
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if holder := os.pread(descriptor, _MAX_SOCKET_PATH_BYTES, 0):
                raise HostLockedError(os.fsdecode(holder).removesuffix("\n")) from None
            return None
        if os.fstat(descriptor).st_nlink == 0:  # the last holder removed it after we opened it
            return None
        os.ftruncate(descriptor, 0)
        os.write(descriptor, os.fsencode(socket_path) + b"\n")
        on_failure.pop_all()
        return descriptor


def _open_for_all_users(path: Path) -> int:
    flags = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        # In a sticky folder, Linux refuses O_CREAT on another user's file, even to root.
        return os.open(path, flags)
    except FileNotFoundError:
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL, 0o666)
        os.fchmod(descriptor, 0o666)  # whatever the umask
        return descriptor


def _release(path: Path, descriptor: int) -> None:
    os.ftruncate(descriptor, 0)
    with suppress(OSError):  # another user's file cannot be removed, and an empty one is harmless
        if os.fstat(descriptor).st_nlink:
            path.unlink()
    os.close(descriptor)
