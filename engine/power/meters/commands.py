"""Meters read through a program: IPMI DCMI, and any command that prints watts."""

import re
from collections.abc import Sequence

from engine.errors import HostError
from engine.hosts.runner import Runner
from engine.power.meters.meter import PolledMeter

_DCMI_TOOLS = (
    ("ipmitool", "dcmi", "power", "reading"),
    ("ipmi-dcmi", "--get-system-power-statistics"),
)
_DCMI_WATTS = re.compile(r"(?:Instantaneous power reading|Current Power) *:[ \t]*(\d{1,7}) Watts")
_DCMI_ACTIVE = re.compile(r"Power reading state is: *activated|Power Measurement *: *Active")
# 1,234 is left out: it may be a kilowatt or a watt.
_BARE_WATTS = re.compile(r"(\d{1,7}(?:\.\d+|,(?!\d{3}(?!\d))\d+)?) *(?:w|watts?)?", re.IGNORECASE)


def parse_dcmi(output: str) -> float:
    reading = _DCMI_WATTS.search(output)
    if reading is None:
        raise HostError("the BMC gave no DCMI power reading")
    if not _DCMI_ACTIVE.search(output):
        raise HostError("the BMC's power measurement is not active")
    return float(reading[1])


def parse_watts(output: str) -> float:
    """The last line's number, or the reading of a DCMI tool that was sent to a remote BMC."""
    if _DCMI_WATTS.search(output):
        return parse_dcmi(output)
    last_line = output.strip().rpartition("\n")[2].strip()
    reading = _BARE_WATTS.fullmatch(last_line)
    if reading is None:
        raise HostError(f"expected watts, such as 212.5, but the command printed {last_line!r:.40}")
    return float(reading[1].replace(",", "."))


class IpmiMeter(PolledMeter):
    label = "IPMI"

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._tools = list(_DCMI_TOOLS)

    async def read(self) -> float:
        failures = []
        for tool in self._tools:
            try:
                output = await self._runner.run(tool)
            except HostError as error:
                failures.append(str(error))
            else:
                self._tools = [tool]
                return parse_dcmi(output)
        raise HostError("; ".join(failures))


class CommandMeter(PolledMeter):
    label = "command"

    def __init__(self, runner: Runner, command: Sequence[str]) -> None:
        self._runner = runner
        self._command = command

    async def read(self) -> float:
        return parse_watts(await self._runner.run(self._command))
