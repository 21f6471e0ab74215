"""Keeps a meter running in the background, and stamps each reading with the time it covers."""

from collections import deque
from collections.abc import Callable

import anyio

from engine.clock import steady_time_s
from engine.errors import VconfError, first_cause
from engine.hosts.profile_runner import ProfileRunner
from engine.hosts.runner import Runner
from engine.power.alignment import Reading
from engine.power.meters.commands import CommandMeter, IpmiMeter
from engine.power.meters.meter import Meter, plausible
from engine.power.meters.sysfs import HwmonMeter, RaplMeter
from engine.power.meters.wattsup import WattsUpMeter
from engine.power.settings import PowerSettings

MAX_RETRY_S = 300.0  # BMCs lock an account that keeps failing to log in
MAX_WAITING = 10_000


def choose_meter(settings: PowerSettings, runner: Runner) -> Meter | None:
    if settings.command:
        return CommandMeter(ProfileRunner(settings.command_folder), settings.command)
    if settings.device:
        return WattsUpMeter(runner, settings.device)
    if settings.url:
        from engine.power.meters.redfish import RedfishMeter  # loads httpx

        return RedfishMeter(settings.url, settings)
    meters = {
        "ipmi": IpmiMeter(runner),
        "hwmon": HwmonMeter(runner, settings.sensor),
        "rapl": RaplMeter(runner),
    }
    return meters[settings.meter] if settings.meter else None


class MeterFeed:
    def __init__(
        self, meter: Meter, settings: PowerSettings, clock: Callable[[], float] = steady_time_s
    ) -> None:
        self.label = meter.label
        self.clock = clock
        self.problem: str | None = None
        self.waiting: deque[Reading] = deque(maxlen=MAX_WAITING)
        self._meter = meter
        self._settings = settings
        self._latest: tuple[float, float] | None = None  # when it came, and its watts
        self._retry_s = settings.meter_interval_s

    @property
    def watts(self) -> float | None:
        """The latest reading, unless the meter has gone silent."""
        if self._latest is None:
            return None
        time_s, watts = self._latest
        return watts if self.clock() - time_s <= 3 * self._settings.meter_interval_s + 5 else None

    async def run(self) -> None:
        while True:
            try:
                await self._meter.watch(self.report, self._settings.meter_interval_s)
            except VconfError as error:
                self._latest, self.problem = None, str(error)
            except Exception as error:  # no meter may end the controller
                unexpected = type(first_cause(error)).__name__  # its text may hold a secret
                self._latest, self.problem = None, f"unexpected {unexpected}"
            await anyio.sleep(self._retry_s)
            self._retry_s = min(2 * self._retry_s, MAX_RETRY_S)

    def report(self, watts: float) -> None:
        if plausible(watts) is None:
            self._latest, self.problem = None, f"it reads {watts:g} W, which means unknown"
            return
        settings, now_s = self._settings, self.clock()
        averaging_s = settings.meter_averaging_s or self._meter.averaging_s
        end_s = now_s - settings.meter_delay_s
        start_s = end_s - max(averaging_s, settings.meter_interval_s)
        self.waiting.append(Reading(start_s, end_s, watts))
        self._latest, self.problem = (now_s, watts), None
        self._retry_s = settings.meter_interval_s
