"""What was changed, advised or refused, and why; and the alerts."""

from collections.abc import Iterator
from itertools import islice

from engine.changes import Actor, Change
from vconf_tui.drawing.inks import Ink
from vconf_tui.drawing.lines import GAP, Line, framed, key_hints, shorten, wrap, wrap_all
from vconf_tui.view import View
from vconf_tui.wording import clock, effect, move, outcome

_INDENT = 9  # past the time


def draw_decisions(view: View, width: int, height: int) -> list[Line]:
    entries = (line for entry in _entries(view) for line in wrap(entry, width - 4, _INDENT))
    body = list(islice(entries, height)) or [[("nothing has been changed yet", Ink.FAINT)]]
    hints = [("l", "all")]
    if view.snapshot.advice and view.can_write:
        hints = [("a", "accept"), ("x", "reject"), ("A", "accept all"), *hints]
    return framed([("Decisions", Ink.STRONG)], body, width, height, foot=key_hints(*hints))


def draw_log(view: View, width: int, height: int) -> list[Line]:
    snapshot = view.snapshot
    alerts = [
        [_time(view, alert.since_s), ("ALERT   ", Ink.BAD), (alert.message, Ink.PLAIN)]
        for alert in snapshot.alerts
    ]
    stale = [[("STALE ", Ink.BAD), (view.stale_reason, Ink.PLAIN)]] if view.stale_reason else []
    body = wrap_all([*stale, *alerts, *_entries(view, predictions=True)], width - 4, _INDENT)
    body = body or [[("no alerts, and nothing has been changed yet", Ink.FAINT)]]
    return scrolled(view, "Alerts and decisions, newest first", body, width, height)


def scrolled(view: View, title: str, body: list[Line], width: int, height: int) -> list[Line]:
    page = height - 2
    view.scroll = max(min(view.scroll, len(body) - page), 0)
    below = len(body) - page - view.scroll
    foot = [(f"▼ {below} more", Ink.ACCENT)] if below > 0 else None
    return framed([(title, Ink.STRONG)], body[view.scroll :], width, height, foot=foot)


def _entries(view: View, predictions: bool = False) -> Iterator[Line]:
    advice = view.snapshot.advice
    past = (change for change in reversed(view.snapshot.recent_changes) if change not in advice)
    for change in (*advice, *past):
        line = _entry(view, change)
        if predictions and change.predicted:
            line.append((f" (predicted {effect(change.predicted)})", Ink.FAINT))
        yield line


def _time(view: View, time_s: float) -> tuple[str, Ink]:
    return f"{clock(time_s, view.snapshot.virtual_clock)} ", Ink.FAINT


def _entry(view: View, change: Change) -> Line:
    if change.applied:
        ink = Ink.GOOD if change.actor is Actor.AGENT else Ink.ACCENT
    else:
        ink = Ink.BAD if change.refusal else Ink.WARN
    return [
        _time(view, change.time_s),
        (f"{outcome(change):<8}", ink),
        (shorten(change.vm, 24), Ink.STRONG),
        GAP,
        (move(change), Ink.PLAIN),
        (f": {change.refusal or change.reason}", Ink.FAINT),
    ]
