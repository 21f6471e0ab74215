import json
import math
from dataclasses import replace
from typing import get_args

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine import commands
from engine.changes import Actor, Pin
from engine.encoding import decode, encode
from engine.errors import HostError
from engine.modes import Mode
from engine.remote.client import AttachedController, NotListeningError
from engine.remote.protocol import MAX_REQUEST_BYTES, decode_request
from engine.remote.server import serve
from engine.samples import Resource
from engine.snapshot import Snapshot
from tests.console.scenes import AWKWARD_NAMES, NoteTaker, change, snapshot, vm

pytestmark = pytest.mark.anyio

EVERY_COMMAND = [
    commands.SetSize("web\n", Resource.MEMORY, 2048, 60.0, confirmed=True),
    commands.PinVm("web", Resource.VCPUS, 5.0),
    commands.UnpinVm("web"),
    commands.Undo("web"),
    commands.AnswerAdvice(True, "web", 1800000000.123456),
    commands.SetMode(Mode.AUTO),
    commands.PauseAgent(True),
    commands.StepNow(),
    commands.Restore(),
]


async def test_commands_and_snapshots_cross_unchanged_even_from_a_deep_folder(tmp_path):
    path = tmp_path / ("deep" * 40) / "control.sock"
    path.parent.mkdir()
    path.touch()  # a killed controller's
    pinned = {"pins": {Resource.VCPUS: Pin(Actor.ADMIN, 9.0)}, "pending": {Resource.MEMORY: 1}}
    vms = [vm(name, **pinned) for name in AWKWARD_NAMES]
    controller = NoteTaker(snapshot(*vms, recent_changes=(change(),)))
    async with serve(controller, path):
        assert path.stat().st_mode & 0o777 == 0o600
        client = AttachedController(path)
        for command in EVERY_COMMAND:
            assert await client.send(command) == controller.answer(command)
        assert await anext(client.snapshots()) == controller.latest
    assert controller.commands == EVERY_COMMAND
    assert {type(each) for each in EVERY_COMMAND} == set(get_args(commands.Command))
    with pytest.raises(NotListeningError):
        await client.check()
    assert not (await client.send(commands.StepNow())).ok


@pytest.mark.parametrize(
    "request_line",
    [
        b"hello\n",
        b"\xff\n",
        b"[" * 10_000 + b"\n",
        b"x" * (2 * MAX_REQUEST_BYTES),
        b'{"version": 99, "command": "StepNow"}\n',
        b'{"version": 1, "command": "Reboot"}\n',
        b'{"version": 1, "command": "SetSize", "fields": {"vm": "web"}}\n',
        b'{"version": 1, "command": "PinVm", "fields": {"vm": "web", "pin_s": NaN}}\n',
    ],
    ids=range(8),
)
async def test_a_bad_request_is_refused_and_reaches_no_controller(tmp_path, request_line):
    controller = NoteTaker(snapshot())
    async with serve(controller, tmp_path / "s"), await anyio.connect_unix(tmp_path / "s") as raw:
        await raw.send(request_line)
        assert json.loads(await raw.receive())["ok"] is False
    assert controller.commands == []


async def test_a_stalled_console_or_a_failing_command_holds_up_nobody(tmp_path):
    controller = NoteTaker(snapshot(*(vm(f"vm{n}") for n in range(200))))

    def fail(_):
        raise HostError("xl is gone")

    controller.answer = fail
    async with serve(controller, tmp_path / "s"), await anyio.connect_unix(tmp_path / "s") as idle:
        await idle.send(b'{"version": 1}\n')
        client = AttachedController(tmp_path / "s")
        snapshots = client.snapshots()
        for step in range(10):
            controller.publish(replace(controller.latest, step=step))
            assert (await anext(snapshots)).step == step
        assert (await client.send(commands.StepNow())).message == "xl is gone"
        await snapshots.aclose()


async def test_a_folder_that_takes_no_socket_does_not_stop_control(tmp_path, caplog):
    async with serve(NoteTaker(snapshot()), tmp_path / "absent" / "s"):
        assert "no console can attach" in caplog.text


def test_a_figure_that_is_not_finite_does_not_make_a_snapshot_unreadable():
    odd = snapshot(next_step_in_s=math.inf)
    assert decode(Snapshot, encode(odd)) == odd


@given(st.binary(max_size=60) | st.from_regex(rb'\A\{"version": ?1, "command": "\w{0,8}"\}\Z'))
def test_any_request_is_a_command_or_a_value_error(line):
    try:
        assert isinstance(decode_request(line), commands.Command | None)
    except ValueError as error:
        assert str(error)
