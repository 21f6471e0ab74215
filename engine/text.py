"""Outside text, made safe to show."""


def printable(text: str) -> str:
    """Spell out control and direction characters: ESC becomes the four letters `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
