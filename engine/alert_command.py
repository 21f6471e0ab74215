"""Runs the profile's `on_alert` command, one alert at a time, without holding up a step."""

import json
import logging
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from engine.profile import Profile
from engine.snapshot import Alert
from engine.text import printable

log = logging.getLogger("vconf")

TIMEOUT_S = 30.0
LAST_CALL_S = 3.0  # for alerts that are still waiting when the run ends
WAITING_ALERTS = 100


@contextmanager
def alert_command(profile: Profile, tasks: TaskGroup) -> Iterator[Callable[[Alert], None]]:
    sender, receiver = anyio.create_memory_object_stream[Alert](WAITING_ALERTS)
    patience = anyio.CancelScope()

    async def deliver() -> None:
        with receiver, patience:
            async for alert in receiver:
                if profile.on_alert:
                    await _run(profile.on_alert, profile.folder, alert)

    def on_alert(alert: Alert) -> None:
        # It is in the log and on the screen all the same.
        with suppress(anyio.WouldBlock, anyio.BrokenResourceError):
            sender.send_nowait(alert)

    tasks.start_soon(deliver)
    with sender:
        yield on_alert
    patience.deadline = anyio.current_time() + LAST_CALL_S


async def _run(command: tuple[str, ...], folder: Path, alert: Alert) -> None:
    """The alert reaches the command as data: in its environment, and as JSON on stdin."""
    fields = {"KIND": alert.kind, "VM": alert.vm or "", "MESSAGE": alert.message}
    environment = {f"VCONF_ALERT_{key}": printable(value) for key, value in fields.items()}
    try:
        with anyio.fail_after(TIMEOUT_S):
            async with await anyio.open_process(
                command,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=folder,
                env=os.environ | environment,
            ) as process:
                assert process.stdin
                # The command need not care for its stdin.
                with suppress(anyio.BrokenResourceError, ConnectionError):
                    await process.stdin.send(json.dumps(asdict(alert)).encode() + b"\n")
    except TimeoutError:
        log.warning("on_alert took over %g s and was stopped", TIMEOUT_S)
    except (OSError, UnicodeError) as error:
        log.warning("on_alert cannot be run: %s", getattr(error, "strerror", error))
    else:
        if process.returncode:
            log.warning("on_alert exited with status %d", process.returncode)
