"""Notices VMs booting, stalling and leaving."""

from engine.records import VmRecord
from engine.samples import MAX_VMS, Counter, Resource, Role, VmSample, VmState

GONE_HOLD_S = 3600.0
FORGET_AFTER_S = 90 * 86400.0


def track_boots(vm: VmSample, record: VmRecord, now_s: float, first_sample: bool) -> None:
    """`first_sample`: of this run, so whatever has happened was not watched."""
    cpu_seconds = vm.counters.get(Counter.CPU)
    has_boot_ids = vm.boot_id is not None and record.boot_id is not None
    replaced = vm.id != record.host_id or (has_boot_ids and vm.boot_id != record.boot_id)
    counter_fell = cpu_seconds is not None and cpu_seconds < (record.cpu_seconds or 0.0)
    suspected = not has_boot_ids and (counter_fell or record.gone_s is not None)
    if replaced or suspected:
        if not first_sample or (replaced and record.host_id is not None):
            record.booted_s = now_s
        request = record.requests.get(Resource.MEMORY)
        # If only a counter was reset, the guest may still take the memory promised to it.
        promised = request and request.growing and not (replaced or first_sample)
        for resource in Resource:
            if not (promised and resource is Resource.MEMORY):
                record.forget_sizes(resource)
    if first_sample and vm.uptime_s is not None:
        record.booted_s = now_s - vm.uptime_s
    record.host_id, record.boot_id = vm.id, vm.boot_id or record.boot_id
    record.cpu_seconds = record.cpu_seconds if cpu_seconds is None else cpu_seconds


def track_presence(vm: VmSample, record: VmRecord, now_s: float) -> None:
    interrupted = vm.state is not VmState.RUNNING or record.gone_s is not None
    if interrupted:
        record.disturbed_s = now_s
    # Only a running guest can be expected to report.
    if vm.used_memory_mib is not None or (interrupted and record.memory_reported_s is not None):
        record.memory_reported_s = now_s
    if vm.state not in (VmState.STOPPING, VmState.UNRESPONSIVE):
        record.held_memory_mib = 0 if vm.role is Role.SERVICE else vm.memory_mib
    record.gone_s = None


def track_departures(records: dict[str, VmRecord], present: set[str], now_s: float) -> None:
    gone_since = []
    for name in records.keys() - present:
        record = records[name]
        if record.gone_s is None:
            record.gone_s = now_s
            if request := record.requests.get(Resource.MEMORY):
                record.held_memory_mib = max(record.held_memory_mib, request.value)
        if not record.pins and now_s - record.gone_s > GONE_HOLD_S:
            gone_since.append((record.gone_s, name))
    # A build host gives every VM a new name, so their number is bounded as well as their age.
    for rank, (gone_s, name) in enumerate(sorted(gone_since, reverse=True)):
        if rank >= MAX_VMS or now_s - gone_s > FORGET_AFTER_S:
            del records[name]


def held_for_departed_mib(
    records: dict[str, VmRecord], vms: tuple[VmSample, ...], now_s: float
) -> int:
    """A VM that has gone, or is going, may be restarting."""
    going_mib = sum(
        max(records[vm.name].held_memory_mib - vm.memory_mib, 0)
        for vm in vms
        if vm.state is VmState.STOPPING
    )
    gone = (record for record in records.values() if is_held(record, now_s))
    return going_mib + sum(record.held_memory_mib for record in gone)


def is_held(record: VmRecord, now_s: float) -> bool:
    return record.gone_s is not None and now_s - record.gone_s < GONE_HOLD_S
