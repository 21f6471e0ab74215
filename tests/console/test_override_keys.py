from dataclasses import replace

import pytest
from textual import events

from engine.changes import Actor
from engine.commands import (
    AnswerAdvice,
    PauseAgent,
    PinVm,
    Reply,
    Restore,
    SetMode,
    SetSize,
    StepNow,
    Undo,
    UnpinVm,
)
from engine.modes import Mode
from engine.samples import Resource
from tests.console.piloting import live_console
from tests.console.scenes import START_S, change, snapshot, vm
from vconf_tui.screens.overriding import HOST_KEYS, VM_KEYS

pytestmark = pytest.mark.anyio

BUSY = snapshot(advice=(change("db", applied=False),), recent_changes=(change("db", START_S - 60),))
SENT = {
    "m 1 5 3 6 enter": SetSize("db", Resource.MEMORY, 1536),
    "m 1 . 5 g tab tab enter": SetSize("db", Resource.MEMORY, 1536, pin_s=3600.0),
    "m up up down enter": SetSize("db", Resource.MEMORY, 1280),
    "c plus plus plus enter": SetSize("db", Resource.VCPUS, 4),
    "v minus minus enter": SetSize("db", Resource.VCPUS, 1),
    "w backspace 0 enter": SetSize("db", Resource.WEIGHT, 250),
    "p enter": PinVm("db"),
    "p 3": PinVm("db", pin_s=3600.0),
    "P": UnpinVm("db"),
    "u y": Undo("db"),
    "a right enter": AnswerAdvice(True, "db", START_S),
    "x": AnswerAdvice(False, "db", START_S),
    "A y": AnswerAdvice(True, None, START_S),
    "X": AnswerAdvice(False, None, START_S),
    "space": PauseAgent(True),
    "n": StepNow(),
    "R y": Restore(),
    "M w": SetMode(Mode.WATCH),
    "M down enter y": SetMode(Mode.AUTO),
}


async def test_each_key_sends_its_command():
    async with live_console(BUSY) as seat:
        for keys in SENT:
            await seat.press(*keys.split())
        await seat.until(lambda: seat.controller.writes == list(SENT.values()))


def test_every_writing_key_is_tried_above():
    tried = {keys.split()[0] for keys in SENT}
    assert {key for each in (*VM_KEYS, *HOST_KEYS) for key in each.key.split(",")} <= tried


async def test_enter_alone_and_escape_change_nothing():
    async with live_console(BUSY) as seat:
        for key in "muaAR":
            await seat.press(key, "enter")
        await seat.press("A", "n", "M", "a", "enter", "p", "escape")
        await seat.press("m", "9", "x", "enter")
        await seat.expect("expected a size")
        await seat.press("escape")
        assert seat.controller.writes == []


async def test_the_dialog_shows_old_new_and_the_prediction_before_anything_is_written():
    async with live_console() as seat:
        await seat.press("m", "up")
        await seat.expect("1024 -> 1280", "77 ms, 444 req/s")
        assert seat.controller.commands == [SetSize("db", Resource.MEMORY, 1280, preview=True)]


async def test_going_past_the_limits_takes_a_second_yes():
    async with live_console() as seat:
        seat.controller.answer = lambda command: (
            Reply(True, "requested") if command.confirmed else Reply(False, "under its floor", True)
        )
        asked = SetSize("db", Resource.MEMORY, 48)
        for answer in ("enter", "y"):
            await seat.press("m", "4", "8", "enter")
            await seat.expect("under its floor", "[ Cancel ]")
            await seat.press(answer)
        await seat.expect("requested")
        assert seat.controller.writes == [asked, asked, replace(asked, confirmed=True)]


async def test_keys_typed_ahead_keep_their_order():
    async with live_console() as seat:
        for key in [*"/mail", "enter", *"m2048", "enter"]:
            name = "slash" if key == "/" else key
            seat.app.post_message(events.Key(name, key if len(key) == 1 else None))
        await seat.until(lambda: seat.controller.writes == [SetSize("mail", Resource.MEMORY, 2048)])


async def test_pasted_text_is_a_value_in_a_dialog_and_never_keys():
    async with live_console(BUSY) as seat:
        seat.app.post_message(events.Paste("Ay"))
        await seat.press("m")
        seat.app.post_message(events.Paste("2048\n"))
        await seat.expect("1024 -> 2048")
        assert seat.controller.writes == []


async def test_a_dialog_keeps_its_vm_when_the_table_changes():
    async with live_console() as seat:
        await seat.press("c", "3")
        seat.controller.publish(snapshot(vm("other")))
        await seat.expect("other")
        await seat.press("enter")
        await seat.until(lambda: seat.controller.writes == [SetSize("db", Resource.VCPUS, 3)])


async def test_undo_shows_the_change_it_takes_back_and_not_a_withdrawn_request():
    withdrawal = change("db", START_S + 60, old=1024, new=1024, actor=Actor.GUARD)
    async with live_console(snapshot(recent_changes=(change("db"), withdrawal))) as seat:
        await seat.press("u")
        await seat.expect("memory 1024 -> 768")


async def test_undo_does_not_take_back_a_change_that_was_not_shown():
    async with live_console(BUSY) as seat:
        await seat.press("u")
        await seat.expect("memory 1024 -> 768")
        newer = replace(BUSY, recent_changes=(change("db", new=2048),))
        seat.controller.publish(newer)
        await seat.until(lambda: seat.view.snapshot == newer)
        await seat.press("y")
        await seat.expect("nothing was undone")
        assert seat.controller.writes == []


@pytest.mark.parametrize(("new_mib", "answered_s"), [(1024, START_S + 60), (4096, START_S)])
async def test_a_yes_covers_later_advice_only_if_it_is_the_same(new_mib, answered_s):
    async with live_console(BUSY) as seat:
        await seat.expect("1024▲")
        await seat.press("a")
        later = replace(BUSY, advice=(change("db", START_S + 60, applied=False, new=new_mib),))
        seat.controller.publish(later)
        await seat.until(lambda: seat.view.snapshot == later)
        await seat.press("y")
        await seat.until(lambda: seat.controller.writes == [AnswerAdvice(True, "db", answered_s)])


async def test_a_fixed_resource_says_why():
    fixed = vm("db", fixed={Resource.MEMORY: "no balloon driver"})
    async with live_console(snapshot(fixed)) as seat:
        await seat.press("m")
        await seat.expect("memory is fixed: no balloon driver")


@pytest.mark.parametrize(("mode", "read_only"), [(Mode.WATCH, False), (Mode.AUTO, True)])
async def test_watching_has_no_key_that_writes(mode, read_only):
    async with live_console(replace(BUSY, mode=mode), read_only=read_only) as seat:
        await seat.press(*(binding.key.split(",")[0] for binding in (*VM_KEYS, *HOST_KEYS)))
        assert seat.app.screen.dialog is None
        assert "m memory" not in seat.text
        await seat.press("M", "d")
        assert seat.controller.commands == ([] if read_only else [SetMode(Mode.ADVISE)])
        offered = [each.title for each in seat.app.get_system_commands(seat.app.screen)]
        assert not any("Set its" in title or "Restore" in title for title in offered)
