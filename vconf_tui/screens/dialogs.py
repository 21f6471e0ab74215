"""Questions that take over the keyboard.

They are plain objects fed each key in order, so keys typed ahead never land on the page behind.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

from vconf_tui.drawing.inks import Ink
from vconf_tui.drawing.lines import GAP, Line, key_hints

MAX_TYPED = 100


class Dialog(ABC):
    title = ""
    takes_letters = False  # otherwise q still quits
    in_footer = False
    closed = False

    @abstractmethod
    def lines(self) -> list[Line]: ...

    @abstractmethod
    def hints(self) -> Line: ...

    @abstractmethod
    def press(self, key: str, character: str | None) -> None: ...

    def cancel(self) -> None:
        self.closed = True


def edited(text: str, key: str, character: str | None) -> str:
    if key == "backspace":
        return text[:-1]
    if key == "ctrl+u":
        return ""
    return (text + character)[:MAX_TYPED] if character and character.isprintable() else text


class Confirm(Dialog):
    """Starts on Cancel."""

    def __init__(self, title: str, body: list[Line], verb: str, act: Callable[[], None]) -> None:
        self.title, self._body, self._verb, self._act = title, body, verb, act
        self._on_verb = False

    def lines(self) -> list[Line]:
        inks = (Ink.FAINT, Ink.CURSOR) if self._on_verb else (Ink.CURSOR, Ink.FAINT)
        return [*self._body, [], [("[ Cancel ]", inks[0]), GAP, (f"[ {self._verb} ]", inks[1])]]

    def hints(self) -> Line:
        return key_hints(("y", self._verb.lower()), ("esc", "cancel"))

    def press(self, key: str, character: str | None) -> None:
        if key in ("left", "right", "tab", "shift+tab", "h", "l"):
            self._on_verb = not self._on_verb
        elif key in ("y", "n", "enter"):
            self.closed = True
            if key == "y" or (key == "enter" and self._on_verb):
                self._act()


class Menu(Dialog):
    def __init__(
        self, title: str, choices: Mapping[str, tuple[str, Callable[[], None]]], start: int = 0
    ) -> None:
        """`choices` maps a key to its label and what it does."""
        self.title, self._choices, self._cursor = title, choices, start

    def lines(self) -> list[Line]:
        return [
            [(key, Ink.KEY), GAP, (f" {label} ", Ink.CURSOR if row == self._cursor else Ink.PLAIN)]
            for row, (key, (label, _)) in enumerate(self._choices.items())
        ]

    def hints(self) -> Line:
        return key_hints(("enter", "choose"), ("esc", "cancel"))

    def press(self, key: str, character: str | None) -> None:
        keys: Sequence[str] = list(self._choices)
        if key in ("up", "k", "down", "j"):
            self._cursor = (self._cursor + (1 if key in ("down", "j") else -1)) % len(keys)
        elif key == "enter" or key in keys:
            self.closed = True
            self._choices[keys[self._cursor] if key == "enter" else key][1]()


class Prompt(Dialog):
    """A line of text in the footer. `accept` raises ValueError to ask again."""

    takes_letters = in_footer = True

    def __init__(
        self,
        title: str,
        accept: Callable[[str], None],
        preview: Callable[[str], None] = lambda _: None,
        example: str = "",
    ) -> None:
        self._example = example
        self.title, self._accept, self._preview = title, accept, preview
        self._text = self._problem = ""

    def lines(self) -> list[Line]:
        example = "" if self._text or self._problem else self._example
        typed = [(self.title, Ink.KEY), (self._text, Ink.STRONG), (" ", Ink.CURSOR)]
        return [[GAP, *typed, GAP, (self._problem, Ink.BAD), (example, Ink.FAINT)]]

    def hints(self) -> Line:
        return [] if self._problem else [*key_hints(("enter", "done"), ("esc", "cancel")), GAP]

    def press(self, key: str, character: str | None) -> None:
        self._problem = ""
        if key != "enter":
            self._text = edited(self._text, key, character)
            self._preview(self._text)
            return
        try:
            self._accept(self._text)
            self.closed = True
        except ValueError as error:
            self._problem = str(error)

    def cancel(self) -> None:
        self._preview("")
        super().cancel()
