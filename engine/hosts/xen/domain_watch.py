"""Turns the readings of one boot of one Xen domain into samples."""

import re

from engine.hosts.xen import xl
from engine.hosts.xen.reading import Reading, is_leaving
from engine.hosts.xen.reporter import FreshReport, ReportAge, reporter_report, xe_report
from engine.hosts.xen.xenstore import DomainKeys, whole_number
from engine.hosts.xen.xentop import Trace
from engine.samples import Counter, Obstacles, Role, VmSample, VmState

NO_BALLOON = "no sign of a balloon driver"


def boot_id(keys: DomainKeys) -> str:
    """A guest's reboot changes its domid. Dom0's reboot brings old domids back, but later."""
    return f"{keys.domain.uuid} {keys.domain.domid} {keys.start_time}"


class DomainWatch:
    def __init__(self, domain: xl.Domain, reading: Reading) -> None:
        self._reporter_age, self._xe_age = ReportAge(), ReportAge()
        self._cpu_s = self._listed_cpu_s = domain.cpu_s
        self._trace: Trace | None = None
        self._traced_cpu_s = 0.0
        # Worked out once, so that later steps of dom0's clock do not age the guest.
        self._started_s: float | None = None
        if start_s := whole_number(reading.keys(domain).start_time.partition(".")[0]):
            survey = reading.survey
            self._started_s = survey.time_s - max(0.0, survey.host_clock_s - start_s - 1)

    def sample(self, domain: xl.Domain, reading: Reading, trace: Trace | None) -> VmSample:
        keys = reading.keys(domain)
        fresh = self._fresh_report(keys, reading)
        counters = self._counters(domain, trace, reading.time_s)
        if fresh and fresh.report.swap_in_mib is not None:
            counters[Counter.SWAP_IN] = fresh.report.swap_in_mib
        share = reading.shares.get(domain.domid)
        pool = _pool(share, reading)
        possible_vcpus = reading.survey.vcpus.get(domain.domid, ())
        # Dom0's ceiling may be a stand-in for "none", of several TiB.
        ceiling_mib = min(keys.mib("memory/static-max") or 0, reading.info.memory_mib)
        return VmSample(
            id=str(domain.domid),
            name=domain.name or f"(null) {domain.domid}",
            memory_mib=domain.memory_mib,
            max_memory_mib=ceiling_mib or domain.memory_mib,
            vcpus=domain.vcpus,
            # `xl` refuses to raise the count past the host's.
            max_vcpus=max(domain.vcpus, min(len(possible_vcpus), reading.info.cpus)),
            weight=share.weight if share else None,
            counters=counters,
            state=_state(domain, reading),
            role=_role(domain, reading),
            obstacles=_obstacles(keys, fresh, share, pool),
            boot_id=boot_id(keys),
            uptime_s=None if self._started_s is None else reading.time_s - self._started_s,
            target_memory_mib=keys.target_mib,
            available_memory_mib=fresh.available_mib(domain.memory_mib) if fresh else None,
            memory_report_age_s=fresh.age_s if fresh else 0.0,
            cpu_pool=pool.name if pool else "",
            usable_cpus=_usable_cpus(domain, pool, reading),
            cap_cpus=share.cap_percent / 100 if share and share.cap_percent else None,
        )

    def _fresh_report(self, keys: DomainKeys, reading: Reading) -> FreshReport | None:
        look = (reading.began_s, reading.time_s, keys.domain.memory_mib)
        own = self._reporter_age.look(reporter_report(keys), *look)
        xe = self._xe_age.look(xe_report(keys), *look)
        return own or xe

    def _counters(
        self, domain: xl.Domain, trace: Trace | None, now_s: float
    ) -> dict[Counter, float]:
        """CPU time comes from xentop, which is exact, and from `xl list` while xentop is down."""
        counters = trace.at(now_s) if trace else {}
        traced_cpu_s = counters.get(Counter.CPU, 0.0)
        if trace and trace is self._trace:
            self._cpu_s += traced_cpu_s - self._traced_cpu_s
        else:
            self._cpu_s += max(0.0, domain.cpu_s - self._listed_cpu_s)
        self._trace = trace if trace and trace.has_cpu_time else None
        self._traced_cpu_s, self._listed_cpu_s = traced_cpu_s, domain.cpu_s
        # Dom0's own disks and network are not Xen devices: its zeros mean nothing.
        return {**(counters if domain.domid else {}), Counter.CPU: self._cpu_s}


def _state(domain: xl.Domain, reading: Reading) -> VmState:
    name = domain.name or ""
    if name.endswith(("--incoming", "--migratedaway")):
        return VmState.MIGRATING
    if domain.state[3:] != "---" or re.search(r"-\d{8}T\d{4}Z$", name):
        return VmState.STOPPING
    if is_leaving(reading.survey.xl_processes, name, domain.domid):
        return VmState.MIGRATING
    return VmState.PAUSED if "p" in domain.state else VmState.RUNNING


def _role(domain: xl.Domain, reading: Reading) -> Role:
    if domain.domid == 0:
        return Role.CONTROL
    if domain.name in (None, "Xenstore") or domain.domid in reading.survey.helper_domids:
        return Role.SERVICE
    # A stub domain starts before its guest's keys name it.
    is_stub = domain.name and domain.name.endswith("-dm")
    if is_stub and any(f"{other.name}-dm" == domain.name for other in reading.domains):
        return Role.SERVICE
    return Role.GUEST


def _pool(share: xl.Share | None, reading: Reading) -> xl.Pool | None:
    pools = reading.survey.pools
    if share:
        return next((pool for pool in pools if pool.name == share.pool), None)
    unweighted = [pool for pool in pools if pool.scheduler not in xl.WEIGHTED_SCHEDULERS]
    return unweighted[0] if len(unweighted) == 1 else None


def _usable_cpus(domain: xl.Domain, pool: xl.Pool | None, reading: Reading) -> int | None:
    affinities = [vcpu.affinity for vcpu in reading.survey.vcpus.get(domain.domid, ())]
    if not affinities or not all(affinities):
        return None
    allowed = {cpu for affinity in affinities for cpu in affinity or ()}
    return min(len(allowed), pool.cpus if pool else reading.info.cpus)


def _obstacles(
    keys: DomainKeys, fresh: FreshReport | None, share: xl.Share | None, pool: xl.Pool | None
) -> Obstacles:
    memory = weight = None
    # A driver stays loaded when reports stop, so an old report is proof enough.
    reports = (reporter_report(keys), xe_report(keys))
    if keys.is_hvm and not any(report and report.has_balloon for report in reports):
        memory = NO_BALLOON
    elif keys.target_mib is None or keys.mib("memory/static-max") is None:
        memory = "xenstore has no memory limits for it"
    if not share or not pool:
        weight = f"the {pool.scheduler} scheduler has no weights" if pool else "no weight is listed"
    onlines_vcpus = fresh and fresh.report.from_reporter
    return Obstacles(
        memory=memory,
        weight=weight,
        vcpu_remove="an HVM guest cannot unplug vCPUs" if keys.is_hvm else None,
        vcpu_return=None if onlines_vcpus else "no reporter to bring a vCPU back",
    )
