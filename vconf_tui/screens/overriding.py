"""The keys that send commands to the controller."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar

from textual.binding import BindingType

from engine.changes import Change, change_to_undo
from engine.commands import (
    AnswerAdvice,
    Command,
    Connection,
    PauseAgent,
    PinVm,
    Reply,
    Restore,
    SetMode,
    SetSize,
    StepNow,
    Undo,
    UnpinVm,
)
from engine.errors import VconfError
from engine.modes import Mode
from engine.samples import Resource
from engine.snapshot import VmView
from vconf_tui.drawing.inks import Ink
from vconf_tui.drawing.lines import Line, shorten
from vconf_tui.screens.browsing import BrowsingScreen
from vconf_tui.screens.dialogs import Confirm, Menu
from vconf_tui.screens.painted import key
from vconf_tui.screens.size_dialog import PIN_CHOICES_S, SizeDialog, pin_term
from vconf_tui.view import View
from vconf_tui.wording import effect, move

_VM, _AGENT = "Change the selected VM", "Steer the agent"
VM_KEYS = (
    key("m", "resize('memory_mib')", "memory", "Set its memory", _VM),
    key("c,v", "resize('vcpus')", "vCPUs", "Set its vCPUs", _VM, "c"),
    key("w", "resize('weight')", "weight", "Set its weight", _VM),
    key("p", "pin", "pin", "Pin it at its size", _VM),
    key("P", "unpin", "release", "Release its pins", _VM),
    key("u", "undo", "undo", "Undo its latest change", _VM),
    key("a", "accept", "accept", "Accept the advice for it", _VM),
    key("x", "reject", "reject", "Reject the advice for it", _VM),
)
HOST_KEYS = (
    key("A", "accept_all", "accept all", "Accept all advice", _AGENT),
    key("X", "reject_all", "reject all", "Reject all advice", _AGENT),
    key("space", "pause", "pause", "Pause or resume the agent", _AGENT),
    key("n", "step_now", "step", "Step now", _AGENT),
    key("R", "restore", "restore", "Restore the found sizes", _AGENT),
)
MODE_KEY = key("M", "mode", "mode", "Mode: watch, advise, auto", _AGENT)
OVERRIDE_KEYS = (*VM_KEYS, *HOST_KEYS, MODE_KEY)
_WRITING = {binding.action.partition("(")[0] for binding in (*VM_KEYS, *HOST_KEYS)}
_MODES = {
    "w": (Mode.WATCH, "never writes to a VM"),
    "d": (Mode.ADVISE, "proposes changes; only your keys write"),
    "a": (Mode.AUTO, "the agent re-sizes VMs by itself"),
}
MAX_ADVICE_LISTED = 6


class OverridingScreen(BrowsingScreen):
    BINDINGS: ClassVar[list[BindingType]] = [*OVERRIDE_KEYS]

    def __init__(self, view: View, connection: Connection) -> None:
        super().__init__(view)
        self.connection = connection
        self._in_order = asyncio.Lock()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action.partition("(")[0] in _WRITING:
            return self.view.can_write
        return action != "mode" or not self.view.read_only

    def action_resize(self, name: str) -> None:
        resource = Resource(name)
        if vm := self._target():
            if resource in vm.fixed:
                self.say(
                    f"{vm.name}: {resource.label} is fixed: {vm.fixed[resource]}", problem=True
                )
            else:
                per_vcpu = self.view.snapshot.weight_per_vcpu
                self.ask(SizeDialog(vm, resource, self._request, self._send, per_vcpu))

    def action_pin(self) -> None:
        if vm := self._target():
            choices = {
                str(number): (pin_term(pin_s), partial(self._send, PinVm(vm.name, pin_s=pin_s)))
                for number, pin_s in enumerate(PIN_CHOICES_S, 1)
            }
            self.ask(Menu(f"Pin {shorten(vm.name, 36)} at its size", choices))

    def action_unpin(self) -> None:
        if vm := self._target():
            self._send(UnpinVm(vm.name))

    def action_undo(self) -> None:
        if (vm := self._target()) is None:
            return
        if (made := change_to_undo(self.view.snapshot.recent_changes, vm.name)) is None:
            self.say(f"{vm.name} has no recent change to undo")
            return

        def undo() -> None:
            if change_to_undo(self.view.snapshot.recent_changes, vm.name) == made:
                self._send(Undo(vm.name))
            else:
                self.say(f"{vm.name} has changed again; nothing was undone", problem=True)

        back = replace(made, old=made.new, new=made.old, predicted=None)
        back = replace(back, reason=f"undoes ({made.actor}): {made.reason}")
        self.ask(Confirm("Undo", _described(back), "Undo", undo))

    def action_accept(self) -> None:
        if vm := self._target():
            self._answer_advice(True, vm.name)

    def action_reject(self) -> None:
        if vm := self._target():
            self._answer_advice(False, vm.name)

    def action_accept_all(self) -> None:
        self._answer_advice(True, None)

    def action_reject_all(self) -> None:
        self._answer_advice(False, None)

    def action_pause(self) -> None:
        self._send(PauseAgent(not self.view.snapshot.paused))

    def action_step_now(self) -> None:
        self._send(StepNow())

    def action_restore(self) -> None:
        text = "Put every VM back to the size at which vconf found it, and leave auto mode?"
        self._confirm("Restore", text, "Restore", Restore())

    def action_mode(self) -> None:
        choices = {
            letter: (f"{mode:<7} {meaning}", partial(self._switch_to, mode))
            for letter, (mode, meaning) in _MODES.items()
        }
        self.ask(Menu("Mode", choices, list(Mode).index(self.view.snapshot.mode)))

    def _switch_to(self, mode: Mode) -> None:
        if mode is Mode.AUTO and self.view.snapshot.mode is not Mode.AUTO:
            text = (
                "The agent will change memory, vCPUs and weights without asking. Pins still hold."
            )
            self._confirm(f"Mode: {self.view.snapshot.mode} -> auto", text, "Switch", SetMode(mode))
        else:
            self._send(SetMode(mode))

    def _target(self) -> VmView | None:
        if not self.shows_selection:
            self.say("select a VM first")
            return None
        return self.view.selected

    def _advice_for(self, name: str | None) -> list[Change]:
        return [each for each in self.view.snapshot.advice if name in (None, each.vm)]

    def _answer_advice(self, accept: bool, name: str | None) -> None:
        advice = self._advice_for(name)
        if not advice:
            others = "; A accepts the advice for other VMs" if self.view.snapshot.advice else ""
            self.say(f"no advice is waiting for {name or 'any VM'}{others}")
            return

        def send() -> None:
            # A step may have passed meanwhile. If it gave the same advice, the answer stands.
            newest = self._advice_for(name)
            same = [(c.vm, move(c)) for c in newest] == [(c.vm, move(c)) for c in advice]
            self._send(AnswerAdvice(accept, name, (newest if same else advice)[0].time_s))

        if not accept:
            send()
            return
        lines = 3 if len(advice) <= 3 else 1
        body = [line for each in advice[:MAX_ADVICE_LISTED] for line in _described(each)[:lines]]
        if len(advice) > MAX_ADVICE_LISTED:
            body.append([(f"and {len(advice) - MAX_ADVICE_LISTED} more, listed by l", Ink.FAINT)])
        self.ask(Confirm("Accept advice", body, "Accept", send))

    def _confirm(self, title: str, text: str, verb: str, command: Command) -> None:
        self.ask(Confirm(title, [[(text, Ink.PLAIN)]], verb, partial(self._send, command)))

    def _send(self, command: Command) -> None:
        def tell(reply: Reply) -> None:
            askable = reply.needs_confirmation and self.dialog is None
            if askable and isinstance(command, SetSize | Undo | Restore):
                insisted = replace(command, confirmed=True)
                self._confirm("Past the safe limits", reply.message, "Do it anyway", insisted)
            else:
                self.say(reply.message, problem=not reply.ok)

        self.say("sending…")
        self._request(command, tell)

    def _request(self, command: Command, answered: Callable[[Reply], None]) -> None:
        async def exchange() -> None:
            async with self._in_order:
                try:
                    reply = await self.connection.send(command)
                except VconfError as error:
                    reply = Reply(False, str(error))
            if not (isinstance(command, SetSize) and command.preview):
                self.say("")
            answered(reply)
            self.repaint()

        self.run_worker(exchange())


def _described(change: Change) -> list[Line]:
    lines: list[Line] = [
        [(shorten(change.vm, 28), Ink.KEY), (f" {move(change)}", Ink.STRONG)],
        [(f"  {change.reason}", Ink.PLAIN)],
    ]
    if change.predicted:
        lines.append([("  predicted ", Ink.FAINT), (effect(change.predicted), Ink.ESTIMATE)])
    return lines
