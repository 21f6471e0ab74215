"""Steps or types a VM's new size, and shows the verdict and predicted effect before it is sent."""

from collections.abc import Callable
from dataclasses import replace

from engine.changes import Effect
from engine.commands import Reply, SetSize
from engine.samples import Resource
from engine.snapshot import VmView
from vconf_tui.drawing.inks import Ink
from vconf_tui.drawing.lines import Line, key_hints, shorten
from vconf_tui.screens.dialogs import Dialog, edited
from vconf_tui.sizes import parse_size
from vconf_tui.wording import duration, effect, figure, size

PIN_CHOICES_S = (None, 900.0, 3600.0, 8 * 3600.0, 86400.0)
_STEPS = {Resource.MEMORY: 256, Resource.VCPUS: 1, Resource.WEIGHT: 64}
_DIRECTIONS = dict.fromkeys(("up", "k", "plus"), 1) | dict.fromkeys(("down", "j", "minus"), -1)


def pin_term(pin_s: float | None) -> str:
    return "until released" if pin_s is None else f"for {duration(pin_s)}"


class SizeDialog(Dialog):
    """Opens on the present or pending size, so Enter alone changes nothing."""

    def __init__(
        self,
        vm: VmView,
        resource: Resource,
        ask: Callable[[SetSize, Callable[[Reply], None]], None],
        submit: Callable[[SetSize], None],
        weight_per_vcpu: bool,
    ) -> None:
        per_vcpu = " per vCPU" if weight_per_vcpu and resource is Resource.WEIGHT else ""
        self.title = f"Set {resource.label}{per_vcpu} of {shorten(vm.name, 36)}"
        self._vm, self._resource, self._ask, self._submit = vm, resource, ask, submit
        self._old = vm.pending.get(resource) or vm.size(resource)
        self._text = str(self._old)
        self._typing = False
        self._pin = 0
        self._verdict: Reply | None = None

    def lines(self) -> list[Line]:
        vm, verdict = self._vm, self._verdict
        predicted = verdict.predicted if verdict else None
        typed = [(self._text, Ink.STRONG), (" ", Ink.CURSOR)]
        try:
            value = parse_size(self._resource, self._text)
            note = size(self._resource, value).removeprefix(self._text).strip(), Ink.FAINT
        except ValueError as error:
            note = str(error), Ink.BAD if self._text else Ink.FAINT
        if verdict is None:
            said = "step with up and down, or type a value" if self._unchanged() else "", Ink.FAINT
        elif verdict.needs_confirmation:
            said = verdict.message, Ink.WARN
        else:
            said = verdict.message, Ink.GOOD if verdict.ok else Ink.BAD
        return [
            [("Change     ", Ink.FAINT), (f"{self._old} -> ", Ink.PLAIN), *typed, note],
            [("Now        ", Ink.FAINT), (self._usage(), Ink.PLAIN)],
            [
                ("Measured   ", Ink.FAINT),
                (effect(Effect(vm.response_ms, vm.throughput)), Ink.PLAIN),
            ],
            [("Predicted  ", Ink.FAINT), (effect(predicted), Ink.ESTIMATE)],
            [("Pin        ", Ink.FAINT), (pin_term(PIN_CHOICES_S[self._pin]), Ink.PLAIN)],
            [],
            [said],
        ]

    def hints(self) -> Line:
        return key_hints(("▲▼", "step"), ("tab", "pin time"), ("enter", "apply"), ("esc", "cancel"))

    def press(self, key: str, character: str | None) -> None:
        if key == "tab":
            self._pin = (self._pin + 1) % len(PIN_CHOICES_S)
        elif key == "enter":
            if command := self._command():
                self.closed = True
                if not self._unchanged():
                    self._submit(command)
        elif key in _DIRECTIONS:
            self._typing = False
            self._change_to(str(self._stepped(_DIRECTIONS[key])))
        elif character:
            kept = self._text if self._typing or key == "backspace" else ""
            self._typing = True
            self._change_to(edited(kept, key, character)[:16])

    def _usage(self) -> str:
        vm = self._vm
        if self._resource is Resource.MEMORY:
            used = (
                "use unknown"
                if vm.used_memory_mib is None
                else f"uses {vm.used_memory_mib:.0f} MiB"
            )
            return f"{used}; at most {vm.max_memory_mib} MiB"
        return f"uses {figure(vm.cpu_use, 1)} of {vm.vcpus} vCPUs; at most {vm.max_vcpus}"

    def _command(self) -> SetSize | None:
        try:
            value = parse_size(self._resource, self._text)
        except ValueError:
            return None
        return SetSize(self._vm.name, self._resource, value, PIN_CHOICES_S[self._pin])

    def _unchanged(self) -> bool:
        return (command := self._command()) is not None and command.value == self._old

    def _stepped(self, direction: int) -> int:
        step = _STEPS[self._resource]
        value = command.value if (command := self._command()) else self._old
        stepped = (value // step + 1) * step if direction > 0 else (value - 1) // step * step
        limits = {Resource.MEMORY: self._vm.max_memory_mib, Resource.VCPUS: self._vm.max_vcpus}
        return min(stepped, limits.get(self._resource, stepped)) if stepped > 0 else value

    def _change_to(self, text: str) -> None:
        self._text, self._verdict = text, None

        def show(verdict: Reply) -> None:
            if self._text == text:
                self._verdict = verdict

        if (command := self._command()) and not self._unchanged():
            self._ask(replace(command, preview=True), show)
