"""Draws a tmux capture as a terminal would. Needs the DejaVu Sans Mono font."""

from PIL import Image, ImageDraw, ImageFont
from rich.cells import cell_len
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

FONT_SIZE, CELL_WIDTH, CELL_HEIGHT, MARGIN = 20, 12, 24, 12
BRAILLE_DOTS = [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3)]


def draw_capture(capture: str, width: int, height: int) -> Image.Image:
    fonts = [ImageFont.truetype(f"DejaVuSansMono{end}.ttf", FONT_SIZE) for end in ("", "-Bold")]
    size = width * CELL_WIDTH + 2 * MARGIN, height * CELL_HEIGHT + 2 * MARGIN
    image = Image.new("RGB", size, (18, 18, 18))
    pen, console = ImageDraw.Draw(image), Console()
    for row, line in enumerate(Text.from_ansi(capture).split()):
        x, y = MARGIN, MARGIN + row * CELL_HEIGHT
        for text, style, _ in line.render(console):
            style = style or console.get_style("none")
            ink = style.color.get_truecolor(MONOKAI) if style.color else (208, 208, 208)
            paper = style.bgcolor.get_truecolor(MONOKAI, False) if style.bgcolor else (18, 18, 18)
            ink, paper = (paper, ink) if style.reverse else (ink, paper)
            pen.rectangle((x, y, x + cell_len(text) * CELL_WIDTH - 1, y + CELL_HEIGHT - 1), paper)
            for char in text:
                _draw_cell(pen, x, y, char, ink, fonts[bool(style.bold)])
                x += cell_len(char) * CELL_WIDTH
    return image


def _draw_cell(pen, x, y, char, ink, font):
    if not "\u2800" <= char <= "\u28ff":
        pen.text((x, y), char, ink, font)
        return
    for bit, (across, down) in enumerate(BRAILLE_DOTS):  # the font has no braille
        if ord(char) >> bit & 1:
            left, top = x + 1 + 6 * across, y + 1 + 6 * down
            pen.ellipse((left, top, left + 3, top + 3), ink)
