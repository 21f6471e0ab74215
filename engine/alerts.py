"""Conditions that need a person: found each step, told once when they begin."""

import logging
from collections.abc import Iterator, Mapping

from engine.ledger import SETTLING_MIB
from engine.lifecycle import is_held
from engine.observation import Observation, VmObservation
from engine.rescue import reports_lost
from engine.samples import Role, VmState
from engine.scoring import Scoreboard, Standing
from engine.settings import suggestion
from engine.snapshot import Alert
from engine.text import printable
from engine.watcher import Watcher

log = logging.getLogger("vconf")

LASTING_STEPS = 3
MOST_HINTS = 20

Condition = tuple[str, str | None, str]  # kind, VM, message


class Alerts:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._streaks: dict[tuple[str, str | None], int] = {}
        self._hints: dict[str, str] = {}
        self._of_step: list[Condition] = []
        self._active: dict[tuple[str, str | None], Alert] = {}
        self._announced: set[tuple[str, str | None]] = set()

    @property
    def active(self) -> tuple[Alert, ...]:
        return tuple(self._active.values())

    def note_step(
        self,
        observation: Observation,
        board: Scoreboard,
        host_too_small: bool,
        probe_problems: Mapping[str, str],
    ) -> None:
        troubles = [
            condition
            for vm in observation.guests
            if vm.sample.state is VmState.RUNNING
            for condition in self._troubles(vm, board.standings[vm.name], probe_problems)
        ]
        self._streaks = {
            (kind, vm): self._streaks.get((kind, vm), 0) + 1 for kind, vm, _ in troubles
        }
        self._of_step = [each for each in troubles if self._streaks[each[:2]] >= LASTING_STEPS]
        if host_too_small:
            message = "the host is too small to meet every SLA; VMs are served by priority"
            self._of_step.append(("too-small", None, message))

    def update(self, problems: Mapping[str, str | None]) -> None:
        """`problems` are those of vconf's own parts, by kind."""
        earlier, self._active = self._active, {}
        own = [(kind, None, message) for kind, message in problems.items() if message]
        for kind, vm, message in (*self._of_step, *self._of_host(), *self._of_guests(), *own):
            since_s = earlier[kind, vm].since_s if (kind, vm) in earlier else self._watcher.now_s
            self._active[kind, vm] = Alert(kind, vm, message, since_s)

    def announce(self) -> list[Alert]:
        """Log and return the alerts that have begun since the last call."""
        begun = [alert for key, alert in self._active.items() if key not in self._announced]
        self._announced = set(self._active)
        for alert in begun:
            log.warning("%s", printable(alert.message))
        return begun

    def _troubles(
        self, vm: VmObservation, standing: Standing, probe_problems: Mapping[str, str]
    ) -> Iterator[Condition]:
        name = vm.name
        if standing.late:
            trouble = "keeps missing its SLA" if standing.score.penalty else "has stopped serving"
            yield "sla", name, f"{name} {trouble}"
        if standing.probe_down:
            yield (
                "probe",
                name,
                f"{name}'s probe is silent: {probe_problems.get(name, 'no figures')}",
            )
        if vm.swapping:
            allowed_mib = self._watcher.profile.settings_for(name).max_memory_mib
            most_mib = min(vm.sample.max_memory_mib, allowed_mib or vm.sample.max_memory_mib)
            if vm.sample.memory_mib >= most_mib - SETTLING_MIB:
                yield (
                    "limit",
                    name,
                    f"{name} swaps at its limit of {most_mib} MiB, which is too low",
                )

    def _of_host(self) -> Iterator[Condition]:
        watcher, sample = self._watcher, self._watcher.sample
        if watcher.error:
            yield "unreadable", None, f"the host cannot be read: {watcher.error}"
        if notices := [each for each in (sample.read_only_reason, *sample.warnings) if each]:
            yield "host", None, "; ".join(notices)
        if watcher.store.problem:
            yield "store", None, watcher.store.problem
        if watcher.store.damage:
            yield "damage", None, watcher.store.damage
        for name, record in watcher.ledger.records.items():
            if is_held(record, watcher.now_s) and record.held_memory_mib:
                yield "gone", name, f"{name} has gone; its memory is kept for an hour"
            elif record.gone_s is not None and name in watcher.profile.vm:
                yield "gone", name, f"{name} has gone"
        names = [vm.name for vm in sample.vms]
        for name in sorted(watcher.profile.vm.keys() - set(names)):
            if name not in watcher.ledger.records:
                # The search for a near name is too slow to repeat for every sample.
                if name not in self._hints:
                    few = len(self._hints) < MOST_HINTS
                    self._hints[name] = suggestion(name, names if few else [])
                yield "profile", name, f"[vm.{name}] matches no VM; {self._hints[name]}"

    def _of_guests(self) -> Iterator[Condition]:
        watcher = self._watcher
        for vm in watcher.sample.vms:
            record = watcher.ledger.records[vm.name]
            for resource, request in record.requests.items():
                if request.overdue and vm.size(resource) != request.value:
                    progress = f"{vm.size(resource)}, not the {request.value} requested"
                    yield "stuck", vm.name, f"{vm.name} is stuck: {resource.label} {progress}"
            if watcher.ledger.booting(record, watcher.now_s):
                if record.found_is_final and vm.role is Role.GUEST:  # so it has run before
                    yield "rebooted", vm.name, f"{vm.name} has rebooted; left alone for now"
            elif reports_lost(record, watcher.now_s, watcher.profile.interval_s):
                yield "reports", vm.name, f"{vm.name}'s memory reports have stopped"
