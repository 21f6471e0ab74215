"""Runs the console under Textual's Pilot."""

from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from tests.console.scenes import NoteTaker, snapshot
from vconf_tui.app import Console
from vconf_tui.options import Looks
from vconf_tui.screens.live import LiveScreen
from vconf_tui.view import View


class Seat:
    def __init__(self, pilot, controller):
        self.pilot, self.app, self.controller = pilot, pilot.app, controller

    @property
    def view(self):
        return self.app.screen.view

    @property
    def strips(self):
        return self.app.screen._compositor.render_strips()

    @property
    def text(self):
        return "\n".join(strip.text for strip in self.strips)

    def row(self, word):
        return next(line for line in self.text.split("\n")[5:] if word in line)

    async def press(self, *keys):
        await self.pilot.press(*keys)

    async def until(self, condition):
        with anyio.move_on_after(30):
            while not condition():  # noqa: ASYNC110 (a screen has no event to wait on)
                await anyio.sleep(0.01)
        assert condition(), self.text

    async def expect(self, *texts):
        await self.until(lambda: all(text in self.text for text in texts))


@asynccontextmanager
async def seated(make_screen, controller=None, size=(80, 24), **looks):
    async with Console(make_screen, Looks(**looks)).run_test(size=size) as pilot:
        seat = Seat(pilot, controller)
        await seat.expect("q quit")
        yield seat


def live_console(first=None, *, size=(80, 24), history=Path("absent"), read_only=False, **looks):
    controller = NoteTaker(first or snapshot())
    view = View(controller.latest, read_only=read_only)
    return seated(lambda: LiveScreen(view, controller, history), controller, size, **looks)
