"""Runs a command's coroutine: signals end it cleanly, and messages go to stderr."""

import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable

import anyio

from engine.text import printable


class _PrintableFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"vconf: {printable(record.message)}"


def log_to_stderr() -> logging.Handler:
    handler = logging.StreamHandler()
    handler.setFormatter(_PrintableFormatter())
    logger = logging.getLogger("vconf")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    return handler


async def print_patiently(text: str) -> None:
    """A reader that has stopped reading holds up the caller, but no signal and no socket."""
    data = f"{text}\n".encode(sys.stdout.encoding, "backslashreplace")
    while data:
        written = await anyio.to_thread.run_sync(os.write, 1, data, abandon_on_cancel=True)
        data = data[written:]


def run_until_signal(
    work: Callable[[], Awaitable[None]], stop_gently: Callable[[], bool] = lambda: False
) -> bool:
    """Whether `work` ran to its end. A signal cancels it, unless `stop_gently` deals with it."""
    finished = False

    async def supervise() -> None:
        nonlocal finished
        under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
        hangup = [] if under_nohup else [signal.SIGHUP]
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, *hangup) as signals:

            async def stop_on_signal() -> None:
                async for _ in signals:
                    if not stop_gently():
                        tasks.cancel_scope.cancel()

            async with anyio.create_task_group() as tasks:
                tasks.start_soon(stop_on_signal)
                await work()
                finished = True
                tasks.cancel_scope.cancel()

    anyio.run(supervise)
    return finished
