"""Counts the requests in an access log's lines."""

import re
from collections import Counter

from engine.probes.log_format import LineFormat
from engine.probes.reading import ProbeError, Requests, is_failure
from engine.samples import MAX_RESPONSE_MS

MAX_LINE_BYTES = 64 * 1024
_EMPTY_LINE = re.compile(rb"\n(?=\r?\n)")


class LineAssembler:
    """Holds back a line until its end has been written. Of a huge one it keeps the start."""

    def __init__(self) -> None:
        self._unfinished = b""

    def whole_lines(self, chunk: bytes) -> bytes:
        text = self._unfinished + chunk
        end = text.rfind(b"\n") + 1
        self._unfinished = text[end : end + MAX_LINE_BYTES]
        return text[:end]


class LogTally:
    def __init__(self, line_format: LineFormat, keep_buckets: bool) -> None:
        self._format = line_format
        self._keep_buckets = keep_buckets
        self._pairs: Counter[tuple[bytes, bytes]] = Counter()
        self._lines = 0
        self._wrong_format = False
        self._ever_matched = False

    def count(self, lines: bytes) -> None:
        self._pairs.update(self._format.pattern.findall(lines))
        self._lines += lines.count(b"\n") - len(_EMPTY_LINE.findall(b"\n" + lines))

    def take(self) -> Requests:
        """The requests counted since the last call."""
        pairs, lines = self._pairs, self._lines
        self._pairs, self._lines = Counter(), 0
        requests = Requests()
        for pair, count in pairs.items():
            status, time = pair[::-1] if self._format.time_first else pair
            time_ms = float(time) * self._format.unit_ms
            # After 101 the time is that of a whole WebSocket session.
            if status == b"101" or time_ms > MAX_RESPONSE_MS:
                continue
            timings = requests.failed if is_failure(status.decode()) else requests.served
            timings.count += count
            timings.total_ms += count * time_ms
            if self._keep_buckets:
                rounded_ms = float(f"{time_ms:.3g}")
                timings.buckets[rounded_ms, rounded_ms] += count
        self._check_format(pairs.total(), lines)
        return requests

    def _check_format(self, matched: int, lines: int) -> None:
        """A stray line in a good log is skipped. A wrong format stays wrong while it is quiet."""
        self._ever_matched |= matched > 0
        if lines:
            strays_allowed = max(matched, 2 * (self._ever_matched and not self._wrong_format))
            self._wrong_format = lines - matched > strays_allowed
        if self._wrong_format:
            raise ProbeError(
                "the log's lines show no response time where one is expected; "
                "log it, and copy the server's log format into `format`"
            )
