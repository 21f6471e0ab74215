"""Opens the host that a profile names, or the one that this machine is."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from engine.errors import HostError
from engine.hosts.interface import Host
from engine.hosts.runner import Runner, open_runner
from engine.hosts.settings import HostKind, HostSettings
from engine.profile import Profile

XEN_CAPABILITIES = "/proc/xen/capabilities"
XEN_UUID = "/sys/hypervisor/uuid"  # all zeros in dom0, and there even if xenfs is not mounted
LIBVIRT_SOCKETS = ("/run/libvirt/libvirt-sock", "/run/libvirt/virtqemud-sock")

_DOM0_UUID_START = "00000000-0000-"


class Reached(NamedTuple):
    profile: Profile  # of a simulated host, with the VMs and SLAs that it only named
    kind: HostKind
    runner: Runner
    host: Host


@asynccontextmanager
async def reach_host(profile: Profile, seed: int | None = None) -> AsyncIterator[Reached]:
    """Takes no lock."""
    async with open_runner(profile.host) as runner:
        kind = await host_kind(profile.host, runner)
        if kind == "simulated":
            from engine.simulator.profiles import simulated_profile

            profile = simulated_profile(profile, seed)
        async with _open_host(kind, profile, runner, seed) as host:
            yield Reached(profile, kind, runner, host)


async def host_kind(settings: HostSettings, runner: Runner) -> HostKind:
    """A hypervisor that is present counts even if it is unusable: that must be an error."""
    if settings.kind:
        return settings.kind
    if settings.uri:
        return "libvirt"
    if settings.ssh is None:
        return _local_kind()
    match (await runner.run(["sh", "-c", _detect_script()])).split()[-1:]:
        case ["xen"]:
            return "xen"
        case ["libvirt"]:
            return "libvirt"
    raise HostError(f"{settings.ssh} is not a Xen dom0, and libvirt is not running there")


@asynccontextmanager
async def _open_host(
    kind: HostKind, profile: Profile, runner: Runner, seed: int | None
) -> AsyncIterator[Host]:
    # Each backend is imported only when used: the simulator alone brings in numpy.
    match kind:
        case "simulated":
            from engine.simulator.host import SimulatedHost

            yield SimulatedHost(profile, seed)
        case "plugin":
            from engine.hosts.plugin import open_plugin_host

            async with open_plugin_host(profile) as plugin_host:
                yield plugin_host
        case "xen":
            from engine.hosts.xen.host import open_xen_host

            async with open_xen_host(runner) as xen_host:
                yield xen_host
        case "libvirt":
            from engine.hosts.libvirt.host import LibvirtHost

            yield await LibvirtHost.connect(runner, profile.host.uri)


def _detect_script() -> str:
    """The far side of `_local_kind`."""
    is_dom0 = f"grep -qs control_d {XEN_CAPABILITIES} || grep -qs ^{_DOM0_UUID_START} {XEN_UUID}"
    has_libvirt = " || ".join(f"[ -e {path} ]" for path in LIBVIRT_SOCKETS)
    return f"if {is_dom0}; then echo xen; elif {has_libvirt}; then echo libvirt; fi"


def _local_kind() -> HostKind:
    if "control_d" in _read(XEN_CAPABILITIES) or _read(XEN_UUID).startswith(_DOM0_UUID_START):
        return "xen"
    return "libvirt" if any(Path(path).exists() for path in LIBVIRT_SOCKETS) else "simulated"


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
