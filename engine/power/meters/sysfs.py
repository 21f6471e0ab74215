"""Meters that Linux shows as files: hwmon (ACPI and others) and RAPL."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from engine.clock import steady_time_s
from engine.errors import HostError
from engine.hosts.runner import Runner
from engine.power.meters.meter import PolledMeter

Folders = Mapping[str, Mapping[str, str]]  # each folder's files and their contents

MAX_ZONE_WATTS = 2000.0  # more is a reset of the counter, not a wrap
MIRRORED_UJ = 100e6  # dies that show one counter differ only by the moment they were read
_FILE_LINE = re.compile(r"^(.+)/(\w+):(.*)$", re.MULTILINE)


async def _read_folders(runner: Runner, root: str, patterns: str) -> Folders:
    """One command, so that it also works over ssh. Unreadable files are left out."""
    script = f'cd "$1" && grep -sH . {patterns}; true'
    folders: dict[str, dict[str, str]] = {}
    for folder, name, content in _FILE_LINE.findall(
        await runner.run(["sh", "-c", script, "sh", root])
    ):
        # The ACPI driver keeps its files one level down.
        folders.setdefault(folder.removesuffix("/device"), {})[name] = content.strip()
    return folders


def _number(files: Mapping[str, str], name: str) -> float | None:
    return float(files[name]) if files.get(name, "").isdecimal() else None


class HwmonMeter(PolledMeter):
    label = "hwmon"

    def __init__(self, runner: Runner, sensor: str, root: str = "/sys/class/hwmon") -> None:
        self._runner = runner
        self._sensor = sensor
        self._root = root

    async def read(self) -> float:
        patterns = "*/name */power1_[ai]* */device/name */device/power1_[ai]*"
        for files in (await _read_folders(self._runner, self._root, patterns)).values():
            microwatts = _number(files, "power1_average") or _number(files, "power1_input")
            if files.get("name") == self._sensor and microwatts:
                self.averaging_s = (_number(files, "power1_average_interval") or 0.0) / 1000
                return microwatts / 1e6
        raise HostError(
            f"no hwmon device named {self._sensor!r} gives a power reading; "
            "try `modprobe acpi_power_meter`, or set `sensor`"
        )


@dataclass(frozen=True, slots=True)
class _Zone:
    energy_uj: float
    range_uj: float


def _counted_zones(folders: Folders) -> dict[str, _Zone]:
    """Packages and DRAM. Core and uncore lie inside a package, and psys overlaps them all."""
    zones: dict[str, _Zone] = {}
    first_die_uj: dict[str, float] = {}
    for folder, files in sorted(folders.items()):
        name = files.get("name", "")
        if name != "dram" and not name.startswith("package-"):
            continue
        energy_uj, range_uj = _number(files, "energy_uj"), _number(files, "max_energy_range_uj")
        if energy_uj is None or range_uj is None:
            raise HostError(f"cannot read {folder}/energy_uj; only root may")
        package, is_die, _ = name.partition("-die-")
        if is_die and abs(energy_uj - first_die_uj.get(package, -MIRRORED_UJ)) < MIRRORED_UJ:
            continue
        first_die_uj.setdefault(package, energy_uj)
        zones[folder] = _Zone(energy_uj, range_uj)
    if not zones:
        raise HostError("this host shows no RAPL counters; Xen and most VMs hide them")
    return zones


class RaplMeter(PolledMeter):
    label = "RAPL: CPU and DRAM only, not wall power"

    def __init__(
        self,
        runner: Runner,
        root: str = "/sys/class/powercap",
        clock: Callable[[], float] = steady_time_s,
    ) -> None:
        self._runner = runner
        self._root = root
        self._clock = clock
        self._before: tuple[float, dict[str, _Zone]] | None = None

    async def read(self) -> float | None:
        # Forgotten if this read fails: a longer gap could hide a second wrap.
        before, self._before = self._before, None
        # The colon leaves out intel-rapl-mmio, which repeats the packages.
        patterns = "intel-rapl:*/name intel-rapl:*/energy_uj intel-rapl:*/max_energy_range_uj"
        zones = _counted_zones(await _read_folders(self._runner, self._root, patterns))
        now_s = self._clock()
        self._before = now_s, zones
        if before is None or before[1].keys() != zones.keys():
            return None
        zone_watts = []
        for folder, zone in zones.items():
            used_uj = zone.energy_uj - before[1][folder].energy_uj
            used_uj += zone.range_uj if used_uj < 0 else 0
            zone_watts.append(used_uj / 1e6 / (now_s - before[0]))
        return sum(zone_watts) if max(zone_watts) <= MAX_ZONE_WATTS else None
