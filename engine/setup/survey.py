"""A look at a host that is long enough to learn what each guest reports. It takes no lock."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio

from engine.hosts.factory import reach_host
from engine.hosts.interface import Host
from engine.hosts.settings import HostKind
from engine.probes.collector import Probes, open_probes
from engine.profile import Profile
from engine.samples import HostSample, Role, VmSample, VmState

REPORT_WAIT_S = 7  # a hypervisor trusts a guest's memory figure only once it has seen it renewed
PROBE_WAIT_S = 10.0


@dataclass(frozen=True, slots=True)
class Survey:
    kind: HostKind
    label: str
    sample: HostSample
    probe_problems: Mapping[str, str]

    @property
    def title(self) -> str:
        simulated = " (simulated)" if self.kind == "simulated" else ""
        return f"{self.label}{simulated}: {self.sample.cpus} CPUs, {self.sample.memory_mib} MiB"

    @property
    def guests(self) -> list[VmSample]:
        return [vm for vm in self.sample.vms if vm.role is Role.GUEST]

    @property
    def unreported(self) -> list[VmSample]:
        """Running guests with no memory figure."""
        return [
            vm for vm in self.guests if vm.state is VmState.RUNNING and vm.used_memory_mib is None
        ]


@dataclass(frozen=True, slots=True)
class Surveyor:
    profile: Profile
    kind: HostKind
    host: Host
    probes: Probes

    async def survey(self) -> Survey:
        await self.probes.settle(PROBE_WAIT_S)
        if self.host.simulated:  # nothing has happened on it yet
            await self.host.advance(self.profile.interval_s)
        survey = await self._look()
        for _ in range(REPORT_WAIT_S if self.kind in ("xen", "libvirt") else 0):
            await anyio.sleep(1)
            survey = await self._look()
            if not survey.unreported:
                break
        return survey

    async def _look(self) -> Survey:
        sample = self.probes.annotate(await self.host.observe(), self.profile.interval_s)
        return Survey(self.kind, self.host.label, sample, self.probes.problems())


@asynccontextmanager
async def open_surveyor(profile: Profile) -> AsyncIterator[Surveyor]:
    async with reach_host(profile) as reached, open_probes(reached.profile) as probes:
        yield Surveyor(reached.profile, reached.kind, reached.host, probes)


async def survey_host(profile: Profile) -> Survey:
    async with open_surveyor(profile) as surveyor:
        return await surveyor.survey()
