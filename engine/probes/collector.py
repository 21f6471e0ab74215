"""Runs every VM's probe in the background, and adds its figures to samples."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path

import anyio

from engine.hosts.profile_runner import ProfileRunner
from engine.probes.command import JsonCommand, LogCommand
from engine.probes.log_file import LogFile
from engine.probes.log_format import line_format
from engine.probes.log_lines import LogTally
from engine.probes.probe import Probe
from engine.probes.reading import Source
from engine.probes.settings import ProbeSettings
from engine.profile import Profile
from engine.samples import HostSample, VmSample
from engine.tasks import in_background

_READINGS_PER_STEP = 4
_SHORTEST_GAP_S = 0.05


class Probes:
    def __init__(self, by_vm: Mapping[str, Sequence[Probe]]) -> None:
        self._by_vm = by_vm

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            for probe in chain(*self._by_vm.values()):
                tasks.start_soon(probe.run)

    def annotate(self, sample: HostSample, window_s: float) -> HostSample:
        """Add what the probes saw in the last `window_s` of real time. Never waits."""
        if not self._by_vm:
            return sample
        return replace(sample, vms=tuple(self._annotate(vm, window_s) for vm in sample.vms))

    def problems(self) -> Mapping[str, str]:
        found = {
            name: "; ".join(probe.problem for probe in probes if probe.problem)
            for name, probes in self._by_vm.items()
        }
        return {name: problem for name, problem in found.items() if problem}

    async def settle(self, timeout_s: float) -> None:
        """Wait until each probe has figures or has failed; for commands that take one look."""
        with anyio.move_on_after(timeout_s):
            for probe in chain(*self._by_vm.values()):
                await probe.settled.wait()

    def _annotate(self, vm: VmSample, window_s: float) -> VmSample:
        for probe in self._by_vm.get(vm.name, ()):
            vm = probe.annotate(vm, window_s)
        return vm


@asynccontextmanager
async def open_probes(profile: Profile) -> AsyncIterator[Probes]:
    usual_gap_s = min(profile.sample_interval_s, profile.interval_s / _READINGS_PER_STEP)
    by_vm = {}
    for name, vm in profile.vm.items():
        if vm.probe is not None:
            every_s = max(vm.probe.every_s or usual_gap_s, _SHORTEST_GAP_S)
            by_vm[name] = [
                Probe(source, vm.probe, every_s, keep_s=2 * profile.interval_s)
                for source in _sources(vm.probe, profile.folder, every_s)
            ]
    probes = Probes(by_vm)
    async with in_background(probes.run):
        yield probes


def _sources(settings: ProbeSettings, folder: Path, every_s: float) -> Iterator[Source]:
    if settings.kind in ("nginx", "apache"):
        keep_buckets = settings.percentile is not None
        tally = LogTally(line_format(settings.kind, settings.format), keep_buckets)
        if settings.path is not None:
            yield LogFile(settings.path, tally)
        elif settings.command is not None:
            yield LogCommand(ProfileRunner(folder), settings.command, tally, every_s)
    elif settings.command is not None:
        yield JsonCommand(ProfileRunner(folder), settings.command)
    if settings.url is not None or settings.memory_url is not None:
        yield from _http_sources(settings)


def _http_sources(settings: ProbeSettings) -> Iterator[Source]:
    # httpx and prometheus-client load only for a profile that needs them.
    from engine.probes.endpoint import Endpoint
    from engine.probes.prometheus import NodeExporterMemory, PrometheusRequests

    if settings.url is not None:
        endpoint = Endpoint(settings.url.get_secret_value(), settings.token_file, settings.ca_file)
        yield PrometheusRequests(endpoint, settings)
    if settings.memory_url is not None:
        url = settings.memory_url.get_secret_value()
        yield NodeExporterMemory(Endpoint(url, None, settings.ca_file))
