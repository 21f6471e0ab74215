"""The ASCII form, for the Linux console and locales that are not UTF-8."""

import locale
import os
import sys

from rich.cells import cell_len
from rich.segment import Segment
from textual.color import Color
from textual.filter import LineFilter

_BRAILLE = {0x2800 + dots: "*" for dots in range(256)}
_STAND_INS = _BRAILLE | str.maketrans(
    "╭╮╰╯┌┐└┘┤─━╌▔▀│▏▎▊▌▐■·…→▲▼▸▁▂▃▄▅▆▇█",
    "+++++++++-----||||||#.~>^v>__-=+*##",
)


def basic_terminal() -> bool:
    """The Linux console and serial lines have few glyphs and at most 16 colours."""
    return os.environ.get("TERM", "").startswith(("linux", "vt", "screen.linux"))


def wants_ascii() -> bool:
    # Python swaps the C locale for C.UTF-8 as it starts, and turns on its UTF-8 mode.
    swapped = sys.flags.utf8_mode and os.environ.get("LC_CTYPE") == "C.UTF-8"
    c_locale = bool(swapped) and "utf" not in os.environ.get("LANG", "").lower()
    return basic_terminal() or c_locale or locale.getencoding().lower() != "utf-8"


def to_ascii(text: str) -> str:
    """As wide as `text`. A letter with no stand-in becomes question marks, as in `ls`."""
    text = text.translate(_STAND_INS)
    if text.isascii():
        return text
    return "".join(char if char.isascii() else "?" * cell_len(char) for char in text)


class AsciiFilter(LineFilter):
    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [Segment(to_ascii(text), style) for text, style, _ in segments]
