"""The WattsUp Pro, on a serial port of the host."""

import re
from collections.abc import Callable

import anyio

from engine.errors import HostError
from engine.hosts.runner import Runner
from engine.power.meters.meter import READ_TIMEOUT_S, Meter

_RECORD = re.compile(r"#d,[^,]*,\d+,(\d{1,7}),[^;#]*;")
# stty fails on anything but a terminal, so the request is never written into a file.
_SCRIPT = (
    'stty -F "$1" 115200 raw -echo clocal && exec 3<>"$1" '
    "&& printf '#L,W,3,E,,%s;' \"$2\" >&3 && exec cat <&3"
)


def parse_record(line: str) -> float | None:
    """None for a line that is not a whole data record with watts in it."""
    record = _RECORD.search(line.replace("\0", ""))
    return int(record[1]) / 10 if record else None


class WattsUpMeter(Meter):
    label = "WattsUp Pro"

    def __init__(self, runner: Runner, device: str) -> None:
        self._runner = runner
        self._device = device

    async def watch(self, report: Callable[[float], None], every_s: float) -> None:
        command = ["sh", "-c", _SCRIPT, "sh", self._device, str(max(round(every_s), 1))]
        async with self._runner.lines(command) as lines:
            with anyio.move_on_after(every_s + READ_TIMEOUT_S) as silence:
                async for line in lines:
                    if (watts := parse_record(line)) is not None:
                        report(watts)
                        silence.deadline = anyio.current_time() + every_s + READ_TIMEOUT_S
        raise HostError(f"{self._device} has gone silent")
