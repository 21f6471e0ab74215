"""The footer of keys and the help page, both drawn from the screen's bindings."""

from itertools import groupby, zip_longest

from textual.binding import Binding

from vconf_tui.drawing.inks import Ink
from vconf_tui.drawing.lines import GAP, Line, fit, key_hints, spread, width_of, wrap_all
from vconf_tui.panes.decisions import scrolled
from vconf_tui.view import View

_COLUMN_WIDTH = 37
_TERMS = (
    ("!", "late: the response time is over the SLA, or the VM has gone silent"),
    ("?", "at risk: the response time is over 85% of the SLA"),
    ("1→2", "pending: requested, and not yet confirmed by the host"),
    ("*", "pinned: the agent leaves this resource alone"),
    ("▲▼", "advice to grow or shrink is waiting"),
    ("~", "estimated, not measured"),
    ("-", "unknown; stale figures turn grey under a STALE banner"),
    ("a/b", "in use / allocated, or response time / SLA"),
    ("penalty", "response time / SLA when the VM is late, else 0"),
    ("score", "throughput / reference throughput, less the penalty"),
    ("reward", "the geometric mean of the scores; -1 if any is not positive"),
)


def key_name(binding: Binding) -> str:
    return binding.key_display or binding.key


def footer_line(bindings: list[Binding], width: int) -> Line:
    """As many keys as fit, in their order. Help and quit always do."""
    always = [*key_hints(("?", "help"), ("q", "quit")), GAP]
    hints = [(key_name(binding), binding.description) for binding in bindings]
    while hints and width_of(key_hints(*hints)) + width_of(always) + 3 > width:
        hints.pop()
    return spread([GAP, *key_hints(*hints)], always, width)


def draw_help(view: View, width: int, height: int) -> list[Line]:
    described = [binding for binding in view.keys if binding.group]
    columns: list[list[Line]] = [[] for _ in range(max((width - 2) // (_COLUMN_WIDTH + 1), 1))]
    for group, bindings in groupby(described, key=lambda binding: binding.group):
        column = min(columns, key=len)
        column.append([(group.description if group else "", Ink.STRONG)])
        column += [[(f"{key_name(b):>9} ", Ink.KEY), (b.tooltip, Ink.PLAIN)] for b in bindings]
        column.append([])
    body = [
        [span for cell in row for span in fit(cell or [], _COLUMN_WIDTH + 1)]
        for row in zip_longest(*filter(None, columns))
    ]
    terms = [[(f"{term:>9} ", Ink.KEY), (meaning, Ink.PLAIN)] for term, meaning in _TERMS]
    body += [[("Marks and terms", Ink.STRONG)], *wrap_all(terms, width - 4, 10)]
    return scrolled(view, "Help", body, width, height)
