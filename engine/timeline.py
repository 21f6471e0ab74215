"""The time that pins and back-offs are measured in. It survives restarts and clock jumps."""

import time


class Timeline:
    def __init__(self, resume_from_s: float | None) -> None:
        self._resume_from_s = resume_from_s
        self._host_time_s: float | None = None
        self._read_at_s = 0.0
        self._waited_s = 0.0
        self.now_s = resume_from_s or 0.0

    def note_virtual_wait(self, seconds: float) -> None:
        self._waited_s += seconds

    def advance_to(self, host_time_s: float, virtual_clock: bool) -> None:
        """Follow the host's clock, but never backwards and never faster than time can pass."""
        read_at_s = time.monotonic()
        if self._host_time_s is None:
            # A plug-in's real clock may count from any origin, so pins follow the wall clock.
            start_s = host_time_s if virtual_clock else time.time()
            self.now_s = max(start_s, self._resume_from_s or start_s)
        elif virtual_clock:
            elapsed_s = host_time_s - self._host_time_s
            self.now_s += elapsed_s if 0 <= elapsed_s <= 2 * self._waited_s else self._waited_s
        else:
            self.now_s += read_at_s - self._read_at_s
        self._host_time_s, self._read_at_s, self._waited_s = host_time_s, read_at_s, 0.0
