"""Turns the statistics of one run of one libvirt domain into samples."""

import re

from engine.hosts.libvirt.definition import Definition
from engine.hosts.libvirt.stats import Stats
from engine.hosts.libvirt.virsh import parse_tuning
from engine.samples import Counter, Obstacles, VmSample, VmState

STALE_S = 30.0
HUNG_S = 2.0  # in one call to QEMU's monitor
HAS_RUN_S = 0.05  # a vCPU that its guest has not onlined gathers no more than this
DORMANT_AFTER_CPU_S = 60.0

_RUNNING, _BLOCKED, _PAUSED, _SUSPENDED = 1, 2, 3, 7


class DomainWatch:
    def __init__(self, definition: Definition, process_age_s: int | None, now_s: float) -> None:
        self.definition = definition
        self.process_age_s = process_age_s  # at the latest survey
        self.resident_mib = 0.0
        self._started_s = None if process_age_s is None else now_s - process_age_s
        self._reboots = 0
        self._page_faults = 0
        self._balloon_answers = False
        self._wait_s = 0.0
        self._waits_s: dict[int, float] = {}
        self._first_vcpus: frozenset[int] | None = None
        self._plugged_at_cpu_s: dict[int, float] = {}
        self._onlines_vcpus = False

    def sample(
        self, stats: Stats, control: str, schedinfo: str, now_s: float, host_clock_s: int
    ) -> VmSample:
        """`control` and `schedinfo` are what `virsh domcontrol` and `virsh schedinfo` print."""
        self._notice_reboot(stats, now_s)
        self.resident_mib = stats.mib("balloon.rss") or self.resident_mib
        plugged = stats.numbers.get("vcpu.current", 0)
        gone = _vcpus_without_a_thread(stats)
        dormant = self._dormant_vcpus(stats) - gone
        tuning = parse_tuning(schedinfo, plugged)
        age_s = self._report_age_s(stats, host_clock_s)
        memory_mib = int(stats.mib("balloon.current") or 0)
        return VmSample(
            id=self.definition.uuid,
            name=stats.name,
            memory_mib=memory_mib,
            max_memory_mib=int(stats.mib("balloon.maximum") or memory_mib),
            vcpus=plugged - len(gone | dormant),
            max_vcpus=stats.numbers.get("vcpu.maximum", plugged),
            weight=tuning.weight,
            counters=self._counters(stats, guest_figures_are_fresh=age_s is not None),
            state=_state(stats, control),
            obstacles=self._obstacles(stats, tuning.weight, gone, dormant),
            boot_id=f"{self.definition.domid} {self._reboots}",
            uptime_s=None if self._started_s is None else now_s - self._started_s,
            available_memory_mib=None if age_s is None else stats.mib("balloon.usable"),
            memory_report_age_s=age_s or 0.0,
            usable_cpus=self.definition.usable_cpus,
            cap_cpus=tuning.cap_cpus,
        )

    def _notice_reboot(self, stats: Stats, now_s: float) -> None:
        """QEMU runs on when its guest reboots, but the guest's own counters start again."""
        page_faults = stats.numbers.get("balloon.minor_fault", self._page_faults)
        if page_faults < self._page_faults:
            self._reboots += 1
            self._started_s = now_s
            self._onlines_vcpus = False
            self._first_vcpus = None
        self._page_faults = page_faults

    def _report_age_s(self, stats: Stats, host_clock_s: int) -> float | None:
        """None if stale. QEMU stamps the figures with the host's clock, in whole seconds."""
        age_s = host_clock_s - stats.numbers.get("balloon.last-update", 0) + 1.0
        return age_s if 0 < age_s <= STALE_S + self.definition.stats_period_s else None

    def _counters(self, stats: Stats, guest_figures_are_fresh: bool) -> dict[Counter, float]:
        counters = stats.counters
        if not guest_figures_are_fresh:
            counters.pop(Counter.SWAP_IN, None)
        if waits_s := stats.per_vcpu_s("delay"):
            # The plain sum would fall when a vCPU is unplugged.
            for vcpu, wait_s in waits_s.items():
                self._wait_s += max(0.0, wait_s - self._waits_s.get(vcpu, 0.0))
            self._waits_s, counters[Counter.CPU_WAIT] = waits_s, self._wait_s
        return counters

    def _dormant_vcpus(self, stats: Stats) -> set[int]:
        """Added vCPUs that stayed unused while the others worked: the guest left them offline."""
        times_s = stats.per_vcpu_s("time")
        if not times_s:
            return set()
        if self._first_vcpus is None:
            self._first_vcpus = frozenset(times_s)
        self._first_vcpus &= times_s.keys()
        added_s = [time_s for vcpu, time_s in times_s.items() if vcpu not in self._first_vcpus]
        self._onlines_vcpus |= any(time_s > HAS_RUN_S for time_s in added_s)
        cpu_s = stats.counters.get(Counter.CPU, 0.0)
        self._plugged_at_cpu_s = {
            vcpu: self._plugged_at_cpu_s.get(vcpu, cpu_s)
            for vcpu, time_s in times_s.items()
            if time_s <= HAS_RUN_S and vcpu >= self.definition.fixed_vcpus
        }
        unused = self._plugged_at_cpu_s.items()
        return {vcpu for vcpu, since_s in unused if cpu_s - since_s > DORMANT_AFTER_CPU_S}

    def _obstacles(
        self, stats: Stats, weight: int | None, gone: set[int], dormant: set[int]
    ) -> Obstacles:
        vcpu_add = "it leaves added vCPUs offline" if dormant else None
        only_fixed = stats.numbers.get("vcpu.current", 0) - len(gone) <= self.definition.fixed_vcpus
        return Obstacles(
            memory=self._memory_obstacle(stats),
            weight=None if weight else "libvirt has no weight control here",
            vcpu_add="libvirt still lists a vCPU that has gone" if gone else vcpu_add,
            vcpu_remove="its boot vCPUs cannot be unplugged" if only_fixed else None,
            vcpu_return=self._doubt_about_unplugging(),
            min_vcpus=max(1, self.definition.fixed_vcpus),
        )

    def _doubt_about_unplugging(self) -> str | None:
        if self.definition.is_emulated:  # QEMU 7.2 does, at the guest's next reset
            return "without KVM, QEMU can crash after an unplug"
        return None if self._onlines_vcpus else "not yet seen to online an added vCPU"

    def _memory_obstacle(self, stats: Stats) -> str | None:
        numbers = stats.numbers
        is_inflated = numbers.get("balloon.current", 0) < numbers.get("balloon.maximum", 0)
        self._balloon_answers |= is_inflated or numbers.get("balloon.last-update", 0) > 0
        if not self.definition.has_balloon:
            return "no balloon device"
        if self.definition.memory_is_pinned:
            return "its memory is pinned on the host"
        return None if self._balloon_answers else "no sign of a balloon driver"


def _vcpus_without_a_thread(stats: Stats) -> set[int]:
    """After an unplug that timed out, the vCPU can go while libvirt lists it on, with zeros."""
    waits_s, times_s = stats.per_vcpu_s("delay"), stats.per_vcpu_s("time")
    if not any(waits_s.values()):  # this kernel does not count waiting
        return set()
    return {vcpu for vcpu, wait_s in waits_s.items() if not wait_s and not times_s.get(vcpu)}


def _state(stats: Stats, control: str) -> VmState:
    state = stats.numbers.get("state.state")
    occupied = re.match(r"occupied \((\d+)", control)
    has_sizes = "balloon.current" in stats.numbers and "vcpu.current" in stats.numbers
    if control.startswith("background job"):  # a migration, save, dump or backup
        return VmState.MIGRATING
    if control.startswith("error") or (occupied and int(occupied[1]) >= HUNG_S) or not has_sizes:
        return VmState.UNRESPONSIVE
    if state in (_PAUSED, _SUSPENDED):
        return VmState.PAUSED
    return VmState.RUNNING if state in (_RUNNING, _BLOCKED) else VmState.STOPPING
