"""A terminal that may hang up, stall or send bad bytes.

Textual's own driver spins when the terminal dies, and blocks the event loop, and with it the
controller, when the terminal stops reading.
"""

import os
import select
from contextlib import suppress
from queue import Queue
from threading import Thread
from typing import Any

from textual.app import App
from textual.drivers.linux_driver import LinuxDriver

from engine.errors import InputError

BACKLOG_LIMIT = 8  # writes; a frame takes up to three
FLUSH_TIMEOUT_S = 5.0


def require_terminal() -> None:
    if not (os.isatty(0) and (os.isatty(1) or os.isatty(2))):
        raise InputError("this needs a terminal; without one, use `vconf run` or `vconf status`")


def terminal_is_behind(app: App[Any]) -> bool:
    driver = app._driver
    return isinstance(driver, SturdyDriver) and driver.backlog.qsize() > BACKLOG_LIMIT


class SturdyDriver(LinuxDriver):
    def __init__(self, app: App[Any], **options: Any) -> None:
        super().__init__(app, **options)
        self.backlog: Queue[str | None] = Queue()
        self._output = Thread(target=self._write_out, daemon=True)
        self._output.start()
        Thread(target=self._wait_for_hangup, daemon=True).start()

    def write(self, data: str) -> None:
        self.backlog.put(data)

    def close(self) -> None:
        super().close()
        self.backlog.put(None)
        self._output.join(FLUSH_TIMEOUT_S)

    def run_input_thread(self) -> None:
        while not self.exit_event.is_set():
            try:
                super().run_input_thread()
            except UnicodeDecodeError:  # a key in another encoding
                continue
            except OSError:
                break

    def _sigcont_application(self, *_: object) -> None:
        """A hangup sends SIGCONT too. Resuming then would start a second, endless input thread."""
        if self._must_signal_resume:
            self.resume_application_mode()

    def _get_terminal_size(self) -> tuple[int, int]:
        """Textual prefers $COLUMNS, which no resize updates. A serial line has no size."""
        with suppress(OSError):
            if all(size := os.get_terminal_size(self.fileno)):
                return size.columns, size.lines
        return super()._get_terminal_size()

    def _write_out(self) -> None:
        terminal = 1 if os.isatty(1) else 2
        while (text := self.backlog.get()) is not None:
            data = text.encode(errors="replace")
            with suppress(OSError):
                while data:
                    data = data[os.write(terminal, data) :]

    def _wait_for_hangup(self) -> None:
        poller = select.poll()
        poller.register(self.fileno, select.POLLHUP)
        poller.poll()
        self.exit_event.set()  # the input thread would read the end of file without pause
        with suppress(RuntimeError):  # the loop has ended
            self._loop.call_soon_threadsafe(self._app.exit)
