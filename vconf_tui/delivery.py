"""Sends a shell's commands to the host's controller, opening one briefly if none runs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import anyio

from engine.commands import Command, Connection, Reply, Restore, SetSize
from engine.errors import VconfError
from engine.profile import load_profile
from engine.remote.serving import ServedController, connect_without_agent
from engine.snapshot import Snapshot
from engine.text import printable
from vconf_tui.running import log_to_stderr, run_until_signal
from vconf_tui.wording import effect, size

CONFIRM_S = 15.0


def deliver(profile_name: str | None, state_dir: Path | None, commands: Sequence[Command]) -> None:
    profile = load_profile(profile_name)

    async def work() -> None:
        async with connect_without_agent(profile, state_dir) as controller:
            # Check them all first, so that a refusal does not leave a VM half changed.
            for command in commands:
                if isinstance(command, SetSize):
                    verdict = _accepted(await controller.send(replace(command, preview=True)))
                    if command.preview:
                        print(printable(_forecast(command, verdict)))
            writes = [each for each in commands if not (isinstance(each, SetSize) and each.preview)]
            for command in writes:
                print(printable(_accepted(await controller.send(command)).message), flush=True)
            if writes and isinstance(writes[0], SetSize | Restore):
                await _tell_pending(controller, getattr(writes[0], "vm", None))

    log_to_stderr()
    if not run_until_signal(work):
        raise VconfError("interrupted; `vconf status` shows the VMs' sizes")


def _accepted(reply: Reply) -> Reply:
    if reply.needs_confirmation:
        raise VconfError(f"{printable(reply.message)}\nno size was changed; add --yes to insist")
    if not reply.ok:
        raise VconfError(printable(reply.message))
    return reply


def _forecast(command: SetSize, verdict: Reply) -> str:
    wanted = f"{command.vm}: {command.resource.label} -> {size(command.resource, command.value)}"
    predicted = f"; predicted {effect(verdict.predicted)}" if verdict.predicted else ""
    return f"{wanted}: {verdict.message}{predicted}"


async def _tell_pending(controller: Connection, name: str | None) -> None:
    pending: list[str] = []
    if isinstance(controller, ServedController):
        await controller.controller.settle()
        pending = _pending(controller.snapshot(), name)
    else:
        with anyio.move_on_after(CONFIRM_S):
            async for snapshot in controller.snapshots():
                if not (pending := _pending(snapshot, name)):
                    break
    for request in pending:
        print(printable(f"{request} is pending: the host has not confirmed it yet"))


def _pending(snapshot: Snapshot, name: str | None) -> list[str]:
    return [
        f"{vm.name}: {resource.label} -> {size(resource, value)}"
        for vm in snapshot.vms
        if name in (None, vm.name)
        for resource, value in vm.pending.items()
    ]
