"""Figures, times and changes in words, for the console and the command line alike."""

import math
from datetime import datetime

from engine.changes import Actor, Change, Effect
from engine.samples import Resource
from engine.snapshot import VmView

UNKNOWN = "-"


def figure(value: float | None, digits: int = 0) -> str:
    if value is None or not math.isfinite(value):
        return UNKNOWN
    return f"{value:z.{digits}f}" if abs(value) < 100 else compact(value)


def compact(value: float | None) -> str:
    """In five characters or so: 0.25, 12, 9876, 123k."""
    if value is None or not math.isfinite(value):
        return UNKNOWN
    for limit, unit, suffix in ((1e4, 1, ""), (1e7, 1e3, "k"), (1e10, 1e6, "M")):
        if abs(value) < limit:
            return f"{round(value, 2):z.2g}" if abs(value) < 10 else f"{value / unit:.0f}{suffix}"
    return f"{value:.0e}"


def duration(seconds: float) -> str:
    """The two largest units: 45s, 2m05s, 3h, 2d04h."""
    whole = max(math.ceil(seconds), 0)
    for size, unit, part, part_unit in ((86400, "d", 3600, "h"), (3600, "h", 60, "m")):
        if whole >= size:
            rest = whole % size // part
            return f"{whole // size}{unit}" + (f"{rest:02}{part_unit}" if rest else "")
    minutes, rest = divmod(whole, 60)
    return f"{minutes}m" + (f"{rest:02}s" if rest else "") if minutes else f"{rest}s"


def ago(seconds: float) -> str:
    return "just now" if seconds < 1 else f"{duration(seconds)} ago"


def clock(time_s: float, virtual: bool, *, date: bool = False) -> str:
    """Local time or, on a virtual clock, the time since its start."""
    if not virtual and 0 <= time_s < 1e11:
        return datetime.fromtimestamp(time_s).strftime("%Y-%m-%d %H:%M:%S" if date else "%H:%M:%S")
    minutes, seconds = divmod(int(time_s), 60)
    return f"+{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def size(resource: Resource, value: int) -> str:
    return f"{value} MiB" if resource is Resource.MEMORY else str(value)


def move(change: Change) -> str:
    return f"{change.resource.label} {change.old} -> {size(change.resource, change.new)}"


def outcome(change: Change) -> str:
    if change.applied:
        return change.actor
    return "refused" if change.refusal else "advice"


def effect(value: Effect | None) -> str:
    known = () if value is None else ((value.response_ms, "ms"), (value.throughput, "req/s"))
    parts = [f"{compact(number)} {unit}" for number, unit in known if number is not None]
    return ", ".join(parts) or UNKNOWN


def pins(vm: VmView, now_s: float) -> str:
    terms: dict[str, list[Resource]] = {}
    for resource, pin in vm.pins.items():
        left = None if pin.until_s is None else duration(pin.until_s - now_s)
        term = f"for {left} more" if left else "until released"
        term += ", as it was changed outside vconf" if pin.actor is Actor.OUTSIDE else ""
        terms.setdefault(term, []).append(resource)
    return "; ".join(
        f"{', '.join(kind.label for kind in kinds)} {term}" for term, kinds in terms.items()
    )


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
