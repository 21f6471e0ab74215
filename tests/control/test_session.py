"""Modes, the lock, `on_alert`, and what a start makes of the last run's state."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing

import anyio
import pytest

from engine.commands import PinVm, SetMode, SetSize
from engine.errors import HostLockedError, InputError
from engine.modes import Mode
from engine.profile import load_profile
from engine.session import RunOptions, look, open_controller
from engine.shipped import shipped_folder
from tests.control.machine import Machine
from tests.control.plugin import busy_machine, requests_in, write_host
from tests.control.rig import VCPUS

pytestmark = pytest.mark.anyio


def host(folder, top="", machine=None):
    return load_profile(str(write_host(folder, machine, top)))


async def mode_of(profile, **options):
    async with open_controller(profile, RunOptions(agent="static", **options)) as controller:
        return controller.mode


async def test_the_option_outranks_the_admins_choice_which_outranks_the_profile(tmp_path):
    assert await mode_of(load_profile("demo")) is Mode.AUTO
    assert await mode_of(host(tmp_path)) is Mode.ADVISE
    profile = host(tmp_path, 'mode = "auto"')
    assert await mode_of(profile) is Mode.AUTO
    async with open_controller(profile, RunOptions(Mode.ADVISE, agent="static")) as controller:
        assert controller.mode is Mode.ADVISE
        await controller.send(SetMode(Mode.WATCH))
    assert await mode_of(profile, mode=Mode.AUTO) is Mode.AUTO
    assert await mode_of(profile) is Mode.WATCH
    assert (await look(profile)).mode is Mode.WATCH


async def test_the_demos_state_is_kept_apart(tmp_path):
    async with open_controller(load_profile("demo"), RunOptions(agent="static")) as controller:
        await controller.send(SetMode(Mode.AUTO))
    assert await mode_of(host(tmp_path)) is Mode.ADVISE


async def test_a_look_at_the_demo_measures_one_interval_however_long():
    snapshot = await look(load_profile("demo").model_copy(update={"interval_s": 600}))
    assert snapshot.time_s == 600 and snapshot.vms[0].cpu_use > 0


async def test_one_controller_for_a_host_whatever_the_state_folder(tmp_path):
    profile = host(tmp_path)
    async with open_controller(profile, RunOptions(agent="static")) as controller:
        asked = len(requests_in(tmp_path))
        with pytest.raises(HostLockedError) as caught:
            await mode_of(profile, state_dir=tmp_path / "elsewhere")
        assert caught.value.socket_path == str(controller.socket_path)
        assert len(requests_in(tmp_path)) == asked
    assert await mode_of(profile, state_dir=tmp_path / "elsewhere") is Mode.ADVISE


async def test_quitting_leaves_the_vms_and_the_next_start_has_pins_and_learning(tmp_path):
    profile = host(tmp_path, 'mode = "auto"')
    async with open_controller(profile, RunOptions()) as controller:
        await controller.send(PinVm("db"))
        await controller.run(2)
        writes = requests_in(tmp_path, "set")
    assert writes and requests_in(tmp_path, "set") == writes
    learned = controller._watcher.store.items["agent vconf"]
    machine = Machine.read(tmp_path)
    machine["db"].id = "made anew"
    machine.write(tmp_path)
    async with open_controller(profile, RunOptions()) as controller:
        assert [len(vm.pins) for vm in controller.snapshot().vms] == [0, 3]
    assert b'"web"' in learned and controller._watcher.store.items["agent vconf"] == learned


async def test_after_damage_to_the_state_auto_mode_must_be_chosen_again(tmp_path):
    profile = host(tmp_path, 'mode = "auto"')
    async with open_controller(profile, RunOptions(agent="static")) as controller:
        pass
    (controller.folder / "state.db").write_bytes(b"garbage" * 1000)
    assert [await mode_of(profile), await mode_of(profile)] == [Mode.ADVISE] * 2


@pytest.mark.parametrize("item", ["agent vconf", "power"])
async def test_damaged_learning_is_set_aside_and_costs_neither_pins_nor_mode(tmp_path, item):
    profile = host(tmp_path, 'mode = "auto"')
    async with open_controller(profile, RunOptions()) as controller:
        await controller.send(PinVm("db"))
    with closing(sqlite3.connect(controller.folder / "state.db")) as db, db:
        db.execute("UPDATE item SET content = ? WHERE name = ?", (b"\x80\x04junk", item))
    async with open_controller(profile, RunOptions()) as controller:
        await controller.run(1)
        snapshot = controller.snapshot()
    assert snapshot.mode is Mode.AUTO and snapshot.vms[1].pins
    assert [alert.kind for alert in snapshot.alerts] == ["damage"]
    assert b"\x80\x04junk" in controller._watcher.store.items.values()


async def test_with_no_usable_state_folder_vconf_watches_and_writes_nothing(tmp_path):
    (tmp_path / "a file").touch()
    options = RunOptions(Mode.AUTO, state_dir=tmp_path / "a file")
    async with open_controller(host(tmp_path), options) as controller:
        await controller.run(2)
        assert not (await controller.send(SetSize("db", VCPUS, 3))).ok
        assert not (await controller.send(PinVm("db"))).ok
        assert [alert.kind for alert in controller.snapshot().alerts] == ["store"]
    assert not requests_in(tmp_path, "set")


@pytest.mark.parametrize("kept_share", [0, 0.5, 0.999])
async def test_a_truncated_model_is_named_and_left_as_it_is(tmp_path, kept_share):
    model = shutil.copytree(shipped_folder("models"), tmp_path / "models") / "q.onnx"
    content = model.read_bytes()
    model.write_bytes(content := content[: int(kept_share * len(content))])
    with pytest.raises(InputError, match=r"q\.onnx"):
        async with open_controller(host(tmp_path, 'models = "models"'), RunOptions(Mode.AUTO)):
            pass
    assert model.read_bytes() == content


async def test_on_alert_gets_the_alert_as_data(tmp_path):
    name = "db; touch pwned $(touch pwned)\x1b[2J"
    machine = busy_machine()
    machine["db"].name = name
    script = 'cat > alert.json; printf "%s|%s" "$VCONF_ALERT_KIND" "$VCONF_ALERT_VM" > x; mv x env'
    profile = host(tmp_path, f"on_alert = {json.dumps(['sh', '-c', script])}", machine)
    async with open_controller(profile, RunOptions(agent="static")) as controller:
        machine.vms[1].reports = False
        machine.write(tmp_path)
        await controller.run(2)
        await until((tmp_path / "env").exists)
    assert json.loads((tmp_path / "alert.json").read_text())["vm"] == name
    assert (tmp_path / "env").read_text() == r"reports|db; touch pwned $(touch pwned)\x1b[2J"
    assert not (tmp_path / "pwned").exists()


@pytest.mark.parametrize(
    ("command", "logged"),
    [
        (["false"], "exited with status 1"),
        (["no-such-program", "hunter2"], "cannot be run"),
        ([sys.executable, "-S", "-c", "import time; time.sleep(600)"], "was stopped"),
    ],
)
async def test_a_bad_on_alert_is_logged_and_control_goes_on(
    tmp_path, caplog, monkeypatch, command, logged
):
    if logged == "was stopped":
        monkeypatch.setattr("engine.alert_command.TIMEOUT_S", 0.05)
    profile = host(tmp_path, f"on_alert = {json.dumps(command)}")
    async with open_controller(profile, RunOptions(agent="static")) as controller:
        await controller.run(3)
        await until(lambda: logged in caplog.text)
        await controller.run(1)
    assert "hunter2" not in caplog.text


async def until(condition):
    with anyio.fail_after(60):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.01)
