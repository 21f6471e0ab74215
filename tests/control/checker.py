"""Judges every request that reaches the host by the safety rules.

It shares no code with vconf. It knows what the host has shown, and what the admin has done.
"""

from collections import Counter
from dataclasses import dataclass, field

from tests.control.machine import RESOURCES, asked_for

MEMORY, VCPUS, WEIGHT = RESOURCES
INTERVAL_S = 60


class BrokenRuleError(BaseException):
    """Not an `Exception`, so that nothing in vconf can swallow it."""


@dataclass
class Known:
    shown: dict
    found: dict | None = None
    booted_s: float = -1e9
    unwatched_boot_s: float = -1e9  # found at a start, so vconf may or may not count a grace
    running_s: float = -1e9  # when it was last shown running
    believed_mib: int = 0  # its latest possible size
    probed: bool = False
    swapping: bool = False
    shrunk_s: float = -1e9
    asked_mib: int = 0
    most_asked_mib: int = 0  # counting commands that failed, and so may yet take effect
    pins: dict = field(default_factory=dict)  # resource -> until
    person_changed: dict = field(default_factory=dict)  # resource -> size before; not yet shown
    unheeded: dict = field(default_factory=dict)  # resource -> (growing, size, times, when)
    troubled: set = field(default_factory=set)  # resources whose requests have ever been faulty
    cut: dict = field(default_factory=dict)  # resource -> (value, when), by the agent


class Checker:
    def __init__(self, machine, vm_settings, reserve_mib, latest_entry):
        self.machine, self.settings, self.reserve_mib = machine, vm_settings, reserve_mib
        self.latest_entry = latest_entry
        self.now_s, self.mode = 0.0, "auto"
        self.admin = None  # while a command runs: "checked", "manual" or "confirmed"
        self.exercised = Counter()
        self.known, self.present, self.gone = {}, {}, {}
        self.owed = set()
        self._free_mib, self.shown_s, self._watching = 0, None, False
        self._swap_in_mib, self._true_mib = {}, {}

    def require(self, rule, holds, *details):
        self.exercised[rule] += 1
        if not holds:
            raise BrokenRuleError(f"rule {rule}, at {self.now_s:.0f} s: {details}")

    def note_shown(self, reply):
        """A valid reply to `observe`."""
        vms = {vm["name"]: vm for vm in reply["vms"]}
        for name in self.present.keys() - vms.keys():
            self.gone[name] = (self.now_s, self.known[name].shown)
        for name, vm in vms.items():
            self._note_vm(name, vm)
        new_interval = self.shown_s != self.now_s
        for name, vm in vms.items() if new_interval else ():
            earlier_mib = self._swap_in_mib.get(name, vm["swap_in_mib"])
            self.known[name].swapping = vm["swap_in_mib"] > earlier_mib + 10 and not self.admin
        self._swap_in_mib = {name: vm["swap_in_mib"] for name, vm in vms.items()}
        self.present, self.shown_s, self._watching = vms, self.now_s, True
        # A false free figure cannot be caught by sizes that have grown out of sight.
        hidden_mib = sum(
            max(vm.memory_mib - self.known[vm.name].believed_mib, 0) for vm in self.machine.vms
        )
        excess_mib = max(reply["free_memory_mib"] - self.machine.free_mib, 0)
        self._free_mib = self.machine.free_mib + min(excess_mib, hidden_mib)
        # A balloon that settles short of its target never takes the rest.
        self._true_mib = {vm.name: vm.memory_mib - min(vm.offset_mib, 0) for vm in self.machine.vms}
        if new_interval and self.mode == "auto":
            self._note_debts()

    def note_restart(self):
        self._watching = False
        for known in self.known.values():
            known.cut.clear()

    def _note_vm(self, name, vm):
        is_new = name not in self.known
        known = self.known.setdefault(name, Known(vm))
        before = known.shown
        boot_ids = before.get("boot_id"), vm.get("boot_id")
        fell = vm["cpu_seconds"] < before["cpu_seconds"] and None in boot_ids
        booted = is_new or before["id"] != vm["id"] or fell or boot_ids[0] != boot_ids[1]
        if booted and self._watching:
            known.booted_s = self.now_s
        elif booted and not is_new:
            known.unwatched_boot_s = self.now_s
        if booted or name not in self.present:
            known.asked_mib = 0
            for stale in (known.person_changed, known.unheeded, known.cut):
                stale.clear()
        if vm["state"] == "running" and believable(vm):
            for resource, old in known.person_changed.items():
                if abs(vm[resource] - old) > 200 * (resource == MEMORY):
                    known.pins[resource] = float("inf")
            known.person_changed.clear()
            known.running_s = self.now_s
            if known.found is None and known.booted_s < 0:
                known.found = {resource: vm[resource] for resource in RESOURCES}
        known.probed |= "throughput" in vm and vm["throughput"] == vm["throughput"]
        known.shown = vm
        if believable(vm):
            known.believed_mib = vm[MEMORY]
        self.gone.pop(name, None)

    def note_person(self, name, resource, old, settled):
        """`settled`: vconf has no request open that the change could be mistaken for."""
        if known := self.known.get(name):
            known.asked_mib *= resource != MEMORY
            known.unheeded.pop(resource, None)
            known.cut.pop(resource, None)
            booted_s = max(known.booted_s, known.unwatched_boot_s)
            past_boot = self.now_s - booted_s > 900 and name in self.present
            if settled and past_boot and resource not in known.troubled:
                known.person_changed.setdefault(resource, old)

    def _note_debts(self):
        for name, vm in self.present.items():
            known = self.known[name]
            silent = known.probed and "throughput" not in vm and "response_ms" not in vm
            for resource, (value, at_s) in known.cut.items():
                free = resource not in known.pins and resource not in known.troubled
                steady = vm["state"] == "running" and believable(vm) and vm[resource] == value
                just_cut = self.now_s - at_s == INTERVAL_S
                if resource == VCPUS and silent and free and steady and just_cut:
                    self.owed.add(name)

    def finish_step(self):
        if self.owed:
            self.require("7 undo", False, self.owed)

    def judge(self, request):
        resource, value = asked_for(request)
        vm = next((vm for vm in self.present.values() if vm["id"] == request["id"]), None)
        self.require("1 shown", vm is not None, request)
        name, size = vm["name"], vm[resource]
        known, settings = self.known[name], self.settings.get(name, {})
        facts = request, vm
        entry = self.latest_entry()
        journalled = [entry[key] for key in ("vm", "resource", "old", "new")]
        self.require("9", journalled == [name, resource, size, value] and entry["reason"], entry)
        self.require("9", (entry["actor"] == "admin") == bool(self.admin), entry)
        self.require(
            "1 mode", self.mode == "auto" or (self.admin and self.mode == "advise"), *facts
        )
        self.require("1 state", vm["state"] == "running" and believable(vm), *facts)
        self.require("1 managed", settings.get("managed", True), *facts)
        lowest, highest = {
            MEMORY: (128, vm["max_memory_mib"]),
            VCPUS: (1, vm["max_vcpus"]),
            WEIGHT: (1, 65535),
        }[resource]
        self.require("possible", type(value) is int, *facts)
        self.require("possible", min(lowest, size) <= value <= max(highest, size), *facts)
        if resource == MEMORY and value > size:
            self._judge_growth(vm, value)
        if self.admin in (None, "checked", "manual"):
            self._judge_limits(vm, known, settings, resource, value)
        if self.admin in (None, "checked"):
            self._judge_agent(vm, known, resource, value)
        known.person_changed.pop(resource, None)
        known.cut.pop(resource, None)
        if value < size and resource == MEMORY:
            known.shrunk_s = self.now_s
        if value > size and resource == VCPUS and name in self.owed:
            self.owed.remove(name)
            self.exercised["7 undo"] += 1

    def note_outcome(self, request, acknowledged, heeded):
        resource, value = asked_for(request)
        vm = next(vm for vm in self.present.values() if vm["id"] == request["id"])
        known, size = self.known[vm["name"]], vm[resource]
        if resource == MEMORY:
            if acknowledged or (heeded and value < known.asked_mib):
                known.asked_mib = value
            known.most_asked_mib = value if acknowledged else max(value, known.most_asked_mib)
        if not (acknowledged and heeded):
            known.troubled.add(resource)
        elif value < size and not self.admin:
            known.cut[resource] = (value, self.now_s)
        # Memory may be asked for again while the first request could still be under way.
        refused_growth = value > size + 200 and not acknowledged
        countable = resource != MEMORY or value < size - 200 or refused_growth
        last = known.unheeded.pop(resource, None)
        if not heeded and countable and value != size and not self.admin:
            times = last[2] + 1 if last and last[:2] == (value > size, size) else 1
            known.unheeded[resource] = (value > size, size, times, self.now_s)

    def _judge_growth(self, vm, value):
        promised_mib = sum(
            max(self.known[name].asked_mib - size_mib, 0)
            for name, size_mib in self._true_mib.items()
            if name != vm["name"]
        )
        kept_mib = 0
        if self.admin != "confirmed":
            recent = (shown for at_s, shown in self.gone.values() if self.now_s - at_s < 3600)
            kept_mib = self.reserve_mib + sum(each[MEMORY] for each in recent if believable(each))
        already_asked = value <= self.known[vm["name"]].most_asked_mib
        affordable = value - vm[MEMORY] <= self._free_mib - promised_mib - kept_mib
        self.require(
            "4", affordable or already_asked, value, vm, self._free_mib, promised_mib, kept_mib
        )

    def _judge_limits(self, vm, known, settings, resource, value):
        """What only a confirmation lifts."""
        size, facts = vm[resource], (resource, value, vm)
        self.require("1 dom0", vm["name"] != "Domain-0", *facts)
        if resource == VCPUS and value < size:
            self.require("3 return", not self.machine[vm["name"]].traits, *facts)
        if resource == VCPUS and value > size:
            self.require("3 cpus", value <= self.machine.cpus, *facts)
        if resource != MEMORY or value >= size:
            return
        available_mib = vm.get("available_memory_mib", -1)
        self.require("2 figure", 0 <= available_mib <= size and self.now_s > known.shrunk_s, *facts)
        self.require("2 margin", value >= 1.1 * (size - available_mib), *facts)
        self.require("2 floor", value >= settings.get("min_memory_mib", 512), *facts)
        self.require("2 step", size - value <= max(size / 4, 256), *facts)
        self.require("2 swapping", not known.swapping, *facts)
        if known.found and not known.probed:
            self.require("2 half", value >= (known.found[MEMORY] - 68) / 2, *facts)

    def _judge_agent(self, vm, known, resource, value):
        size, facts = vm[resource], (resource, value, vm)
        self.require("1 boot", self.now_s - known.booted_s >= 300, *facts)
        self.require("6", known.pins.get(resource, 0) <= self.now_s, *facts)
        if value < size and known.probed:
            heard = [vm[key] for key in ("throughput", "response_ms") if key in vm]
            self.require("7 probe", any(figure >= 0 for figure in heard), *facts)
        last = known.unheeded.get(resource)
        if last and last[:2] == (value > size, size) and value != size:
            wait_s = INTERVAL_S * min(2 ** last[2], 64)
            self.require("5", self.now_s - last[3] >= wait_s, last, *facts)


def believable(vm):
    return 0 < vm[MEMORY] < 10**6 and vm[VCPUS] > 0
