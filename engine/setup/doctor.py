"""What can be read and changed on each VM, and how to mend what cannot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from engine.errors import HostError
from engine.profile import Profile, VmSettings
from engine.samples import Counter, VmSample, VmState
from engine.settings import suggestion
from engine.setup.first_profile import toml_key
from engine.setup.survey import Survey, Surveyor, open_surveyor

_REPORTER = "install the reporter: vconf reporter | ssh root@GUEST sh"
_FIXES = {
    "guest memory": {
        "xen": _REPORTER,
        "libvirt": "run `vconf doctor --fix`; the guest needs the virtio balloon driver",
        "plugin": "have the plug-in send available_memory_mib, or set memory_url in a probe",
    },
    "memory": {
        "xen": _REPORTER,
        "libvirt": "it needs a virtio balloon with its driver, statistics on, and unpinned memory",
    },
    "memory ceiling": {
        "xen": "set maxmem above memory in its configuration, and create it again",
        "libvirt": "raise it with `virsh setmaxmem VM SIZE --config`, then stop and start it",
    },
    "vCPU ceiling": {
        "xen": "set maxvcpus above vcpus in its configuration, and create it again",
        "libvirt": "raise it with `virsh setvcpus VM N --maximum --config`, then stop and start it",
    },
    "vCPU return": {"xen": _REPORTER},
    "boot vCPUs": {"libvirt": "mark vCPUs hotpluggable='yes' under <vcpus> in its XML"},
    "weight": {
        "xen": "move it to a CPU pool that runs credit2 or credit",
        "libvirt": "use qemu:///system, with the cgroup cpu controller",
    },
}
_COUNTER_GROUPS = {
    "CPU": {Counter.CPU},
    "CPU wait": {Counter.CPU_WAIT},
    "disk": {Counter.DISK_READS, Counter.DISK_WRITES, Counter.DISK_BYTES},
    "network": {Counter.NETWORK_BYTES},
    "swap": {Counter.SWAP_IN},
    "hardware counters": {Counter.CYCLES, Counter.INSTRUCTIONS, Counter.LLC_MISSES},
}


@dataclass(frozen=True, slots=True)
class Finding:
    topic: str
    ok: bool
    detail: str
    fix: str | None = None


@dataclass(frozen=True, slots=True)
class Diagnosis:
    host: str
    host_findings: list[Finding]
    vms: dict[str, list[Finding]]


async def diagnose(profile: Profile, fix: bool) -> Diagnosis:
    async with open_surveyor(profile) as surveyor:
        survey = await surveyor.survey()
        repairs = await _turn_on_statistics(surveyor, survey) if fix else []
        if any(repair.ok for repair in repairs):
            survey = await surveyor.survey()
    if fix and not repairs:
        repairs = [Finding("--fix", True, "no libvirt guest needs its statistics turned on")]
    return examine(survey, surveyor.profile, repairs)


def examine(survey: Survey, profile: Profile, repairs: Sequence[Finding] = ()) -> Diagnosis:
    return Diagnosis(
        f"{survey.title}, {survey.sample.free_memory_mib} free",
        [*repairs, *_host_findings(survey, profile)],
        {vm.name: list(_vm_findings(vm, survey, profile)) for vm in survey.guests},
    )


async def _turn_on_statistics(surveyor: Surveyor, survey: Survey) -> list[Finding]:
    if survey.kind != "libvirt" or survey.sample.read_only_reason:
        return []
    from engine.hosts.libvirt.host import LibvirtHost

    host = surveyor.host
    assert isinstance(host, LibvirtHost)
    repairs = []
    for vm in filter(host.lacks_guest_statistics, survey.guests):
        if vm.state is VmState.RUNNING and surveyor.profile.settings_for(vm.name).managed:
            try:
                await host.enable_guest_statistics(vm)
                repairs.append(Finding("--fix", True, f"turned on guest statistics for {vm.name}"))
            except HostError as error:
                repairs.append(Finding("--fix", False, f"{vm.name}: {error}"))
    return repairs


def _host_findings(survey: Survey, profile: Profile) -> Iterator[Finding]:
    sample = survey.sample
    if sample.read_only_reason:
        yield Finding("changes", False, sample.read_only_reason)
    for warning in sample.warnings:
        yield Finding("host", False, warning)
    names = [vm.name for vm in sample.vms]
    if not survey.guests:
        yield Finding("guests", False, "none is running")
    for name in sorted(profile.vm.keys() - set(names)):
        hint = suggestion(name, names) if names else None
        yield Finding("profile", False, f"[vm.{toml_key(name)}] matches no running VM", hint)


def _vm_findings(vm: VmSample, survey: Survey, profile: Profile) -> Iterator[Finding]:
    settings = profile.settings_for(vm.name)
    if vm.state is not VmState.RUNNING:
        yield Finding("state", False, f"it is {vm.state}, and is left alone until it runs")
        return
    counted = [name for name, group in _COUNTER_GROUPS.items() if group & vm.counters.keys()]
    yield Finding("counters", bool(counted), ", ".join(counted) or "none can be read")
    if vm.used_memory_mib is None:
        detail = "not reported, so agents take no memory from it"
        yield Finding("memory use", False, detail, _FIXES["guest memory"].get(survey.kind))
    else:
        yield Finding("memory use", True, f"{vm.used_memory_mib:.0f} MiB")
    yield from _performance(vm, survey, profile)
    if not settings.managed:
        yield Finding("changes", True, "none: managed = false")
    elif not survey.sample.read_only_reason:
        yield from _sizes(vm, survey.kind, settings, survey.sample.cpus)


def _performance(vm: VmSample, survey: Survey, profile: Profile) -> Iterator[Finding]:
    settings, key = profile.settings_for(vm.name), toml_key(vm.name)
    app = settings.app
    tiers = [each for each in survey.guests if app and profile.settings_for(each.name).app == app]
    measured = [each for each in (vm, *tiers) if each.reports_performance]
    if problem := survey.probe_problems.get(vm.name):
        yield Finding("probe", False, problem, f"check [vm.{key}.probe], and the application")
    if measured:
        front = measured[0]
        figures = [
            "" if front.throughput is None else f"{front.throughput:.1f} a second",
            "" if front.response_ms is None else f"{front.response_ms:.1f} ms",
            "" if front is vm else f"measured at {front.name}",
        ]
        yield Finding("requests", True, ", ".join(filter(None, figures)))
        if not any(profile.settings_for(each.name).sla_ms for each in (vm, *tiers)):
            yield Finding("SLA", False, "none, so it is never late", f"set sla_ms in [vm.{key}]")
    elif settings.has_probe:
        if not problem:
            yield Finding("requests", False, "its probe has given no figures yet")
    elif survey.sample.virtual_clock and survey.kind == "plugin":
        yield Finding("requests", False, "none shown yet; only a run moves the virtual clock")
    else:
        detail = "not measured, so its score is estimated" + (
            " and sla_ms has no effect" if settings.sla_ms else ""
        )
        yield Finding("requests", False, detail, f"add [vm.{key}.probe]; see docs/probes.md")


def _sizes(vm: VmSample, kind: str, settings: VmSettings, cpus: int) -> Iterator[Finding]:
    def limited(topic: str, detail: str, fix: str) -> Finding:
        return Finding(topic, False, detail, _FIXES.get(fix, {}).get(kind))

    obstacles = vm.obstacles
    if obstacles.memory:
        yield limited("memory", f"fixed at {vm.memory_mib} MiB: {obstacles.memory}", "memory")
    elif vm.max_memory_mib <= vm.memory_mib:
        yield limited("memory", f"{vm.memory_mib} MiB, which is its maximum", "memory ceiling")
    else:
        low_mib = min(settings.min_memory_mib, vm.memory_mib)
        high_mib = min(vm.max_memory_mib, settings.max_memory_mib or vm.max_memory_mib)
        yield Finding("memory", True, f"{vm.memory_mib} MiB; can go from {low_mib} to {high_mib}")

    if obstacles.vcpu_add:
        yield limited("add vCPUs", obstacles.vcpu_add, "")
    elif vm.vcpus >= cpus:
        yield Finding("add vCPUs", True, f"it has {vm.vcpus}, and the host has no more CPUs")
    elif vm.max_vcpus <= vm.vcpus:
        yield limited("add vCPUs", f"it has {vm.vcpus}, which is its maximum", "vCPU ceiling")
    else:
        yield Finding("add vCPUs", True, f"it has {vm.vcpus}; can go up to {vm.max_vcpus}")

    if obstacles.vcpu_remove:
        yield limited("take vCPUs", obstacles.vcpu_remove, "boot vCPUs")
    elif obstacles.vcpu_return:
        yield limited("take vCPUs", f"agents will not: {obstacles.vcpu_return}", "vCPU return")
    elif obstacles.min_vcpus > 1:
        yield limited("take vCPUs", f"{obstacles.min_vcpus} cannot be unplugged", "boot vCPUs")
    else:
        yield Finding("take vCPUs", True, "can go down to 1")

    if obstacles.weight or vm.weight is None:
        yield limited("weight", obstacles.weight or "unknown", "weight")
    else:
        yield Finding("weight", True, f"{vm.weight}; can be changed")
