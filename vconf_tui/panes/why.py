"""Why the agent moved the selected VM, held it still, or may not touch it."""

from engine.changes import Alternative
from engine.snapshot import Snapshot, VmView
from vconf_tui.drawing.inks import Ink
from vconf_tui.drawing.lines import Line, fit, framed, key_hints, shorten, text_width, wrap_all
from vconf_tui.view import View
from vconf_tui.wording import ago, effect, figure, move, pins, size

_LABEL_WIDTH = 9


def draw_why(view: View, width: int, height: int) -> list[Line]:
    body = why_lines(view, width)
    hint = key_hints(("enter", "more" if len(body) > height - 2 else "plots"))
    body += _past(view, height - 2 - len(body))
    return framed(_title(view, width), body, width, height, foot=hint)


def draw_why_in_full(view: View, width: int, height: int) -> list[Line]:
    body = why_lines(view, width, in_full=True)
    page = height - 2
    body += _past(view, page - len(body))
    view.scroll = max(min(view.scroll, len(body) - page), 0)
    hint = key_hints(("pgdn", "more")) if len(body) > page + view.scroll else None
    corner = [(f"{view.cursor + 1}/{len(view.rows)}", Ink.FAINT)] if view.rows else None
    return framed(_title(view, width), body[view.scroll :], width, height, corner=corner, foot=hint)


def why_lines(view: View, width: int, *, in_full: bool = False) -> list[Line]:
    vm = view.selected
    if vm is None:
        return []
    facts = _facts(view.snapshot, vm)
    if in_full and shorten(vm.name, width - 16) != vm.name:
        facts.insert(0, _fact("Name", vm.name))
    lines = wrap_all(facts, width - 4, _LABEL_WIDTH)
    if in_full and vm.explanation and vm.explanation.alternatives:
        lines += _alternatives(vm.explanation.alternatives, width - 4)
    return lines or [_fact("Agent", "nothing to say yet", Ink.FAINT)]


def _past(view: View, rows: int) -> list[Line]:
    """The VM's latest changes, to fill the rows that are left."""
    snapshot, name = view.snapshot, view.selected and view.selected.name
    made = [each for each in snapshot.recent_changes if each.vm == name and each.applied]
    return [
        [
            *_fact("" if rank else "Changed", move(change)),
            (f", {ago(snapshot.time_s - change.time_s)}: {change.reason}", Ink.FAINT),
        ]
        for rank, change in enumerate(made[::-1][: max(rows, 0)])
    ]


def _title(view: View, width: int) -> Line:
    vm = view.selected
    return [(shorten(vm.name, width - 16), Ink.KEY)] if vm else [("no VM", Ink.FAINT)]


def _fact(label: str, text: str, ink: Ink = Ink.PLAIN) -> Line:
    return [(f"{label:<{_LABEL_WIDTH}}", Ink.FAINT), (text, ink)]


def _facts(snapshot: Snapshot, vm: VmView) -> list[Line]:
    facts = [_fact("" if i else "Held", note, Ink.WARN) for i, note in enumerate(vm.notes)]
    if vm.pending:
        wanted = (f"{kind.label} -> {size(kind, value)}" for kind, value in vm.pending.items())
        facts.append(_fact("Pending", f"{', '.join(wanted)}; not yet confirmed", Ink.WARN))
    if vm.pins:
        facts.append(_fact("Pinned", pins(vm, snapshot.time_s), Ink.ACCENT))
    for change in snapshot.advice:
        if change.vm == vm.name:
            facts.append(_fact("Advice", f"{move(change)}: {change.reason}", Ink.WARN))
    if explanation := vm.explanation:
        facts.append(_fact("Agent", explanation.summary))
        if explanation.predicted:
            actual = effect(explanation.actual) if explanation.actual else "not yet measured"
            facts.append(
                _fact("Effect", f"predicted {effect(explanation.predicted)}; actual {actual}")
            )
    for reason in dict.fromkeys(vm.fixed.values()):
        if not any(reason in note for note in vm.notes):
            kinds = ", ".join(kind.label for kind, why in vm.fixed.items() if why == reason)
            facts.append(_fact("Fixed", f"{kinds}: {reason}"))
    return facts


def _alternatives(alternatives: tuple[Alternative, ...], width: int) -> list[Line]:
    move_width = min(max(text_width(each.move) for each in alternatives), width - 40)
    return [
        [
            *_fact("" if rank else "Weighed", ""),
            *fit([(each.move, Ink.PLAIN)], move_width),
            ("  Q ", Ink.FAINT),
            (f"{figure(each.q_value, 3):>6}", Ink.STRONG),
            (f"  {effect(each.predicted)}" if each.predicted else "", Ink.FAINT),
        ]
        for rank, each in enumerate(alternatives)
    ]
