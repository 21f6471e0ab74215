from dataclasses import replace

import pytest

from engine.reward import Basis, Score
from engine.snapshot import Alert
from tests.console.piloting import live_console
from tests.console.scenes import START_S, change, minutes, snapshot, vm, write_history
from vconf_tui.drawing.inks import DARK, LIGHT, TERMINAL
from vconf_tui.screens.live import LiveScreen
from vconf_tui.screens.replay import ReplayScreen

pytestmark = pytest.mark.anyio


async def test_the_cursor_moves_and_the_table_scrolls():
    async with live_console(snapshot(*(vm(f"vm{n:02}") for n in range(50)))) as seat:
        for keys, name in [
            (["down", "j"], "vm02"),
            (["up"], "vm01"),
            (["k", "k"], "vm00"),
            (["pagedown", "pagedown", "pageup"], "vm12"),
            (["end"], "vm49"),
            (["home"], "vm00"),
            (["G"], "vm49"),
            (["g"], "vm00"),
        ]:
            await seat.press(*keys)
            assert seat.view.selected.name == name
            assert "600/1024" in seat.row(name)
        await seat.press("f")
        await seat.expect("vm18")


async def test_sorting_puts_the_worst_first_and_the_unknown_last():
    late = vm("late", response_ms=500.0, score=Score(Basis.MEASURED, -1.1, 2.0))
    blind = vm("blind", response_ms=None, score=Score(Basis.UNKNOWN))
    async with live_console(snapshot(blind, vm("fine"), late)) as seat:
        await seat.press(*"ssss")
        assert [each.name for each in seat.view.rows] == ["late", "fine", "blind"]
        await seat.press("S")
        assert [each.name for each in seat.view.rows] == ["fine", "late", "blind"]
        assert seat.view.selected.name == "fine"
        await seat.press("s")
        assert [each.name for each in seat.view.rows] == ["late", "fine", "blind"]


async def test_the_cursor_stays_on_its_vm_when_others_come_and_go():
    async with live_console() as seat:
        await seat.press("G")
        seat.controller.publish(snapshot(vm("web"), vm("zeta"), vm("alpha")))
        await seat.expect("zeta")
        assert seat.view.selected.name == "web"


async def test_the_filter_takes_every_letter_as_text():
    async with live_console(snapshot(vm("web"), vm("MQ-1"))) as seat:
        await seat.press("slash", "m", "q", "x")
        await seat.expect("no VM matches")
        await seat.press("backspace", "enter")
        assert [each.name for each in seat.view.rows] == ["MQ-1"]
        await seat.press("escape")
        assert len(seat.view.rows) == 2
        await seat.press("slash", "z", "ctrl+u", "w", "escape")
        assert len(seat.view.rows) == 2
        assert seat.controller.commands == []


@pytest.mark.parametrize(
    ("keys", "shown"),
    [
        (("enter", "d"), ["predicted 110 ms, 400 req/s; actual 121 ms", "Q  0.874", "Throughput"]),
        (("e",), ["Idle", "~1.250", "uncalibrated", "generic model"]),
        (("l",), ["ALERT   web is stuck", "web memory 768 -> 1024 MiB", "predicted 90 ms"]),
        (("question_mark", "f1"), ["Set its memory", "Filter VMs"]),
    ],
)
async def test_pages_open_and_close(keys, shown):
    alert = Alert("stuck", "web", "web is stuck", START_S)
    async with live_console(snapshot(recent_changes=(change(),), alerts=(alert,))) as seat:
        for key in keys:
            await seat.press(key)
            await seat.expect(*shown)
            await seat.press("escape")
            await seat.expect("PENALTY")


async def test_help_scrolls_to_its_end():
    async with live_console() as seat:
        await seat.press("question_mark", "end")
        await seat.expect("geometric mean")


async def test_z_plots_the_stored_history(tmp_path):
    path = tmp_path / "history.db"
    async with live_console(history=path) as seat:
        await seat.press("enter", "z")
        await seat.expect("no history yet")
        write_history(path, minutes(11))
        await seat.press("z", "escape", "enter")
        await seat.expect("last 10m")
        await seat.press("z", "escape", "enter")
        assert "last 10m" not in seat.text


async def test_t_switches_the_theme():
    async with live_console() as seat:
        dark_paper = next(iter(seat.strips[3])).style.bgcolor
        await seat.press("t")
        assert seat.app.theme == LIGHT
        await seat.until(lambda: next(iter(seat.strips[3])).style.bgcolor != dark_paper)
        await seat.press("t")
        assert seat.app.theme == DARK


async def test_no_color_leaves_no_colour_and_a_visible_cursor(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with live_console() as seat:
        await seat.press("t")
        assert seat.app.theme == TERMINAL
        segments = [segment for strip in seat.strips for segment in strip]
        assert all(each.style.color.is_default for each in segments)
        assert any(each.style.reverse and each.text.startswith("db") for each in segments)


@pytest.mark.parametrize("key", ["colon", "ctrl+p"])
async def test_the_palette_runs_a_command(key):
    async with live_console() as seat:
        await seat.press(key, *"energy")
        await seat.until(lambda: "Power and energy" in seat.text and "Help" not in seat.text)
        await seat.press("enter")
        await seat.expect("generic model")


@pytest.mark.parametrize(
    "keys", [["q"], ["enter", "q"], ["m", "q"], ["slash", "ctrl+c"], ["ctrl+c"]]
)
async def test_quitting_asks_nothing(keys):
    async with live_console() as seat:
        await seat.press(*keys)
        await seat.until(lambda: seat.app.return_code == 0)
        assert seat.controller.writes == []


async def test_only_a_new_alert_rings_the_bell():
    alert = Alert("sla", "web", "web keeps missing its SLA", START_S)
    async with live_console() as seat:
        rings = []
        seat.app.bell = lambda: rings.append(1)
        for message in ("first wording", "second wording"):
            seat.controller.publish(snapshot(alerts=(replace(alert, message=message),)))
            await seat.expect("1 alert", message)
        assert rings == [1]


@pytest.mark.parametrize("screen", [LiveScreen, ReplayScreen])
def test_no_key_is_bound_twice_or_belongs_to_tmux_or_screen(screen):
    keys = [key for binding in screen.KEYS for key in binding.key.split(",")]
    assert len(keys) == len(set(keys))
    assert not {f"ctrl+{letter}" for letter in "abhjklsq"} & set(keys)
