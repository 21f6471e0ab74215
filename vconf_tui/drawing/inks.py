"""What a piece of text means, and how each theme shows that."""

from enum import Enum, auto
from functools import cache

from rich.style import Style
from textual.theme import Theme


class Ink(Enum):
    PLAIN = auto()
    STRONG = auto()
    FAINT = auto()
    FRAME = auto()
    ACCENT = auto()
    KEY = auto()
    GOOD = auto()
    WARN = auto()
    BAD = auto()
    POWER = auto()
    ESTIMATE = auto()
    CURSOR = auto()
    GOOD_BADGE = auto()
    WARN_BADGE = auto()
    BAD_BADGE = auto()
    ACCENT_BADGE = auto()

    __hash__ = object.__hash__  # Enum's own is Python code, and this is the drawing's hot path


DARK, LIGHT, TERMINAL = "vconf-dark", "vconf-light", "ansi-dark"

# Members of the 256-colour set, which is all that tmux passes on by default.
_COLOURS = {
    "paper": ("#121212", "#ffffff", "default"),
    "text": ("#d0d0d0", "#262626", "default"),
    "faint": ("#8a8a8a", "#6c6c6c", "default"),
    "frame": ("#4e4e4e", "#b2b2b2", "blue"),
    "accent": ("#5fafff", "#005faf", "cyan"),
    "good": ("#87d787", "#008700", "green"),
    "warn": ("#ffd75f", "#af5f00", "yellow"),
    "bad": ("#ff5f5f", "#d70000", "red"),
    "power": ("#d787ff", "#8700af", "magenta"),
}
_STYLES = {
    Ink.PLAIN: "{text}",
    Ink.STRONG: "bold {text}",
    Ink.FAINT: "{faint}",
    Ink.FRAME: "{frame}",
    Ink.ACCENT: "{accent}",
    Ink.KEY: "bold {accent}",
    Ink.GOOD: "{good}",
    Ink.WARN: "{warn}",
    Ink.BAD: "bold {bad}",
    Ink.POWER: "{power}",
    Ink.ESTIMATE: "{power}",
    Ink.CURSOR: "bold reverse {accent}",
    Ink.GOOD_BADGE: "bold reverse {good}",
    Ink.WARN_BADGE: "bold reverse {warn}",
    Ink.BAD_BADGE: "bold reverse {bad}",
    Ink.ACCENT_BADGE: "bold reverse {accent}",
}
FILLED = {ink for ink, style in _STYLES.items() if "reverse" in style}  # their spaces show


def _colours(theme_name: str) -> dict[str, str]:
    column = (DARK, LIGHT, TERMINAL).index(theme_name)
    return {role: choices[column] for role, choices in _COLOURS.items()}


@cache
def styles_of(theme_name: str) -> dict[Ink, Style]:
    colours = _colours(theme_name)
    return {
        ink: Style.parse(f"{style} on {{paper}}".format_map(colours))
        for ink, style in _STYLES.items()
    }


def textual_theme(name: str) -> Theme:
    """The same colours, for Textual's own widgets."""
    colours = _colours(name)
    return Theme(
        name,
        primary=colours["accent"],
        accent=colours["warn"],
        foreground=colours["text"],
        background=colours["paper"],
        surface=colours["paper"],
        dark=name == DARK,
        variables={
            "block-cursor-blurred-background": colours["accent"],
            "block-cursor-blurred-foreground": colours["paper"],
        },
    )
