"""Conditions that need a person: found each step, told once when they begin."""

import json
import logging
import os
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import asdict

import anyio

from engine.profile import Profile
from engine.rescue import reports_lost
from engine.scoring import Scoreboard
from engine.settings import suggestion
from engine.snapshot import Alert
from engine.text import printable
from engine.watcher import Watcher

log = logging.getLogger("vconf")

LASTING_STEPS = 3
ON_ALERT_TIMEOUT_S = 30.0

Condition = tuple[str, str | None, str]  # kind, VM, message


class Alerts:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._streaks: dict[tuple[str, str], int] = {}
        self._of_step: list[Condition] = []
        self._active: dict[tuple[str, str | None], Alert] = {}

    @property
    def active(self) -> tuple[Alert, ...]:
        return tuple(self._active.values())

    def note_step(
        self, board: Scoreboard, host_too_small: bool, probe_problems: Mapping[str, str]
    ) -> None:
        self._streaks = {
            (kind, name): self._streaks.get((kind, name), 0) + 1
            for name, standing in board.standings.items()
            for kind, holds in (("sla", standing.late), ("probe", standing.probe_down))
            if holds
        }
        self._of_step = [
            (kind, name, f"{name} keeps missing its SLA")
            if kind == "sla"
            else (kind, name, f"{name}'s probe is silent: {probe_problems.get(name, 'no figures')}")
            for (kind, name), steps in self._streaks.items()
            if steps >= LASTING_STEPS
        ]
        if host_too_small:
            message = "the host is too small to meet every SLA; VMs are served by priority"
            self._of_step.append(("too-small", None, message))

    def update(self, power_problems: tuple[str, ...]) -> list[Alert]:
        """Returns the alerts that have just begun."""
        earlier, self._active = self._active, {}
        of_power = [("power", None, "; ".join(power_problems))] if power_problems else []
        for kind, vm, message in (*self._of_step, *self._of_host(), *self._of_guests(), *of_power):
            since_s = earlier[kind, vm].since_s if (kind, vm) in earlier else self._watcher.now_s
            self._active[kind, vm] = Alert(kind, vm, message, since_s)
        begun = [alert for key, alert in self._active.items() if key not in earlier]
        for alert in begun:
            log.warning("%s", printable(alert.message))
        return begun

    def _of_host(self) -> Iterator[Condition]:
        watcher, sample = self._watcher, self._watcher.sample
        if watcher.error:
            yield "unreadable", None, f"the host cannot be read: {watcher.error}"
        if notices := [each for each in (sample.read_only_reason, *sample.warnings) if each]:
            yield "host", None, "; ".join(notices)
        if trouble := watcher.store.problem or watcher.store.damage:
            yield "store", None, trouble
        names = [vm.name for vm in sample.vms]
        for name in sorted(watcher.profile.vm.keys() - set(names)):
            if name in watcher.ledger.records:
                yield "gone", name, f"{name} has gone"
            else:
                hint = suggestion(name, names) if 0 < len(names) <= 50 else "check its name"
                yield "profile", name, f"[vm.{name}] matches no VM; {hint}"

    def _of_guests(self) -> Iterator[Condition]:
        watcher = self._watcher
        for vm in watcher.sample.vms:
            record = watcher.ledger.records[vm.name]
            for resource, request in record.requests.items():
                if request.overdue:
                    progress = f"{vm.size(resource)}, not the {request.value} requested"
                    yield "stuck", vm.name, f"{vm.name} is stuck: {resource.label} {progress}"
            lost = reports_lost(record, watcher.now_s, watcher.profile.interval_s)
            if lost and not watcher.ledger.booting(record, watcher.now_s):
                yield "reports", vm.name, f"{vm.name}'s memory reports have stopped"


async def run_on_alert(profile: Profile, alert: Alert) -> None:
    """The alert reaches the command as data: in its environment, and as JSON on stdin."""
    assert profile.on_alert
    fields = {"KIND": alert.kind, "VM": alert.vm or "", "MESSAGE": alert.message}
    environment = {f"VCONF_ALERT_{key}": printable(value) for key, value in fields.items()}
    try:
        with anyio.fail_after(ON_ALERT_TIMEOUT_S):
            await anyio.run_process(
                profile.on_alert,
                input=json.dumps(asdict(alert)).encode() + b"\n",
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=profile.folder,
                env=os.environ | environment,
            )
    except subprocess.CalledProcessError as error:
        log.warning("on_alert exited with status %d", error.returncode)
    except (anyio.BrokenResourceError, BrokenPipeError):
        pass  # the command did not care for its stdin
    except OSError as error:
        log.warning("on_alert failed: %s", error.strerror or "it took too long")
