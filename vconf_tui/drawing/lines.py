"""Lines of inked text. Nothing here is markup, and `fit` spells out control characters."""

import re
from collections.abc import Iterable, Sequence

from rich.cells import cell_len, chop_cells, set_cell_size

from engine.text import printable
from vconf_tui.drawing.inks import Ink

Span = tuple[str, Ink]
Line = list[Span]

GAP: Span = (" ", Ink.PLAIN)
_WORDS = re.compile(r"\S+\s*|\s+")


def text_width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def width_of(line: Iterable[Span]) -> int:
    return sum(text_width(printable(text)) for text, _ in line)


def plain(line: Iterable[Span]) -> str:
    return "".join(text for text, _ in line)


def shorten(name: str, width: int) -> str:
    """Cut out the middle: VMs' names tend to differ at their ends."""
    name = printable(name)
    if text_width(name) <= width:
        return name
    tail = set_cell_size(name[::-1], (width - 1) // 3)[::-1]
    return f"{set_cell_size(name, width - 1 - text_width(tail))}…{tail}"


def fit(line: Iterable[Span], width: int, *, right: bool = False) -> Line:
    """Exactly `width` cells: padded, or cut with an ellipsis."""
    fitted: Line = []
    room = width
    for raw, ink in line:
        text = printable(raw)
        cells = text_width(text)
        if cells > room:
            if room <= 0 and fitted:
                text, ink = fitted.pop()
                room = text_width(text)
            return [*fitted, (set_cell_size(text, room - 1) + "…", ink)] if room > 0 else fitted
        if text:
            fitted.append((text, ink))
            room -= cells
    padding = [(" " * room, Ink.PLAIN)] if room > 0 else []
    return padding + fitted if right else fitted + padding


def spread(left: Line, right: Line, width: int, filler: Span = GAP) -> Line:
    """`left` and `right` at the two ends. When room is short, `left` gives way."""
    room = width - width_of(right)
    spare = room - width_of(left)
    if spare < 0:
        return fit([*fit(left, room), *right], width)
    return fit([*left, (filler[0] * spare, filler[1]), *right], width)


def wrap(line: Line, width: int, indent: int = 0) -> list[Line]:
    if width_of(line) <= width or width <= indent + 1:
        return [line]
    lines: list[Line] = [[]]
    used = 0
    for text, ink in line:
        for word in _WORDS.findall(printable(text)):
            for piece in chop_cells(word, width - indent):
                if used + text_width(piece.rstrip()) > width:
                    lines.append([(" " * indent, Ink.PLAIN)])
                    used = indent
                kept = piece if used + text_width(piece) <= width else piece.rstrip()
                lines[-1].append((kept, ink))
                used += text_width(piece)
    return lines


def wrap_all(lines: Iterable[Line], width: int, indent: int = 2) -> list[Line]:
    return [part for line in lines for part in wrap(line, width, indent)]


def joined(parts: Iterable[Line], separator: Span) -> Line:
    line: Line = []
    for part in parts:
        line += [separator, *part] if line and part else part
    return line


def inked(line: Iterable[Span], ink: Ink) -> Line:
    return [(plain(line), ink)]


def key_hints(*keys_and_labels: tuple[str, str]) -> Line:
    hints = ([(key, Ink.KEY), (f" {label}", Ink.FAINT)] for key, label in keys_and_labels)
    return joined(hints, ("  ", Ink.PLAIN))


def framed(
    title: Line,
    body: Sequence[Line],
    width: int,
    height: int,
    *,
    corner: Line | None = None,
    foot: Line | None = None,
    ink: Ink = Ink.FRAME,
    fitted: bool = False,
) -> list[Line]:
    """A box whose inside is `width - 4` by `height - 2`; `fitted` lines are that wide already."""

    def edge(ends: str, left: Line, right: Line | None) -> Line:
        labels = ([GAP, *label, GAP] if label else [] for label in (left, right))
        middle = spread(next(labels), next(labels), width - 4, ("─", ink))
        return [(f"{ends[0]}─", ink), *middle, (f"─{ends[1]}", ink)]

    rows = [*body[: height - 2], *[fit([], width - 4)] * (height - 2 - len(body))]
    inside = [[("│ ", ink), *(row if fitted else fit(row, width - 4)), (" │", ink)] for row in rows]
    return [edge("╭╮", title, corner), *inside, edge("╰╯", [], foot)]
