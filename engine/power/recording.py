"""Logs a host's counters and measured watts to a CSV file that `vconf power fit` reads."""

import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import anyio

from engine.errors import HostError, InputError, VconfError
from engine.hosts.factory import reach_host
from engine.hosts.interface import Host
from engine.observation import Observation, observe
from engine.power.features import FEATURE_NAMES, read_usage
from engine.power.profiler import Profiler, start_profiler
from engine.profile import Profile

HEADER = ("time", "workload", *FEATURE_NAMES, "watts")
PATIENCE_S = 60.0  # with no row for this long, on top of the meter's own lag, give up


@contextmanager
def _appending(path: Path) -> Iterator[Callable[[list[str]], object]]:
    """Rows are added to an earlier recording. Any other file is left alone."""
    header = ",".join(HEADER).encode() + b"\n"
    try:
        with path.open("a+b", buffering=0) as file:
            file.seek(0)
            if (first_line := file.read(len(header))) not in (b"", header):
                raise InputError(f"{path} exists and is not a recording; name another file")
            if not first_line:
                file.write(header)
            elif file.seek(-1, os.SEEK_END) and file.read(1) != b"\n":
                file.write(b"\n")
            yield lambda cells: file.write(",".join(cells).encode() + b"\n")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


async def _observations(
    host: Host, profiler: Profiler, profile: Profile, tell: Callable[[str], None]
) -> AsyncIterator[Observation]:
    before = profiler.annotate(await host.observe())
    if profile.power.meter is None and before.watts is None and not before.virtual_clock:
        tell("the profile names no `meter` under [power]; waiting for the host's own watts")
    failures = 0
    while True:
        if before.virtual_clock:
            await host.advance(profile.interval_s)
        else:
            await anyio.sleep(profile.sample_interval_s)
        try:
            after = profiler.annotate(await host.observe())
        except HostError as error:
            failures += 1
            if failures == 3:
                raise
            tell(str(error))
            continue
        failures = 0
        yield observe(before, after)
        before = after


async def record_power(
    profile: Profile, path: Path, workload: str, duration_s: float, tell: Callable[[str], None]
) -> None:
    """Takes no lock and never writes to a VM."""
    power = profile.power
    patience_s = PATIENCE_S + power.meter_interval_s + power.meter_delay_s + power.meter_averaging_s
    rows, elapsed_s, last_row_s, warned = 0, 0.0, 0.0, set[str]()
    async with reach_host(profile) as (_, _, runner, host), anyio.create_task_group() as tasks:
        profiler = start_profiler(power, runner, tasks)
        if host.simulated:
            tell("this host is simulated")
        with _appending(path) as write_row:
            async for observation in _observations(host, profiler, profile, tell):
                elapsed_s += max(observation.span_s, 0.0)
                usage = read_usage(observation, {})
                for measurement in profiler.measure(observation, usage):
                    named = zip(FEATURE_NAMES, measurement.totals, strict=False)
                    rates = [f"{rate:.7g}" if name in usage.counted else "" for name, rate in named]
                    time = f"{observation.sample.time_s:.0f}"
                    write_row([time, workload, *rates, f"{measurement.watts:.2f}"])
                    rows, last_row_s = rows + 1, elapsed_s
                for problem in set(profiler.problems()) - warned:
                    warned.add(problem)
                    tell(problem)
                silent = elapsed_s - last_row_s > max(patience_s, 3 * observation.span_s)
                if silent or elapsed_s >= duration_s:
                    break
        tasks.cancel_scope.cancel()
    if silent or not rows:
        raise VconfError(
            f"no watts to record for {elapsed_s - last_row_s:.0f} s, after {rows} rows; "
            "check `meter` under [power], and record for a minute or more"
        )
    tell(f"added {rows} rows to {path}")
