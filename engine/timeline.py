"""The time that pins and back-offs are measured in. It survives restarts and clock jumps."""

import time

import anyio

JUMP_S = 120.0


class Timeline:
    def __init__(self, resume_from_s: float | None) -> None:
        self._resume_from_s = resume_from_s
        self._host_time_s: float | None = None
        self._read_at_s = 0.0
        self._waited_s = 0.0
        self.now_s = resume_from_s or 0.0

    @property
    def since_reading_s(self) -> float:
        return anyio.current_time() - self._read_at_s

    def note_virtual_wait(self, seconds: float) -> None:
        self._waited_s += seconds

    def advance_to(self, host_time_s: float, virtual_clock: bool) -> bool:
        """Follow the host's clock, but never backwards and never faster than time can pass.

        Returns whether that clock has jumped, which makes rates across the jump meaningless.
        """
        jumped = False
        if self._host_time_s is None:
            # A plug-in's real clock may count from any origin, so pins follow the wall clock.
            start_s = host_time_s if virtual_clock else time.time()
            self.now_s = max(start_s, self._resume_from_s or start_s)
        else:
            shown_s = host_time_s - self._host_time_s
            due_s = self._waited_s if virtual_clock else self.since_reading_s
            self.now_s += shown_s if virtual_clock and 0 <= shown_s <= 2 * due_s else due_s
            jumped = not 0 <= shown_s <= 2 * due_s + JUMP_S
        self._host_time_s, self._read_at_s, self._waited_s = host_time_s, anyio.current_time(), 0.0
        return jumped
