"""A Xen host."""

import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import anyio

from engine.clock import steady_time_s
from engine.errors import HostError
from engine.hosts.host_files import (
    HOSTNAME,
    MACHINE_ID,
    files_command,
    machine_identity,
    parse_files,
)
from engine.hosts.hypervisor_lock import HypervisorLock
from engine.hosts.interface import Host
from engine.hosts.runner import CommandError, Runner
from engine.hosts.survivable import check_survivable
from engine.hosts.xen import xl
from engine.hosts.xen.domain_watch import NO_BALLOON, DomainWatch, boot_id
from engine.hosts.xen.reading import LIST_XL_PROCESSES, Reading, XenReader, is_leaving
from engine.hosts.xen.reporter import REPORTER_PERIOD_S, reporter_report
from engine.hosts.xen.xentop import Xentop
from engine.samples import HostSample, Resource, Role, VmSample, WeightScale
from engine.tasks import in_background

LOCK_PATH = "/run/vconf-xen.lock"
XL_CONF = "/etc/xen/xl.conf"
OTHER_BALANCERS = {
    "/etc/xensource-inventory": "XCP-ng or XenServer sizes this host's VMs itself",
    "/etc/qubes-release": "Qubes OS balances this host's memory itself",
}
WEIGHTS = WeightScale(per_vcpu=True)
WARM_UP_S = 4.0
BALLOON_SLACK_MIB = 32


class XenHost(Host):
    def __init__(
        self,
        runner: Runner,
        info: xl.Info,
        files: Mapping[str, str],
        clock: Callable[[], float],
    ) -> None:
        self.identity = machine_identity("xen", files)
        self.label = f"Xen {info.version} on {files.get(HOSTNAME, 'this machine')}"
        self.xentop = Xentop(runner, clock)
        self._runner = runner
        self._reader = XenReader(runner, clock)
        self._lock = HypervisorLock(runner, LOCK_PATH)
        self._read_only_reason = next(
            (reason for path, reason in OTHER_BALANCERS.items() if path in files), None
        )
        self._autoballoons = autoballoons(files.get(XL_CONF, ""), info.command_line)
        self._watches: dict[str, DomainWatch] = {}  # by boot id
        self._schedulers: dict[str, str] = {}  # by pool

    async def observe(self) -> HostSample:
        if not self._watches:
            await self._warm_up()
        return self._sample(await self._reader.read())

    async def set(self, vm: VmSample, resource: Resource, value: int) -> None:
        if self._read_only_reason:
            raise HostError(self._read_only_reason)
        check_survivable(vm, resource, value)
        command = self._set_command(vm, resource, value)
        if vm.role is not Role.CONTROL:
            await self._check_unchanged(vm)
        self._lock.check()
        await self._runner.run(command)

    def lock(self, socket_path: str) -> AbstractAsyncContextManager[None]:
        return self._lock.hold(socket_path)

    async def _warm_up(self) -> None:
        """A report counts only once it is seen to change, so the first sample takes two looks."""
        reading = await self._reader.read()
        self._sample(reading)
        with anyio.move_on_after(WARM_UP_S):
            if any(reporter_report(reading.keys(domain)) for domain in reading.domains):
                await anyio.sleep(1.25 * REPORTER_PERIOD_S)
            await self.xentop.warmed_up.wait()

    def _sample(self, reading: Reading) -> HostSample:
        watches, vms = {}, []
        for domain in reading.domains:
            boot = boot_id(reading.keys(domain))
            watches[boot] = self._watches.get(boot) or DomainWatch(domain, reading)
            vms.append(watches[boot].sample(domain, reading, self.xentop.trace(domain.name or "")))
        self._watches = watches
        self._schedulers = {pool.name: pool.scheduler for pool in reading.survey.pools}
        return HostSample(
            time_s=reading.time_s,
            cpus=reading.info.cpus,
            memory_mib=reading.info.memory_mib,
            free_memory_mib=reading.info.free_memory_mib,
            vms=tuple(vms),
            weight_scale=WEIGHTS,
            pool_cpus={pool.name: pool.cpus for pool in reading.survey.pools},
            read_only_reason=self._read_only_reason,
            warnings=tuple(self._warnings(vms)),
        )

    def _warnings(self, vms: Sequence[VmSample]) -> Iterator[str]:
        if self._autoballoons and not self._read_only_reason:
            yield (
                "autoballoon is on, so `xl create` takes memory from dom0; "
                f'boot Xen with dom0_mem, and set autoballoon="off" in {XL_CONF}'
            )
        if self.xentop.problem:
            yield f"disk and network use are unknown: {self.xentop.problem}"
        for vm in vms:
            below_maximum = vm.memory_mib < vm.max_memory_mib - BALLOON_SLACK_MIB
            if vm.obstacles.memory == NO_BALLOON and below_maximum:
                yield (
                    f"{vm.name} is an HVM guest with less memory than its maxmem, and will crash "
                    "if it has no balloon driver; install the reporter, or make the two equal"
                )

    def _set_command(self, vm: VmSample, resource: Resource, value: int) -> list[str]:
        # Always the domid: `xl` takes a name of digits for a domid, and an empty one for dom0.
        domid = str(int(vm.id))
        if resource is Resource.MEMORY:
            return ["xl", "mem-set", domid, f"{value:d}m"]
        if resource is Resource.VCPUS:
            return ["xl", "vcpu-set", domid, f"{value:d}"]
        if vm.obstacles.weight or vm.cpu_pool not in self._schedulers:
            raise HostError(vm.obstacles.weight or f"the CPU pool {vm.cpu_pool} has gone")
        return ["xl", f"sched-{self._schedulers[vm.cpu_pool]}", "-d", domid, "-w", f"{value:d}"]

    async def _check_unchanged(self, vm: VmSample) -> None:
        """The domid may have passed to another guest since the sample, if dom0 has rebooted."""
        gone = HostError(f"{vm.name} has stopped or rebooted")
        read_uuid = ("xenstore-read", f"/local/domain/{vm.id}/vm")
        try:
            vm_path, processes = await self._runner.run_all([read_uuid, LIST_XL_PROCESSES])
        except CommandError as error:
            raise gone from error
        if vm_path.strip() != f"/vm/{(vm.boot_id or '').partition(' ')[0]}":
            raise gone
        if is_leaving(processes, vm.name, int(vm.id)):
            raise HostError(f"{vm.name} is being migrated or saved")


def autoballoons(xl_conf: str, xen_command_line: str) -> bool:
    settings = re.findall(r"""^[ \t]*autoballoon[ \t]*=[ \t]*["']?(\w+)""", xl_conf, re.MULTILINE)
    setting = settings[-1] if settings else "auto"
    return "dom0_mem=" not in xen_command_line if setting == "auto" else setting not in ("off", "0")


@asynccontextmanager
async def open_xen_host(
    runner: Runner, clock: Callable[[], float] = steady_time_s
) -> AsyncIterator[XenHost]:
    read_files = files_command(MACHINE_ID, HOSTNAME, XL_CONF, *OTHER_BALANCERS)
    try:
        info, files = await runner.run_all([("xl", "info"), read_files])
    except CommandError as error:
        raise HostError(f"{error}; vconf needs root in a Xen dom0") from error
    host = XenHost(runner, xl.parse_info(info), parse_files(files), clock)
    async with in_background(host.xentop.follow):
        yield host
