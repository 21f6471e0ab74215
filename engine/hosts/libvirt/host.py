"""A KVM or QEMU host under libvirt."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager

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
from engine.hosts.libvirt import machine
from engine.hosts.libvirt.definition import parse_definition
from engine.hosts.libvirt.domain_watch import DomainWatch
from engine.hosts.libvirt.virsh import Virsh, parse_ids
from engine.hosts.runner import CommandError, Runner
from engine.hosts.survivable import check_survivable
from engine.samples import Counter, HostSample, Resource, VmSample, WeightScale

SYSTEM_URI = "qemu:///system"
CGROUP_V2_MARK = "/sys/fs/cgroup/cgroup.controllers"
CGROUP_V1_WEIGHTS = WeightScale(default=1024, lowest=2, highest=262144)
CGROUP_V2_WEIGHTS = WeightScale(default=100, lowest=2, highest=10000)  # before 9.1, 1 is refused
OTHER_BALANCERS = {"/etc/vdsm/mom.conf": "oVirt balances this host's memory itself"}
SURVEY_PERIOD_S = 30.0
GUEST_STATISTICS_PERIOD_S = 2


class LibvirtHost(Host):
    def __init__(
        self, runner: Runner, virsh: Virsh, instance: str, files: Mapping[str, str]
    ) -> None:
        """`instance` tells the machine's libvirt daemons apart: "system" or "session-1000"."""
        self.identity = machine_identity(f"libvirt-{instance}", files)
        self.label = f"libvirt on {files.get(HOSTNAME, 'this machine')}"
        self._runner = runner
        self._virsh = virsh
        self._lock = HypervisorLock(runner, f"vconf-libvirt-{instance}.lock")
        self._weights = CGROUP_V2_WEIGHTS if CGROUP_V2_MARK in files else CGROUP_V1_WEIGHTS
        self._read_only_reason = next(
            (reason for path, reason in OTHER_BALANCERS.items() if path in files), None
        )
        self._watches: dict[str, DomainWatch] = {}  # by name
        self._surveyed_s = -math.inf
        self._own_work = machine.OwnWork()

    @classmethod
    async def connect(cls, runner: Runner, uri: str | None) -> "LibvirtHost":
        virsh = Virsh(runner, uri or SYSTEM_URI)
        try:
            await virsh.run("uri")
        except CommandError as error:
            raise HostError(
                f"cannot reach libvirt at {uri or SYSTEM_URI}: {error.cause}; "
                "check that it runs, and run vconf as root or in the libvirt group"
            ) from error
        read_files = files_command(MACHINE_ID, HOSTNAME, CGROUP_V2_MARK, *OTHER_BALANCERS)
        user_id, files = await runner.run_all([("id", "-u"), read_files])
        is_session = uri and ":///session" in uri
        instance = f"session-{re.sub(r'[^0-9]', '', user_id)}" if is_session else "system"
        return cls(runner, virsh, instance, parse_files(files))

    async def observe(self) -> HostSample:
        began_s = steady_time_s()
        # After a failure the host may have rebooted, so the next look starts with a survey.
        surveyed_s, self._surveyed_s = self._surveyed_s, -math.inf
        all_stats = await self._virsh.stats()
        now_s = steady_time_s()
        linux = machine.parse_machine(*await self._runner.run_all(machine.READ_COMMANDS))
        names = [stats.name for stats in all_stats]
        answers = None
        if began_s - surveyed_s < SURVEY_PERIOD_S and set(names) == self._watches.keys():
            answers = await self._ask_each_domain()
        # A domain that no longer answers to its id has been restarted.
        if answers is None or not all(control for control, _ in answers.values()):
            await self._survey()
            surveyed_s, answers = began_s, await self._ask_each_domain()
        vms = tuple(
            self._watches[stats.name].sample(stats, *answers[stats.name], now_s, linux.clock_s)
            for stats in all_stats
            if stats.name in answers
        )
        self._surveyed_s = surveyed_s
        return HostSample(
            time_s=now_s,
            cpus=linux.cpus,
            memory_mib=linux.memory_mib,
            free_memory_mib=linux.free_memory_mib(
                (vm.memory_mib, self._watches[vm.name].resident_mib) for vm in vms
            ),
            vms=vms,
            weight_scale=self._weights,
            other_counters={Counter.CPU: self._own_work.cpu_s(linux, vms)},
            read_only_reason=self._read_only_reason,
            warnings=self._warnings(vms),
        )

    async def set(self, vm: VmSample, resource: Resource, value: int) -> None:
        check_survivable(vm, resource, value)
        command, size = {
            Resource.MEMORY: ("setmem", f"{value:d}MiB"),
            Resource.VCPUS: ("setvcpus", f"{value:d}"),
            Resource.WEIGHT: ("schedinfo", f"cpu_shares={value:d}"),
        }[resource]
        try:
            await self._write(command, vm.id, size, "--live")
        except CommandError as error:
            # The request stands, and a slow guest often completes it a moment later.
            if "unplug request timed out" not in error.cause:
                raise HostError(f"libvirt refused: {error.cause}") from error

    def lock(self, socket_path: str) -> AbstractAsyncContextManager[None]:
        return self._lock.hold(socket_path)

    def lacks_guest_statistics(self, vm: VmSample) -> bool:
        """Whether `enable_guest_statistics` would change anything."""
        definition = self._watches[vm.name].definition
        return definition.has_balloon and not definition.stats_period_s

    async def enable_guest_statistics(self, vm: VmSample) -> None:
        """Have QEMU collect the guest's memory figures, now and after its next start."""
        is_defined = vm.id in await self._virsh.run("list", "--uuid", "--persistent")
        scopes = ("--live", "--config") if is_defined else ("--live",)
        await self._write("dommemstat", vm.id, f"--period={GUEST_STATISTICS_PERIOD_S}", *scopes)
        self._surveyed_s = -math.inf

    async def _write(self, *arguments: str) -> None:
        if self._read_only_reason:
            raise HostError(self._read_only_reason)
        self._lock.check()
        await self._virsh.run(*arguments)

    async def _ask_each_domain(self) -> dict[str, tuple[str, str]]:
        """Neither command waits for QEMU. They take ids, so no name reaches virsh's own parser."""
        ids = [watch.definition.domid for watch in self._watches.values()]
        outputs = await self._virsh.run_each(
            [f"{command} {domid}" for domid in ids for command in ("domcontrol", "schedinfo")]
        )
        pairs = zip(outputs[::2], outputs[1::2], strict=True)
        return dict(zip(self._watches, pairs, strict=True))

    async def _survey(self) -> None:
        """Read what changes seldom and costs most: the definitions."""
        ids = parse_ids(await self._virsh.run("list"))
        documents = await self._virsh.run_each([f"dumpxml {domid}" for domid in ids])
        uptimes_s = machine.parse_uptimes_s(await self._runner.run(machine.LIST_PROCESSES))
        known = {(w.definition.uuid, w.definition.domid): w for w in self._watches.values()}
        self._watches = {}
        for definition in filter(None, map(parse_definition, documents)):
            uptime_s = uptimes_s.get(definition.uuid)
            watch = known.get((definition.uuid, definition.domid))
            # The same id comes round again when the host reboots.
            if watch is None or (uptime_s or math.inf) < (watch.process_age_s or 0):
                watch = DomainWatch(definition, uptime_s, steady_time_s())
            watch.definition, watch.process_age_s = definition, uptime_s
            self._watches[definition.name] = watch

    def _warnings(self, vms: Sequence[VmSample]) -> tuple[str, ...]:
        silent = [vm.name for vm in vms if self.lacks_guest_statistics(vm)]
        if not silent:
            return ()
        others = f" and {len(silent) - 1} more" if silent[1:] else ""
        return (f"guest statistics are off for {silent[0]}{others}; run `vconf doctor --fix`",)
