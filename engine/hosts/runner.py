"""Runs the hypervisor's tools, here or over ssh, each with a deadline and a size limit."""

import math
import os
import secrets
import shlex
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO

import anyio
from anyio.abc import ByteReceiveStream, Process
from anyio.streams.buffered import BufferedByteReceiveStream

from engine.errors import HostError
from engine.hosts.settings import HostSettings

MAX_OUTPUT_BYTES = 32 * 1024 * 1024
MAX_LINE_BYTES = 64 * 1024
MAX_MESSAGE_CHARS = 300
SSH_FAILED = 255

# Runs a command until our end of its input closes. `xentop` ignores a broken pipe, and would
# otherwise outlive a lost ssh connection or a killed vconf for ever.
_TETHER = 'exec 3<&0; (read -r _ <&3; kill 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'


class CommandError(HostError):
    """The command ran and exited with a failure."""

    def __init__(self, command: str, cause: str, output: str) -> None:
        super().__init__(f"{command} failed: {cause}")
        self.cause = cause
        self.output = output


class CommandTimeoutError(HostError):
    """The command was killed at its deadline."""


class Runner:
    """Runs commands on this machine."""

    destination: str | None = None  # as given to ssh

    def __init__(self, timeout_s: float) -> None:
        self.timeout_s = timeout_s

    async def run(self, argv: Sequence[str], *, timeout_s: float | None = None) -> str:
        """The command's standard output. Raises `HostError` unless it exits with 0."""
        timeout_s = timeout_s or self.timeout_s
        with anyio.move_on_after(timeout_s):
            async with self.spawn(argv, timeout_s=timeout_s) as process:
                output, errors = await _read_to_end(process, argv)
                if status := await process.wait():
                    raise self._failure(argv, status, output, errors)
                return output
        raise CommandTimeoutError(
            f"{self._describe(argv)} did not answer in {timeout_s:g} s; "
            "if the host is only slow, raise `timeout` under [host]"
        )

    async def run_all(self, commands: Sequence[Sequence[str]]) -> list[str]:
        """Each command's output. They run in order, and the first failure is raised."""
        return [await self.run(argv) for argv in commands]

    @asynccontextmanager
    async def lines(self, argv: Sequence[str]) -> AsyncIterator[AsyncIterator[str]]:
        """A long-lived command's lines. The iterator raises `HostError` if the command fails."""
        with stderr_file() as errors:

            async def read(process: Process) -> AsyncIterator[str]:
                async for line in output_lines(process):
                    yield line
                if status := await process.wait():
                    errors.seek(0)
                    raise self._failure(argv, status, "", _text(errors.read(MAX_LINE_BYTES)))

            tethered = ["sh", "-c", _TETHER, "sh", *argv]
            async with self.spawn(tethered, stdin=subprocess.PIPE, stderr=errors.fileno()) as child:
                yield read(child)

    @asynccontextmanager
    async def spawn(
        self,
        argv: Sequence[str],
        *,
        timeout_s: float | None = None,
        stdin: int = subprocess.DEVNULL,
        stderr: int = subprocess.PIPE,
    ) -> AsyncIterator[Process]:
        """Start a command. It and its children are killed on leaving."""
        command = self._command(argv, timeout_s)
        try:
            # In a session of its own, Ctrl-C does not reach it and it cannot prompt on the screen.
            process = await anyio.open_process(
                command,
                stdin=stdin,
                stderr=stderr,
                env={**os.environ, "LC_ALL": "C"},
                start_new_session=True,
            )
        except FileNotFoundError as error:
            raise HostError(
                f"`{command[0]}` is not on PATH; install it, or run vconf as root"
            ) from error
        except OSError as error:
            raise HostError(f"cannot run `{command[0]}`: {error.strerror}") from error
        except ValueError as error:  # a VM's name may hold a NUL
            raise HostError(f"cannot run `{command[0]}`: {error}") from error
        try:
            yield process
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
            # A process stuck in the kernel outlives SIGKILL, and `aclose` would wait for it.
            with anyio.move_on_after(2, shield=True):
                if process.stdin:
                    await process.stdin.aclose()
                await process.wait()
                await process.aclose()

    def _command(self, argv: Sequence[str], timeout_s: float | None) -> list[str]:
        return list(argv)

    def _describe(self, argv: Sequence[str]) -> str:
        place = f" on {self.destination}" if self.destination else ""
        return f"`{shlex.join(argv):.80}`{place}"

    def _failure(self, argv: Sequence[str], status: int, output: str, errors: str) -> HostError:
        cause = _one_line(errors) or f"exit status {status}"
        return CommandError(self._describe(argv), cause, output)


class SshRunner(Runner):
    """Runs commands over one shared OpenSSH connection, which the next command reopens if lost."""

    def __init__(self, settings: HostSettings, destination: str, control_path: Path) -> None:
        super().__init__(settings.timeout_s)
        self.destination = destination
        options = {
            "BatchMode": "yes",
            "StrictHostKeyChecking": "yes",
            "ControlMaster": "auto",
            "ControlPath": control_path,
            "ControlPersist": 60,  # so that the connection ends even if vconf is killed
            "ConnectTimeout": math.ceil(self.timeout_s),
            "ServerAliveInterval": math.ceil(self.timeout_s / 3),
            "ServerAliveCountMax": 3,
            "ClearAllForwardings": "yes",
            "ForwardAgent": "no",
            "ForwardX11": "no",
            "LogLevel": "ERROR",
        }
        config = ["-F", str(settings.ssh_config)] if settings.ssh_config else []
        self._ssh = ["ssh", "-T", *config, *(f"-o{key}={value}" for key, value in options.items())]
        self._target = ["--", destination]

    async def run_all(self, commands: Sequence[Sequence[str]]) -> list[str]:
        """In one session: logging in costs the far end more than most commands do."""
        separator = secrets.token_hex(16)
        script = f" && printf {separator} && ".join(shlex.join(argv) for argv in commands)
        try:
            return (await self.run(["sh", "-c", script])).split(separator)
        except CommandError as error:
            failed = commands[error.output.count(separator)]
            raise CommandError(self._describe(failed), error.cause, error.output) from error

    async def disconnect(self) -> None:
        with suppress(HostError):
            await Runner(timeout_s=5).run([*self._ssh, "-O", "exit", *self._target])

    def _command(self, argv: Sequence[str], timeout_s: float | None) -> list[str]:
        # Killing ssh leaves the far end running, where a stuck write could land much later.
        deadline = ["timeout", "-s", "KILL", str(math.ceil(timeout_s))] if timeout_s else []
        remote = shlex.join(["exec", "env", "LC_ALL=C", *deadline, *argv])
        return [*self._ssh, *self._target, remote]

    def _failure(self, argv: Sequence[str], status: int, output: str, errors: str) -> HostError:
        if status != SSH_FAILED:
            return super()._failure(argv, status, output, errors)
        return HostError(
            f"cannot reach {self.destination}: {_one_line(errors) or 'the connection was lost'}; "
            f"check that `ssh {self.destination}` logs in with no question asked"
        )


@asynccontextmanager
async def open_runner(settings: HostSettings) -> AsyncIterator[Runner]:
    if settings.ssh is None:
        yield Runner(settings.timeout_s)
        return
    # Not under TMPDIR, which may be too long for a socket's path.
    with tempfile.TemporaryDirectory(prefix="vconf-ssh-", dir="/tmp") as folder:
        runner = SshRunner(settings, settings.ssh, Path(folder, "control"))
        try:
            yield runner
        finally:
            with anyio.CancelScope(shield=True):
                await runner.disconnect()


def stderr_file() -> IO[bytes]:
    """For a long-lived command, which a pipe that nobody reads would block."""
    try:
        return tempfile.TemporaryFile()
    except OSError as error:
        raise HostError(f"cannot make a temporary file: {error.strerror}") from error


async def output_lines(process: Process) -> AsyncIterator[str]:
    assert process.stdout
    stream = BufferedByteReceiveStream(process.stdout)
    try:
        while True:
            yield _text(await stream.receive_until(b"\n", MAX_LINE_BYTES))
    except anyio.IncompleteRead:
        return
    except anyio.DelimiterNotFound as error:
        raise HostError("a command printed a line of over 64 KiB") from error


async def _read_to_end(process: Process, argv: Sequence[str]) -> tuple[str, str]:
    output, errors = bytearray(), bytearray()

    async def drain(stream: ByteReceiveStream | None, kept: bytearray) -> None:
        assert stream
        async for chunk in stream:
            kept += chunk
            if len(kept) > MAX_OUTPUT_BYTES:
                readers.cancel_scope.cancel()

    async with anyio.create_task_group() as readers:
        readers.start_soon(drain, process.stdout, output)
        readers.start_soon(drain, process.stderr, errors)
    if readers.cancel_scope.cancel_called:
        raise HostError(f"`{argv[0]}` printed over {MAX_OUTPUT_BYTES >> 20} MiB")
    return _text(output), _text(errors)


def _text(content: bytes | bytearray) -> str:
    return content.decode(errors="replace")


def _one_line(errors: str) -> str:
    """The end of a tool's complaint, where the cause usually stands."""
    return " ".join(errors[-MAX_LINE_BYTES:].split())[-MAX_MESSAGE_CHARS:].rstrip(".")
