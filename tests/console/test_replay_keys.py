from contextlib import closing
from dataclasses import replace
from datetime import datetime

import pytest

from engine.store.history_reader import History, Period
from tests.console.piloting import seated
from tests.console.scenes import START_S, change, minutes, vm, write_history
from vconf_tui.replay_position import ReplayPosition
from vconf_tui.screens.replay import ReplayScreen

pytestmark = pytest.mark.anyio


@pytest.fixture
def night(tmp_path):
    """Three hours, with violations from minutes 30 and 100 and a change at minute 102."""
    steps = minutes(180, vm("web"))
    for minute in (30, 31, 100, 101, 102):
        steps[minute] = replace(steps[minute], vms=(vm("web", response_ms=987.0),), reward=-1.0)
    steps[102] = replace(steps[102], recent_changes=(change(time_s=steps[102].time_s),))
    write_history(tmp_path / "history.db", steps)
    with closing(History(tmp_path / "history.db")) as history:
        yield ReplayPosition(history, Period())


async def test_every_key_lands_on_its_step(night):
    typed_time = datetime.fromtimestamp(START_S + 45 * 60).strftime("%Y-%m-%dT%H:%M")
    async with seated(lambda: ReplayScreen(night)) as seat:
        for keys, minute in [
            (["right"], 179),
            (["left"], 178),
            (["left_square_bracket"], 118),
            (["V"], 100),
            (["V"], 30),
            (["V"], 30),
            (["c"], 102),
            (["right_square_bracket"], 162),
            (["C"], 102),
            (["T", *typed_time, "enter"], 45),
            (["v"], 100),
        ]:
            await seat.press(*keys)
            assert seat.view.snapshot.time_s == START_S + 60 * minute
        await seat.press("escape")
        await seat.expect("REPLAY", "987/250", "step 101/180")
        assert "768 -> 1024" not in seat.text
        await seat.press("c", "l")
        await seat.expect("768 -> 1024")


async def test_playing_stops_at_the_end_and_no_key_writes(night):
    night.move_to(178)
    async with seated(lambda: ReplayScreen(night)) as seat:
        await seat.press("m", "M")
        assert seat.app.screen.dialog is None
        await seat.press("space")
        await seat.expect("step 180/180")
        await seat.press("T", "x", "enter")
        await seat.expect("expected 8h")
