"""Makes docs/screenshot.png from the demo, running in tmux: python -m tests.console.screenshot"""

import tempfile
import time
from pathlib import Path

from tests.console.picture import draw_capture
from tests.console.tmux import Tmux

WIDTH, HEIGHT = 132, 34
DEMO_S = 39
PICTURE = Path(__file__).parents[2] / "docs" / "screenshot.png"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as state, Tmux(WIDTH, HEIGHT) as tmux:
        tmux.launch("--profile", "demo", "--seed", 1, "--state-dir", state)
        tmux.press("j")
        time.sleep(DEMO_S)
        picture = draw_capture(tmux.screen(colours=True), WIDTH, HEIGHT)
    picture.save(PICTURE, optimize=True)
